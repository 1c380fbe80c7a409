"""A network as forcing, backprop, the probes and the Lightning modules know it.

The wiring is here: what a step reads, and what is fed back. A subclass says what it computes.
Shapes: B batch, T steps, I inputs, O outputs, R values that a step reads, H width, G gates.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tfbptt.core.batch import Batch, Carry, join_carries, lagged
from tfbptt.core.options import Backprop, ModuleOptions
from tfbptt.engines import Engine
from tfbptt.engines.feedback import HARD_RULES, Feedback
from tfbptt.network.backprop import through_time
from tfbptt.network.heads import head_for
from tfbptt.network.pieces import Unrolled, in_pieces

_BY_STEP = ("weight", "noise", "jitter", "keep_read", "keep")


class Draws(NamedTuple):
    """A training pass's random choices. They are given to it, so that it can be repeated."""

    weight: Tensor | None = None  # [B, T], of y(t) in what step t + 1 reads; None is all ones
    noise: Tensor | None = None  # [B, T, O], for sampled feedback
    jitter: Tensor | None = None  # [B, T, I + O], added to x and to the y that is read
    keep_W: Tensor | None = None  # [depth, G*H, H], dropout of the recurrent weights
    keep_read: Tensor | None = None  # [B, T, I + O], dropout of x and of the y that is read
    keep: Tensor | None = None  # [B, T, depth, H], dropout of each layer's output
    # [B, L, O], the truth before the first step. If given, a forced step makes all L lags true.
    true_past: Tensor | None = None
    detached: bool = False  # whether the model's own outputs are read as constants
    seed: int | None = None  # of the random numbers that a user's module draws itself
    # The steps at which the closed loop's pieces begin, from the first piece to the sequence's end.
    starts: range | None = None

    def by_step(self) -> dict[str, Tensor]:
        return {key: each for key in _BY_STEP if (each := getattr(self, key)) is not None}

    def during(self, steps: slice) -> "Draws":
        """The draws of those steps, counted from the first of them."""
        first, starts = steps.start or 0, self.starts
        return self._replace(
            **{key: each[:, steps] for key, each in self.by_step().items()},  # type: ignore[arg-type]
            seed=None if self.seed is None else self.seed + first,
            starts=starts and range(starts.start - first, starts.stop - first, starts.step),
        )


NO_DRAWS = Draws()
# Gives some steps of a training batch, with their draws.
StepsOf = Callable[[slice], tuple[Batch, Draws]]


class Network(nn.Module, ABC):
    """A step reads [x(t), ..., x(t - input_lags), y(t-1), ..., y(t - output_lags)].

    With neither inputs nor feedback there would be nothing to read, so such a network takes the
    known past as its input, and a flagged blank wherever the past is not known.
    """

    # The shapes of the dropout masks: `keep` for one step of one sequence, and `keep_W`.
    hidden_shape: tuple[int, ...] = ()
    recurrent_shape: tuple[int, ...] = ()
    foldable = True  # whether its carry has the batch first, and a fixed size
    layer_sizes: tuple[int, ...] = ()  # the values that each layer computes for one step

    def __init__(self, options: ModuleOptions, feeds_back: bool, has_state: bool) -> None:
        super().__init__()
        head = head_for(options)
        inputs, input_lags = options.inputs, options.input_lags
        self.head = head
        self.rule = head.rule(options.feedback)
        self.feeds_back, self.has_state = feeds_back, has_state
        self.sample_feedback = options.feedback == "sample"
        # Under feedback=mode or sample, a hard choice has no gradient, as in Bengio et al. (2015).
        self.constant_feedback = self.rule in HARD_RULES and options.feedback != "auto"
        self.reads_context = not feeds_back and inputs == 0
        # The lags and the columns of what a step reads of the past.
        self.past_x = (input_lags, inputs)
        self.past_y = (
            (1 + input_lags, head.outputs + math.prod(options.grid))
            if self.reads_context
            else (options.output_lags if feeds_back else 0, head.outputs)
        )
        self.reads = inputs * (1 + input_lags) + self.past_y[0] * self.past_y[1]
        self._generator: torch.Generator | None = None  # made on use: ddp_spawn cannot pickle one

    @property
    @abstractmethod
    def like(self) -> Tensor:
        """Any tensor on the network's device and in its precision."""

    @abstractmethod
    def precision(self) -> str:
        """What a training pass computes in, under the present autocast."""

    @abstractmethod
    def engine(self, own_outputs: bool, training: bool = True) -> Engine:
        """What computes a pass of that kind."""

    def prepare(self, own_outputs: bool) -> None:
        """Before training: refuses what cannot train, and does any one-time work."""

    def run_on(self, engine_name: str) -> None:
        """From now on, that engine computes the passes, where there is a choice."""

    def unfuse(self, own_outputs: bool) -> None:
        """From now on, such a pass runs plain tensor operations, so that a probe sees each."""

    @abstractmethod
    def _rest(self, batch: int) -> Any:
        """The state before the first step."""

    @abstractmethod
    def _open_loop(self, u: Tensor, state: Any, draws: Draws) -> tuple[Tensor, Any]:
        """A pass in which all reads are known: u [B, T, R] gives o [B, T, O] and the next state."""

    @abstractmethod
    def _closed_loop(
        self, x: Tensor, state: Any, feedback: Feedback, draws: Draws
    ) -> tuple[Tensor, Any, Tensor]:
        """As `Engine.fed_back`: gives o [B, T, O], the next state and the next past outputs."""

    def start(self, batch: int) -> Carry:
        """The carry at rest. Sampled feedback starts anew too, so that a score can be repeated."""
        return self._carry_of(self._rest(batch), batch)

    def first_carry(self, batch: int, draws: Draws) -> Carry | Unrolled:
        """The carry from which a training pass starts."""
        return Unrolled(self.start(batch)) if draws.starts else self.start(batch)

    def _carry_of(self, rest: Any, batch: int) -> Carry:
        if self.sample_feedback:
            self._generator = torch.Generator().manual_seed(0)
        zeros = self.like.new_zeros
        return Carry(rest, zeros(batch, *self.past_x), zeros(batch, *self.past_y))

    def forced(
        self, x: Tensor, y: Tensor, carry: Any, draws: Draws = NO_DRAWS
    ) -> tuple[Tensor, Any]:
        """x [B, T, I] and y [B, T, O] give o [B, T, O], where o(t) has seen y before t alone."""
        x, truth, weight = self._as_read(x, y, draws)
        if isinstance(carry, Unrolled):
            return in_pieces(self, x, truth, carry, draws)
        return self.run(x, truth, carry, draws._replace(weight=weight))

    def run(self, x: Tensor, truth: Tensor, carry: Carry, draws: Draws) -> tuple[Tensor, Carry]:
        """As `forced`, on what `_as_read` gave. The loop is closed if the draws have a weight."""
        if draws.weight is None:
            return self._pass(x, truth[..., : self.past_y[1]], carry, draws)
        fed = Feedback(self.rule, carry.past_y, draws.noise, truth, draws.weight, draws.detached)
        return self._pass(x, fed, carry, draws)

    def carries(self, x: Tensor, truth: Tensor, carry: Carry, draws: Draws, every: int) -> Carry:
        """What teacher forcing gives before the steps 0, `every`, 2 `every` and so on, joined
        into one batch with the earliest first."""
        x, rows = x.to(carry.past_x.dtype), math.ceil(x.shape[1] / every) * len(x)
        earlier = lagged(x, carry.past_x)[0], lagged(truth[..., : self.past_y[1]], carry.past_y)[0]
        past_x, past_y = (each[:, ::every].transpose(0, 1) for each in earlier)
        if self.has_state:
            u = torch.cat([x, *earlier], -1)[:, : (rows // len(x) - 1) * every]
            state = self._states(u, carry.state, draws, every)
        else:
            state = self._rest(rows)
        return Carry(state, past_x.reshape(rows, *self.past_x), past_y.reshape(rows, *self.past_y))

    def _states(self, u: Tensor, state: Any, draws: Draws, every: int) -> Any:
        """`state`, and the state after each `every` steps of u [B, T, R], as one batch."""
        states = [state]
        for start in range(0, u.shape[1], every):
            steps = slice(start, start + every)
            states.append(self._open_loop(u[:, steps], states[-1], draws.during(steps))[1])
        return join_carries(states)

    def free(self, x: Tensor, carry: Carry) -> tuple[Tensor, Carry]:
        """x [B, T, I] gives o [B, T, O], with nothing known of y after the carry."""
        shape = (*x.shape[:2], self.past_y[1])
        if not self.feeds_back:
            blank = carry.past_y.new_zeros(shape)
            blank[..., self.head.outputs :] = 1
            return self._pass(x, blank, carry, NO_DRAWS)
        noise = None
        if self.sample_feedback:
            noise = self.head.noise(torch.rand(shape, generator=self._generator)).to(carry.past_y)
        fed = Feedback(self.rule, carry.past_y, noise, detached=self.constant_feedback)
        return self._pass(x, fed, carry, NO_DRAWS)

    def loss(
        self, steps_of: StepsOf, mask: Tensor, how: Backprop, count: Tensor | int, fused: bool
    ) -> Callable[[], Tensor]:
        """A function that sums the head's loss over the steps of `mask` [B, T], from rest, and
        divides it by `count`. It may be called again when the weights have changed.

        Its gradient goes back through time in the way that `how` names. With `fused`, an engine
        may work out the gradient at once, where no probe of autograd can see it.
        """

        def window_loss(steps: slice, carry: Any) -> tuple[Tensor, Any]:
            (x, y, scored), draws = steps_of(steps)
            carry = self.first_carry(len(x), draws) if carry is None else carry
            if draws.true_past is not None and steps.start:
                before, drawn = steps_of(slice(max(steps.start - self.past_y[0], 0), steps.start))
                lags = self._as_read(before.x, before.y, drawn)[1][:, -1]
                draws = draws._replace(true_past=lags.view_as(draws.true_past))
            o, carry = self.forced(x, y, carry, draws)
            return self.head.summed(o, y, scored), carry

        return lambda: through_time(how, window_loss, mask.shape[1], None, self) / count

    def reads_of(self, x: Tensor, y: Tensor) -> Tensor:
        """What each step reads under teacher forcing from rest: [B, T, R]."""
        (x, truth, _), rest = self._as_read(x, y, NO_DRAWS), self.start(len(x))
        return torch.cat([x, lagged(x, rest.past_x)[0], lagged(truth, rest.past_y)[0]], -1)

    def _as_read(self, x: Tensor, y: Tensor, draws: Draws) -> tuple[Tensor, Tensor, Tensor | None]:
        """x and y after noise, dropout and any blanks; and the weight of that y in what is fed
        back, which is None unless the loop is closed."""
        dtype = self.like.dtype
        truth = self.head.encode(y, dtype)
        if draws.jitter is not None or draws.keep_read is not None:
            read = torch.cat([x, truth], -1)
            read = read if draws.jitter is None else read + draws.jitter
            read = read if draws.keep_read is None else read * draws.keep_read
            x, truth = read.split([x.shape[-1], truth.shape[-1]], -1)
        if self.reads_context:
            weight = draws.weight
            known = torch.ones_like(truth[..., :1]) if weight is None else weight[..., None]
            flag = (1 - known).expand(-1, -1, self.past_y[1] - truth.shape[-1])  # one channel
            return x, torch.cat([known * truth, flag], -1), None
        if draws.true_past is not None:
            truth = torch.cat(
                [truth, lagged(truth, draws.true_past)[0][..., : -truth.shape[2]]], -1
            )
        return x, truth, draws.weight if self.feeds_back else None

    def _pass(
        self, x: Tensor, fed: Tensor | Feedback, carry: Carry, draws: Draws
    ) -> tuple[Tensor, Carry]:
        """`fed` is what the steps read of y: values [B, T, ...], or the loop that makes them."""
        x = x.to(carry.past_x.dtype)
        earlier_x, past_x = lagged(x, carry.past_x)
        if isinstance(fed, Feedback):
            inputs = torch.cat([x, earlier_x], -1)
            o, state, past_y = self._closed_loop(inputs, carry.state, fed, draws)
        else:
            earlier_y, past_y = lagged(fed, carry.past_y)
            o, state = self._open_loop(torch.cat([x, earlier_x, earlier_y], -1), carry.state, draws)
        return o, Carry(state, past_x, past_y)
