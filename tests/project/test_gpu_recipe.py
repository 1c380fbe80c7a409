"""`make test-gpu`, with stand-ins for the programs that it runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

ROOT = Path(__file__).parents[2]
PARTS = ["tests", "bench", "scale", "compare", "claims"]
pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("make"), reason="needs Linux and make"
)


@pytest.fixture
def make(tmp_path):
    """A stand-in for Python runs a line of shell for each program. Gives the process, and each
    part's outcome."""
    records = tmp_path / "the records"

    def run(*variables, check="", pytest="", tfbptt=""):
        python = tmp_path / "python"
        python.write_text(
            f'#!/bin/sh\nif [ "$1" = - ]; then\n{check}\nexit 0; fi\n'
            "program=$2; shift 2; printf '%s\\n' \"$@\"\n"
            f'if [ "$program" = pytest ]; then\n{pytest}\nexit; fi\n{tfbptt}\n'
        )
        python.chmod(0o755)
        command = ["make", "test-gpu", f"VENV={tmp_path}/none", f"PYTHON={python}"]
        command += [f"RECORDS={records}", *variables]
        environment = {key: each for key, each in os.environ.items() if "MAKE" not in key}
        done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, env=environment)
        lines = [line for each in records.glob("*.txt") for line in each.read_text().splitlines()]
        return done, {line.split()[0]: line.split(maxsplit=3)[3] for line in lines}

    run.records = records
    return run


def test_its_commands_are_the_products_and_write_to_one_folder(make, cli):
    done, outcomes = make("SCALE=rounds=3 lengths=[4,8]")
    assert (done.returncode, outcomes) == (0, dict.fromkeys(PARTS, "passed")), done.stderr
    for name in PARTS[1:]:
        words = (make.records / f"{name}.log").read_text().splitlines()
        assert words[:2] == [name, "device=gpu"]
        run = cli(*words, "--cfg", "all")
        assert run.code == 0, run.err
        assert f"dir: {make.records / name}" in " ".join(run.out.split())
        assert (" rounds: 3 " in " ".join(run.out.split())) == (name == "scale")
    assert "is not empty" in make()[0].stderr


def test_a_failure_stops_no_other_part_and_fails_the_whole(make):
    done, outcomes = make(tfbptt='[ "$1" != bench ]')
    assert done.returncode
    assert outcomes.pop("bench") == "failed with exit code 1; see bench.log"
    assert list(outcomes.values()) == ["passed"] * 4


@pytest.mark.slow
def test_it_ends_at_its_time_limit(make):
    done, outcomes = make("LIMIT_S=3", tfbptt="exec sleep 60")
    assert done.returncode
    assert list(outcomes.values()) == ["passed", *["out of time"] * 4]


def test_it_installs_nothing_and_says_what_to_install(make):
    done, _ = make(check=f'exec "{sys.executable}" -S "$@"')  # without its site-packages
    assert done.returncode
    assert "pip install 'torch>=2.6,<3' 'pytorch-lightning" in done.stderr


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_without_a_gpu_it_is_refused_before_anything_is_written(make):
    done, _ = make(check=f'exec "{sys.executable}" "$@"')
    assert done.returncode
    assert done.stderr.startswith("error: make test-gpu needs a working GPU")
    assert not make.records.exists()
