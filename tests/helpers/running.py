"""Small fits, real processes and the comparison of two runs, for the tests of running things."""

import json
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from tfbptt.core.checkpoints import load_checkpoint
from tfbptt.core.records import BEST, RESULT
from tfbptt.data import Plant
from tfbptt.execution.signals import Interrupted
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

HELPERS = Path(__file__).parent
TFBPTT = [sys.executable, "-m", "tfbptt"]
# The loop engine compiles nothing, which a new process would have to wait for.
SMALL = ["data=plant", "data.length=8", "data.batch_size=4", "model.width=4", "engine=loop"]


def small_fit(folder, model="hybrid", **keys):
    keys = {"steps": 24, "validations": 4, "engine": "loop", **keys}
    settings = Settings(model={"name": model, "width": 4, **keys.pop("options", {})}, **keys)
    return Fit(folder, Plant(length=8, batch_size=5), settings)


def record_in(folder):
    """The record, or {} before there is one."""
    return json.loads((folder / RESULT).read_text()) if (folder / RESULT).exists() else {}


def records_under(folder):
    return {each.parent.name: record_in(each.parent) for each in sorted(folder.rglob(RESULT))}


def weights_in(folder):
    return load_checkpoint(folder / BEST)["state_dict"]


def assert_same_run(folder, reference):
    """Bit for bit. The curve covers the steps after the best weights too."""
    torch.testing.assert_close(weights_in(folder), weights_in(reference), rtol=0, atol=0)
    first, second = record_in(folder), record_in(reference)
    for key in ("status", "steps", "best_step", "accuracy", "validation"):
        assert first[key] == second[key], key
    untimed = [[point | {"train_s": 0} for point in each["curve"]] for each in (first, second)]
    assert untimed[0] == untimed[1]


def stop_at(fit, step, number=signal.SIGTERM):
    """The signal arrives after `step`, so the run stops one step later."""
    with pytest.raises(Interrupted) as stop:
        fit(lambda done: done == step and signal.raise_signal(number))
    assert stop.value.signal_number == number
    return record_in(fit.folder)


def until(condition, patience=120):
    """The condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return value


@contextmanager
def started(*arguments, command=TFBPTT, **options):
    """A command in a process of its own, which does not outlive the block."""
    # A shell's background job ignores Ctrl-C, and would pass that on to the command.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    process = subprocess.Popen(
        [*command, *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    with process:
        try:
            yield process
        finally:
            process.kill()


def ending(process, patience=240):
    """Its exit code and its output."""
    output, _ = process.communicate(timeout=patience)
    return process.returncode, output
