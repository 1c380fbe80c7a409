"""The pool's workers, from one call to the next."""

import multiprocessing
import os

import pytest
from on_cards import SaysItsProcess
from running import HELPERS

from tfbptt.execution.launchers import pool
from tfbptt.execution.signals import Interrupted
from tfbptt.execution.trials import Needs


@pytest.mark.slow
def test_workers_serve_calls_of_any_size_until_they_are_told_to_stop(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(HELPERS), prepend=os.pathsep)
    monkeypatch.setattr(pool, "cores", lambda: 3)

    def processes(count, stops=False):
        trials = [SaysItsProcess(tmp_path / str(n), stops) for n in range(count)]
        return {record["process"] for _, record in pool.Pool().run(trials, print)}

    pool.Pool().start(Needs())
    started = {each.pid for each in multiprocessing.active_children()}
    assert processes(1) | processes(8) | processes(2) <= started
    with pytest.raises(Interrupted):
        processes(1, stops=True)
    assert len(after := processes(1)) == 1 and not after & started


def test_a_daemon_process_runs_its_trials_itself(monkeypatch):
    monkeypatch.setattr(pool, "cores", lambda: 8)
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert pool.Pool().workers(threads=1) == 1
