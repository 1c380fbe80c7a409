import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings

from tfbptt.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
torch.set_num_threads(1)

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def idle_machine():
    """Fits in this process find their cores free, so that no record depends on other tests' load.

    A test of a busy machine sets the share itself.
    """
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tfbptt.training.callbacks.free_share", lambda _: 1.0)
        yield


@pytest.fixture(scope="session")
def shared_data():
    """The folder of real data sets, which the repository does not carry."""
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the public data sets in ../shared/data")
    return SHARED_DATA


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return torch.device("cuda")


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs a command in this process, from an empty folder; gives its exit code and output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["tfbptt", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return run
