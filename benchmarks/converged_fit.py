"""Usage: converged_fit.py dataBenchmark.csv. A converged fit on the tanks, beside jax-sysid's.

Both train on all 1,024 training rows, in turns, with five seeds. It needs `pip install jax-sysid`.
jax-sysid fits a residual state-space network, and finds the test's first state from its warm-up.
"""

import contextlib
import io
import sys
import tempfile
import time

import jax.numpy as jnp
import numpy as np
from jax_sysid.models import Model

import tfbptt

STATES, UNITS, WARMUP = 2, 16, 50


def next_state(x: jnp.ndarray, u: jnp.ndarray, params: list[jnp.ndarray]) -> jnp.ndarray:
    A, B, first, second, bias, _, _ = params
    return A @ x + B @ u + second @ jnp.tanh(first @ jnp.concatenate([x, u]) + bias)


def output(x: jnp.ndarray, u: jnp.ndarray, params: list[jnp.ndarray]) -> jnp.ndarray:
    return params[-2] @ x + params[-1]


def theirs(path: str, seed: int, evaluations: int) -> tuple[float, float]:
    """The seconds of a fit, with its compilation, and the test RMSE in volts."""
    columns = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(4))
    spread = columns.std(0)[[0, 0, 2, 2]]
    u, u_test, y, y_test = np.hsplit((columns - columns.mean(0)[[0, 0, 2, 2]]) / spread, 4)
    normal = np.random.default_rng(seed).normal
    first = [0.9 * np.eye(STATES), normal(0, 0.1, (STATES, 1)), normal(0, 0.5, (UNITS, STATES + 1))]
    first += [normal(0, 0.01, (STATES, UNITS)), np.zeros(UNITS), normal(0, 0.5, (1, STATES))]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        model = Model(STATES, 1, 1, state_fcn=next_state, output_fcn=output)
        model.init(params=[*first, np.zeros(1)])
        model.loss(rho_x0=1e-4, rho_th=1e-4)
        model.optimization(adam_epochs=0, lbfgs_epochs=evaluations, iprint=-1)
        began = time.perf_counter()
        model.fit(y, u)
        seconds = time.perf_counter() - began
        state = model.learn_x0(u_test[:WARMUP], y_test[:WARMUP])
    errors = (model.predict(state, u_test)[0] - y_test)[WARMUP:]
    return seconds, float(spread[2] * np.sqrt(np.mean(np.square(errors))))


def ours(path: str, seed: int) -> tuple[float, float, float]:
    """The seconds of the whole call, the test RMSE, and the seconds of the fit alone."""
    keys = {"model": "hidden_recurrent", "cell": "gru", "gate_bias": 2, "width": 9, "window": 1024}
    keys |= {"optimizer": "lbfgs", "keep": "last", "refit_steps": 2, "validations": 1}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
        began = time.perf_counter()
        record = tfbptt.train("tanks", path=path, seed=seed, folder=folder, **keys).record
        seconds = time.perf_counter() - began
    return seconds, record["accuracy"]["free"], record["time"]["train_s"]


def main(path: str) -> None:
    ours(path, 0), theirs(path, 0, 5)  # the imports, and the kernels' compilation
    rounds = [(ours(path, n), theirs(path, n, 300), theirs(path, n, 2000)) for n in range(5)]
    (call, error, fit), *peers = (np.median(each, 0) for each in zip(*rounds, strict=True))
    print(f"tfbptt: fit {fit:.2f} s, whole call {call:.2f} s, test RMSE {error:.3f} V")
    for count, (seconds, error) in zip((300, 2000), peers, strict=True):
        print(
            f"jax-sysid, {count} evaluations: fit {seconds:.2f} s, test RMSE {error:.3f} V; "
            f"{seconds / fit:.1f} times tfbptt's fit, and {seconds / call:.1f} times its call"
        )


if __name__ == "__main__":
    main(sys.argv[1])
