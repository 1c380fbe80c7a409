"""Races the training step of this checkout against another install's, such as a release's.

    python benchmarks/steps.py OTHER_VENV/bin/python

The two take turns. Each figure is the median, over the rounds, of a run's `step_ms`.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROUNDS = 3
_TASK = ["data=delay", "data.length=64"]
CASES = {
    "output_recurrent": [*_TASK, "model=output_recurrent"],
    "hybrid": [*_TASK, "model=hybrid"],
    "hybrid LSTM": [
        *("data=delay", "data.length=128", "data.batch_size=16", "model.cell=lstm"),
        *("model.width=24", "model.input_lags=3", "model.output_lags=4", "model.skip=true"),
    ],
}


def step_ms(python: str, keys: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run = ["steps=300", "validations=1", "device=cpu", "hydra.run.dir=run"]
        command = [python, "-m", "tfbptt", "train", *keys, *run]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return json.loads(Path(folder, "run/result.json").read_text())["time"]["step_ms"]


def main() -> None:
    pythons = sys.executable, sys.argv[1]
    for case, keys in CASES.items():
        rounds = [[step_ms(python, keys) for python in pythons] for _ in range(ROUNDS)]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(f"{case}: {ours:.2f} ms against {theirs:.2f} ms, a ratio of {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
