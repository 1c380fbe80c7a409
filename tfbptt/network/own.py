"""A user's own `nn.Module` as the network. Nothing stands before or after it.

Without a state, its `forward` takes u [N, reads, *grid] and gives o [N, outputs, *grid]. With one,
it takes (u [B, T, reads, *grid], state) and gives (o [B, T, outputs, *grid], state).
Shapes: B batch, T steps, N rows of either, R values that a step reads, O outputs.
"""

import copy
import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from tfbptt.core.batch import Carry, lagged, leaves_of, map_carries, refilled, tensors_of
from tfbptt.core.errors import UserError
from tfbptt.core.memory import within_memory
from tfbptt.core.options import Backprop, ModuleOptions, named
from tfbptt.engines import Engine, Loop
from tfbptt.engines.feedback import Feedback
from tfbptt.network.base import Draws, Network, StepsOf
from tfbptt.network.pieces import Unrolled
from tfbptt.network.recipes import built

_Call = Callable[[Tensor, Any], tuple[Tensor, Any]]


class _OneCall(Engine):
    """A forced pass is one call of the module. A closed loop is a Python loop of calls."""

    name = "module"


class _Folded(NamedTuple):
    """A state of fixed size with the batch moved first, so that rows can be picked and joined."""

    begun: Tensor  # [B] bool; a row that has not begun gives the module None, and not `tensors`
    tensors: list[Tensor]


class _Recent(NamedTuple):
    """A growing state in scoring or prediction, with all that it has read since it was None."""

    state: Any
    read: Tensor  # [B, steps, R]


class _Layout(NamedTuple):
    form: Any  # the state of one sequence
    axes: list[int]  # where each of its tensors has the batch


class OwnNetwork(Network):
    _like: Tensor
    longest_window: Tensor  # the steps of the longest sequence that it was trained on
    _checked = False

    def __init__(self, options: ModuleOptions, feeds_back: bool, has_state: bool) -> None:
        super().__init__(options, feeds_back, has_state)
        self.grid = tuple(options.grid)
        points = math.prod(self.grid)
        if options.inputs % points or options.outputs % points:
            raise UserError(
                f"`inputs` and `outputs` count all points of a field. Give the channels × {points}."
            )
        self.channels = {"reads": self.reads // points, "outputs": self.head.outputs // points}
        if isinstance(path := named(options.network).get("_target_", options.network), str):
            raise UserError(
                f"This model was trained with the network {path}, and loading imports no code. In "
                "Python, pass the class, as in tfbptt.load(run_dir, network=TheNetwork)."
            )
        takes = inspect.signature(options.network["_target_"]).parameters
        sizes = {key: each for key, each in self.channels.items() if key in takes}
        self.module = built("model.network", options.network, nn.Module, **sizes)
        self.title = type(self.module).__name__
        self.register_buffer("_like", torch.zeros(1), persistent=False)
        self.register_buffer("longest_window", torch.tensor(0))
        if any(map(nn.parameter.is_lazy, self.module.parameters())):
            with self.evaluating(), torch.no_grad():  # its first call makes its weights
                self.call(torch.zeros(2, 2, self.reads), None)
        if not any(each.requires_grad for each in self.module.parameters()):
            raise UserError(f"{self.title} has no weights to train. Give a network that has some.")
        if options.per_target and not self.foldable:
            raise UserError(
                f"model.per_target needs a state of fixed size, and {self.title}'s state grows. "
                "Set model.per_target=false."
            )
        self._has_rnn = any(isinstance(each, nn.RNNBase) for each in self.module.modules())

    def __deepcopy__(self, memo: dict[int, Any]) -> "OwnNetwork":
        """Probes need copies. torch refuses to copy a computed tensor, as weight_norm keeps one."""
        for value in (each for layer in self.modules() for each in vars(layer).values()):
            if isinstance(value, Tensor) and not value.is_leaf:
                memo[id(value)] = value.detach().clone()
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin

    @property
    def like(self) -> Tensor:
        return self._like

    @property
    def foldable(self) -> bool:  # type: ignore[override]
        return not self.has_state or self._layout is not None

    def precision(self) -> str:
        device = self.like.device.type
        rounds = torch.is_autocast_enabled(device) and not self._keeps_float32
        dtype = torch.get_autocast_dtype(device) if rounds else self.like.dtype
        return str(dtype).removeprefix("torch.")

    @property
    def _keeps_float32(self) -> bool:
        """Autocast runs cuDNN's RNNs in float16 whatever was asked, and small gradients vanish."""
        return self._has_rnn and self.like.is_cuda

    def prepare(self, own_outputs: bool) -> None:
        from tfbptt.network.leaks import check_causal  # it imports this file

        if not self._checked:
            check_causal(self)
            self._checked = True

    def engine(self, own_outputs: bool, training: bool = True) -> Engine:
        return Loop() if own_outputs else _OneCall()

    def loss(
        self, steps_of: StepsOf, mask: Tensor, how: Backprop, count: Tensor | int, fused: bool
    ) -> Callable[[], Tensor]:
        if self.training:
            self.longest_window.clamp_(min=mask.shape[1])
        return super().loss(steps_of, mask, how, count, fused)

    def first_carry(self, batch: int, draws: Draws) -> Carry | Unrolled:
        """Without pieces all rows begin together, so the module's own first state, None, serves."""
        return super().first_carry(batch, draws) if draws.starts else self._carry_of(None, batch)

    def call(self, u: Tensor, state: Any) -> tuple[Tensor, Any]:
        """The module on u [B, T, R] and its own form of state. Gives o [B, T, O] and the state."""
        rows = u.shape[:2] if self.has_state else (len(u) * u.shape[1],)
        as_it_is = self.has_state and not self.grid
        given = u if as_it_is else u.reshape(*rows, self.channels["reads"], *self.grid)
        try:
            result = self.module(given, state) if self.has_state else self.module(given)
        except (RuntimeError, TypeError, ValueError, IndexError, AssertionError) as error:
            with within_memory():  # a lack of memory gets a message of its own
                raise self._refusal(given, f"failed: {type(error).__name__}: {error}") from error
        pair = isinstance(result, tuple | list) and len(result) == 2
        o, state = result if pair and self.has_state else (result, None)
        if not isinstance(o, Tensor) or pair != self.has_state:
            raise self._refusal(given, f"gave a {type(result).__name__}")
        if o.shape != (*rows, self.channels["outputs"], *self.grid):
            raise self._refusal(given, f"gave o as {list(o.shape)}")
        return (o if as_it_is else o.reshape(*u.shape[:2], -1)).to(u.dtype), state

    def _refusal(self, u: Tensor, fault: str) -> UserError:
        rows = u.shape[: 1 + self.has_state]
        wanted = [*rows, self.channels["outputs"], *self.grid]
        form = "(u, state) and give (o, state)" if self.has_state else "u and give o"
        return UserError(
            f"{self.title} got u as {list(u.shape)} and {fault.rstrip('.')}. For this model its "
            f"forward must take {form}, with o as {wanted}. The {self.channels['reads']} channels "
            "of u are the inputs and the past outputs, with their lags. A constructor that names "
            "`reads` and `outputs` is given both counts."
        )

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Within it, dropout is off and batch norm takes its running statistics."""
        training = [each for each in self.module.modules() if each.training]
        for each in training:
            each.training = False
        try:
            yield
        finally:
            for each in training:
                each.training = True

    @contextmanager
    def running(self, draws: Draws) -> Iterator[None]:
        """A training pass's random numbers follow from its seed, so it can be recomputed or
        resumed. Any other pass is one of evaluation."""
        like = self.like
        with ExitStack() as stack:
            if self._keeps_float32:
                stack.enter_context(torch.autocast("cuda", enabled=False))
            if draws.seed is None:
                stack.enter_context(self.evaluating())
                if self._keeps_float32 and torch.is_grad_enabled():  # cuDNN would have no backward
                    stack.enter_context(torch.backends.cudnn.flags(enabled=False))
            else:
                cards = torch.cuda.default_generators
                random = cards[like.device.index] if like.is_cuda else torch.default_generator
                stack.callback(random.set_state, random.get_state())
                random.manual_seed(draws.seed)
            yield

    @cached_property
    def _layout(self) -> _Layout | None:
        """Found by calls of several sizes. None if the state grows, as a transformer's does."""
        with self.evaluating(), torch.inference_mode(False), torch.no_grad():
            one, wider, longer = (
                self.call(self.like.new_zeros(rows, steps, self.reads), None)[1]
                for rows, steps in ((1, 1), (3, 1), (1, 5))
            )
        shapes = [[each.shape for each in tensors_of(state)] for state in (one, wider, longer)]
        counts = any(not isinstance(each, Tensor | None) for each in leaves_of(one))
        if counts or not shapes[0] or shapes[0] != shapes[2]:
            return None
        axes = [
            [axis for axis, sizes in enumerate(zip(*pair, strict=False)) if sizes == (1, 3)]
            for pair in zip(shapes[0], shapes[1], strict=True)
        ]
        return _Layout(one, [a for [a] in axes]) if all(len(each) == 1 for each in axes) else None

    def _rest(self, batch: int) -> Any:
        if not (self.has_state and self._layout):
            return None
        pairs = zip(tensors_of(self._layout.form), self._layout.axes, strict=True)
        zeros = [each.new_zeros(batch, *each.movedim(axis, 0).shape[1:]) for each, axis in pairs]
        like = self.like
        zeros = [
            each.to(like) if each.is_floating_point() else each.to(like.device) for each in zeros
        ]
        return _Folded(like.new_zeros(batch, dtype=torch.bool), zeros)

    def _calls(self, draws: Draws) -> _Call:
        """`call`, or outside training the one that limits a growing state to a window."""
        if draws.seed is None and not self.foldable and (window := int(self.longest_window)):
            return partial(self._call_restarting, window)
        return self.call

    def _call_restarting(self, window: int, u: Tensor, kept: _Recent | None) -> tuple[Tensor, Any]:
        """A transformer has learnt no position past its training window. So when its past fills
        a window, it starts again and reads only the newer half."""
        state, read = kept or (None, u[:, :0])
        outputs = []
        while u.shape[1]:
            if read.shape[1] >= window:
                read = read[:, read.shape[1] - window // 2 :]
                state = self.call(read, None)[1] if window > 1 else None
            part, u = u.tensor_split([window - read.shape[1]], 1)
            o, state = self.call(part, state)
            outputs.append(o)
            read = torch.cat([read, part], 1)
        return torch.cat(outputs, 1), _Recent(state, read)

    def _first_call(self, call: _Call, u: Tensor, state: Any) -> tuple[Tensor, Any]:
        """A pass's first call, on the state as a carry holds it."""
        if not isinstance(state, _Folded):
            return call(u, map_carries(lambda each: each, state))  # the module may change its lists
        assert self._layout
        form, axes = self._layout
        # An export cannot tell which rows have begun, so it computes both cases.
        begun = state.begun.tolist() if type(state.begun) is Tensor else [False, True]
        if not any(begun):
            return self.call(u, None)
        unfolded = (t.movedim(0, a).contiguous() for t, a in zip(state.tensors, axes, strict=True))
        o, after = self.call(u, refilled(form, unfolded))
        if all(begun):
            return o, after

        def chosen(late: Tensor, early: Tensor, axis: int = 0) -> Tensor:
            rows = state.begun.bool().view([-1 if n == axis else 1 for n in range(late.ndim)])
            return torch.where(rows, late, early)

        fresh, first = self.call(u, None)
        return chosen(o, fresh), refilled(form, map(chosen, *map(tensors_of, (after, first)), axes))

    def _for_carry(self, state: Any, rows: int) -> Any:
        if not (self.has_state and self._layout):
            return state
        pairs = zip(tensors_of(state), self._layout.axes, strict=True)
        begun = self.like.new_ones(rows, dtype=torch.bool)
        return _Folded(begun, [each.movedim(axis, 0) for each, axis in pairs])

    def _open_loop(self, u: Tensor, state: Any, draws: Draws) -> tuple[Tensor, Any]:
        with self.running(draws):
            o, state = self._first_call(self._calls(draws), u, state)
        return o, self._for_carry(state, len(u))

    def _closed_loop(
        self, x: Tensor, state: Any, feedback: Feedback, draws: Draws
    ) -> tuple[Tensor, Any, Tensor]:
        """Steps that read the truth alone, as in a warm-up, share one call with the next."""
        steps, weight, truth = x.shape[1], feedback.weight, feedback.truth
        least, most = (
            ([0.0] * steps,) * 2 if weight is None else torch.stack(weight.aminmax(dim=0)).tolist()
        )
        past, outputs, start, call = feedback.past, [], 0, self._calls(draws)
        # A small module's step takes little longer than a few views, so those are avoided.
        one_lag, unchanged = past.shape[1] == 1, self.rule == "identity" and not feedback.detached
        with self.running(draws):
            for t in range(steps):
                if least[t] == 1 and t < steps - 1:
                    continue
                if t > start and truth is not None:
                    earlier, _ = lagged(truth[:, start : t + 1], past)
                    past = earlier[:, -1].view(past.shape)
                else:
                    earlier = past if one_lag else past.flatten(1)[:, None]
                u = torch.cat([x[:, start : t + 1], earlier], -1) if x.shape[2] else earlier
                o, state = call(u, state) if start else self._first_call(call, u, state)
                fed = o[:, -1:] if t > start else o
                if most[t] or not unchanged:
                    fed = feedback.fed(fed[:, 0], t)[:, None]
                past = fed if one_lag else torch.cat([fed, past[:, :-1]], 1)
                outputs.append(o)
                start = t + 1
        return torch.cat(outputs, 1), self._for_carry(state, len(x)), past
