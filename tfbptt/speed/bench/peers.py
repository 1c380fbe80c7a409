"""Other libraries on the same workloads, with the same weights, each in the layout it prefers."""

import os
import sysconfig
from collections.abc import Sequence
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tfbptt.speed.bench.contest import Contender, Unavailable
from tfbptt.speed.bench.workloads import LAGS, READS, OutputRecurrence, Recurrence

_MODULES = {"tanh": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}
_NARX = "tsfast.models.architectures.narx"


def _optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise Unavailable(
            f"{error.name} is not installed. In tfbptt's clone, run: pip install '.[bench]'"
        ) from None


def _time_first(tensor: Tensor) -> Tensor:
    return tensor.transpose(0, 1).contiguous()


def torch_module(work: Recurrence, threads: int = 1) -> Contender:
    """nn.RNN, nn.GRU or nn.LSTM."""
    layer, width = dict(work.module.named_parameters()), work.shape.width
    module = _MODULES[work.cell](READS, width).to(work.device)
    U, W, b, second_bias = parameters = list(module.parameters())
    with torch.no_grad():
        for target, name in ((U, "U"), (W, "W"), (b, "b")):
            target.copy_(layer[name])
        second_bias.zero_()
        second_bias[-width:] = layer.get("b_n", 0)
    u, d_out = _time_first(work.given), _time_first(work.d_out)

    def run() -> list[Tensor]:
        h = module(u)[0]
        return [h, *torch.autograd.grad(h, parameters, d_out)]

    def read(result: Sequence[Tensor]) -> list[Tensor]:
        h, dU, dW, db, second = result
        return [h.transpose(0, 1), dU, db, dW, second[-width:]][: 1 + len(layer)]

    return Contender(run, work.expected, read, threads)


def jax_scan(work: Recurrence, associative: bool = False) -> Contender:
    """`jit` of `lax.scan`, with all that ignores the state taken out of the loop.

    A minGRU may take `lax.associative_scan` instead.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # torch needs the GPU too
    jax = _optional("jax")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_default_matmul_precision", "highest")
    try:
        device = jax.devices("gpu" if work.device.type == "cuda" else "cpu")[0]
    except RuntimeError:
        raise Unavailable("this JAX has no GPU support. Install jax[cuda]") from None
    jnp, sigmoid = jax.numpy, jax.nn.sigmoid

    def unroll_mingru(parameters: Sequence[Any], u: Any) -> Any:
        U, b = parameters
        drive_z, c = jnp.split(u @ U.T + b, 2, -1)
        z = sigmoid(drive_z)

        def compose(first: Any, second: Any) -> Any:
            return second[0] * first[0], second[0] * first[1] + second[1]

        def step(h: Any, terms: Any) -> Any:
            return (terms[0] * h + terms[1],) * 2

        if associative:
            return jax.lax.associative_scan(compose, (1 - z, z * c))[1]
        return jax.lax.scan(step, jnp.zeros(work.shape[1:]), (1 - z, z * c))[1]

    def unroll_with_W(parameters: Sequence[Any], u: Any) -> Any:
        U, b, W, *b_n = parameters

        def step(state: Any, drive: Any) -> Any:
            past = state[0] @ W.T
            if work.cell == "tanh":
                state = (jnp.tanh(drive + past),)
            elif work.cell == "gru":
                drives, pasts = jnp.split(drive, 3, -1), jnp.split(past, 3, -1)
                r, z = sigmoid(drives[0] + pasts[0]), sigmoid(drives[1] + pasts[1])
                n = jnp.tanh(drives[2] + r * (pasts[2] + b_n[0]))
                state = (n + z * (state[0] - n),)
            else:
                i, f, g, o = jnp.split(drive + past, 4, -1)
                c = sigmoid(f) * state[1] + sigmoid(i) * jnp.tanh(g)
                state = (sigmoid(o) * jnp.tanh(c), c)
            return state, state[0]

        rest = (jnp.zeros(work.shape[1:]),) * work.kind.states
        return jax.lax.scan(step, rest, u @ U.T + b)[1]

    unroll = unroll_mingru if work.cell == "mingru" else unroll_with_W

    @jax.jit
    def both_ways(parameters: Sequence[Any], u: Any, d_out: Any) -> Any:
        h, backward = jax.vjp(lambda each: unroll(each, u), parameters)
        return h, *backward(d_out)[0]

    *parameters, u, d_out = (
        jax.device_put(each.detach().cpu().numpy(), device)
        for each in (*work.module.parameters(), _time_first(work.given), _time_first(work.d_out))
    )

    def read(result: Sequence[Any]) -> list[Tensor]:
        h, *gradients = (torch.from_numpy(np.array(each)) for each in result)
        return [h.transpose(0, 1), *gradients]

    def run() -> Any:
        return jax.block_until_ready(both_ways(parameters, u, d_out))

    return Contender(run, work.expected, read)


def _build_kernel(model: Any, work: OutputRecurrence) -> None:
    """Without its kernel tsfast would fall back on a Python loop, which is no peer."""
    path = os.environ.get("PATH", "")
    os.environ["PATH"] = os.pathsep.join([path, sysconfig.get_path("scripts")])  # for ninja
    try:
        kernel = _optional(f"{_NARX}.backend_{model.backend}")
        drive = work.d_out.expand(-1, -1, work.shape.width)
        if reason := kernel.supports(model.spec, drive, work.d_out):
            raise Unavailable(f"tsfast has no kernel here: {reason}")
        model(work.given, ar=True)
    finally:
        os.environ["PATH"] = path


def tsfast_narx(work: OutputRecurrence) -> Contender:
    """NarxMLP: closed loop in its C kernel (Triton on a GPU), or teacher-forced."""
    narx = _optional(_NARX)
    backend = "triton" if work.device.type == "cuda" else "c"
    model = narx.NarxMLP(
        1, 1, LAGS, LAGS, work.shape.width, num_layers=1, act="tanh", washout=0, backend=backend
    ).to(work.device)
    stack = work.module.stack
    # Its convolutions put the oldest lag first.
    from_x, from_y = (each.flip(1)[:, None] for each in stack.layers[0].U.split(LAGS, 1))
    values = (from_x, stack.layers[0].b, from_y, stack.V[..., None], stack.c)
    parameters = list(model.parameters())
    with torch.no_grad():
        for target, value in zip(parameters, values, strict=True):
            target.copy_(value)

    def run() -> list[Tensor]:
        o = model(work.given, ar=work.own_outputs)
        return [o, *torch.autograd.grad(o, parameters, work.d_out)]

    def read(result: Sequence[Tensor]) -> list[Tensor]:
        o, d_from_x, db, d_from_y, dV, dc = result
        dU = torch.cat([each[:, 0].flip(1) for each in (d_from_x, d_from_y)], 1)
        return [o, dV[..., 0], dc, dU, db]

    if work.own_outputs:
        _build_kernel(model, work)
    return Contender(run, work.expected, read)
