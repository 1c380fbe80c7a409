"""Times each feature as a command and as a Python call, on a small and a large input.

Usage: python benchmarks/features.py [FEATURE...]. It takes about six minutes on two idle cores.
A command's time includes its imports. The call comes second, in a process that has them already.
"""

import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from plants import heater

import tfbptt

EXAMPLES = str(Path(__file__).parents[1] / "examples")
sys.path.insert(0, EXAMPLES)
from networks import Stepper  # noqa: E402

# The rows of a table, which are also a text's characters, and the points of a field.
SIZES = {"small": (1_200, 32), "large": (300_000, 1_024)}
Feature = tuple[str, str, Callable[[], object] | None]  # its name, its command and its call


def write_inputs(rows: int, points: int) -> None:
    random = np.random.default_rng(rows)
    table = heater(rows, rows).round(4)
    table.insert(0, "time", pd.date_range("2020-01-01", periods=rows, freq="10min"))
    table.to_csv("table.csv", index=False)
    phase, place = random.uniform(0, 6.3, (40, 1, 1, 1)), np.linspace(0, 6.3, points)
    np.savez("field.npz", y=np.sin(place - 0.2 * np.arange(60)[:, None, None] + phase))
    words = random.choice(["to", "be", "or", "not", "that", "is", "the", "question"], rows // 2)
    Path("text.txt").write_text(" ".join(words))


def features(rows: int) -> Iterator[Feature]:
    """Later ones use the folders that earlier commands wrote."""
    path, table = "data.path=table.csv", partial(pd.read_csv, "table.csv")
    plant, series = {"inputs": "u", "targets": "y"}, {"targets": "y"}
    of_plant = f"data=table {path} data.inputs=[u] data.targets=[y]"
    of_series = f"data=table {path} data.targets=[y]"
    train, load = tfbptt.train, tfbptt.load
    yield "inspect", f"inspect {path}", None
    yield "train", f"train {of_plant}", partial(train, "table.csv", **plant)
    yield "train_forecast", f"train {of_series}", partial(train, "table.csv", **series)
    yield (
        "train_text",
        "train data=text data.path=text.txt steps=200",
        partial(train, "text", path="text.txt", steps=200),
    )
    yield (
        "train_own",
        "train data=arrays data.path=field.npz model=output_recurrent steps=200 "
        "model.network._target_=networks.Stepper",
        partial(train, "field.npz", model="output_recurrent", network=Stepper, steps=200),
    )
    yield (
        "compare",
        f"compare {of_plant} trials=1 seeds=2",
        partial(tfbptt.compare, "table.csv", **plant, trials=1, seeds=2),
    )
    yield "report", "report compare", partial(tfbptt.write_report, "compare")
    for name, keys in {
        "simulate": {},
        "simulate_ahead": {"horizon": 24},
        "simulate_interval": {"level": 90},
    }.items():
        given = " ".join(f"{key}={value}" for key, value in keys.items())
        yield (
            name,
            f"predict run=train {path} out={name}.csv {given}",
            lambda keys=keys: load("train").simulate(table(), **keys),
        )
    yield (
        "simulate_linear",
        f"predict run=compare arm=linear {path} out=linear.csv",
        lambda: load("compare", arm="linear").simulate(table()),
    )
    ahead = rows // 10
    yield (
        "forecast",
        f"predict run=train_forecast {path} steps={ahead} out=forecast.csv",
        lambda: load("train_forecast").forecast(table(), steps=ahead),
    )
    yield (
        "continue_text",
        f"predict run=train_text prompt=to steps={ahead}",
        lambda: load("train_text").continue_text("to", steps=ahead),
    )
    yield (
        "export",
        "export run=train out=model.onnx",
        partial(train("table.csv", **plant, steps=2).export, "again.onnx"),
    )


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def run_command(name: str, command: str) -> None:
    folder = [f"hydra.run.dir={name}"] if command.startswith(("train", "compare", "report")) else []
    line = [sys.executable, "-m", "tfbptt", *command.split(), *folder]
    paths = os.pathsep.join(filter(None, [EXAMPLES, os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        line, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": paths}
    )
    if done.returncode:
        sys.exit(f"tfbptt {command} failed:\n{done.stderr}")


def main(root: Path, chosen: list[str]) -> None:
    warnings.simplefilter("ignore")
    tfbptt.train("plant", steps=2, folder=root / "warm-up")  # imports, and loads the kernels
    print(f"{'seconds':<26}{'command':>9}{'Python':>9}")
    for size, (rows, points) in SIZES.items():
        (root / size).mkdir()
        os.chdir(root / size)
        write_inputs(rows, points)
        for name, command, call in features(rows):
            if name in (chosen or [name]):
                by_command = seconds(partial(run_command, name, command))
                by_call = f"{seconds(call):9.2f}" if call else ""
                print(f"{f'{name}, {size}':<26}{by_command:9.2f}{by_call}", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), sys.argv[1:])
