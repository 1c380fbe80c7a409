"""Times a 24-run sweep: serial, under joblib, as two independent processes, and submitted again.
Then it times `tfbptt report` on 1,000 records.

Usage: python benchmarks/sweeps.py [FOLDER]. It takes two minutes, on two otherwise idle cores.
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TFBPTT = [sys.executable, "-m", "tfbptt"]
SWEEP = [*TFBPTT, "train", "-m", "model=output_recurrent,hidden_recurrent,hybrid"]
JOBLIB = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]


def seconds(*commands: list[str]) -> float:
    """Until all have ended, when they start together."""
    began = time.perf_counter()
    quiet = subprocess.DEVNULL
    processes = [subprocess.Popen(each, stdout=quiet, stderr=quiet) for each in commands]
    codes = [each.wait() for each in processes]
    if any(codes):
        sys.exit(f"This failed: {commands}")
    return time.perf_counter() - began


def multiply(sweep: Path, into: Path, count: int) -> None:
    """A real sweep's records again and again, each time under another learning rate."""
    records = [json.loads(each.read_text()) for each in sorted(sweep.glob("*/result.json"))]
    for number in range(count):
        record = records[number % len(records)] | {"identity": str(number)}
        record["config"] = record["config"] | {"lr": (1 + number // len(records)) / 1000}
        (into / str(number)).mkdir(parents=True)
        (into / str(number) / "result.json").write_text(json.dumps(record, indent=1))


def main(root: Path) -> None:
    def sweep(name: str, seeds: str, *more: str) -> list[str]:
        return [*SWEEP, f"seed=range({seeds})", f"hydra.run.dir={root / name}", *more]

    seconds(sweep("warm-up", "0,1", "steps=2"))  # fills the cache of compiled kernels
    serial = seconds(sweep("serial", "0,8"))
    joblib = seconds(sweep("joblib", "0,8", *JOBLIB))
    independent = seconds(sweep("first", "0,4"), sweep("second", "4,8"))
    print(f"serial {serial:.1f} s, joblib {joblib:.1f} s, two processes {independent:.1f} s")
    print(f"joblib: {serial / joblib:.2f} × serial, {independent / joblib:.0%} of two processes")
    print(f"submitted again: {seconds(sweep('joblib', '0,8', *JOBLIB)):.1f} s")
    multiply(root / "serial", root / "many", 1000)
    report = [*TFBPTT, "report", str(root / "many"), f"hydra.run.dir={root / 'report'}"]
    print(f"report on 1,000 runs: {seconds(report):.1f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch))
