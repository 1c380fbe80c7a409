import os
import signal
import socket
import sys
from dataclasses import replace

import pytest
import torch
from gappy import CASES, gappy_fit
from running import (
    HELPERS,
    SMALL,
    assert_same_run,
    ending,
    record_in,
    records_under,
    small_fit,
    started,
    weights_in,
)

from tfbptt.core.checkpoints import load_checkpoint
from tfbptt.core.errors import UserError
from tfbptt.core.machine import cores
from tfbptt.core.options import Device
from tfbptt.core.records import LAST
from tfbptt.data.module import SequenceData
from tfbptt.execution import ddp
from tfbptt.execution.child import Child
from tfbptt.execution.signals import Interrupted
from tfbptt.training.build import build_module


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def node(rank, port):
    return os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "NODE_RANK": str(rank),
    }


@pytest.mark.slow
def test_two_processes_give_one_process_s_gradient_with_unequal_masks(tmp_path):
    """One step of plain SGD at rate 1 moves the weights by exactly the gradient."""
    script = [sys.executable, str(HELPERS / "gappy.py")]
    ports = [free_port() for _ in CASES]
    with (
        started(tmp_path, *ports, command=script, env=node(0, 0) | {"LOCAL_RANK": "0"}) as first,
        started(tmp_path, *ports, command=script, env=node(0, 0) | {"LOCAL_RANK": "1"}) as second,
    ):
        for code, output in map(ending, (first, second)):
            assert code == 0, output
    assert sorted(records_under(tmp_path)) == sorted(CASES)
    for case in CASES:
        fit = gappy_fit(tmp_path / case, case)
        data = SequenceData(fit.source)
        batch, module = data.batch(0), build_module(fit.settings, data)
        assert batch.mask[0::2].sum() > 1.2 * batch.mask[1::2].sum() > 0
        module.loss(batch).backward()
        after = weights_in(fit.folder)
        for name, before in module.named_parameters():
            assert before.grad.abs().max() > 1e-4
            torch.testing.assert_close(before - after[name], before.grad, rtol=0, atol=1e-6)
        assert record_in(fit.folder)["hardware"]["processes"] == 2


@pytest.mark.slow
def test_a_run_that_starts_its_own_processes_stops_and_resumes_exactly(tmp_path):
    stop_and_resume("cpu", tmp_path)


@pytest.mark.slow
def test_so_does_a_run_on_two_gpus(gpu, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    stop_and_resume("gpu", tmp_path)


def stop_and_resume(device, tmp_path):
    whole = small_fit(tmp_path / "whole", device=Device(device, count=2))
    pieces, before = replace(whole, folder=tmp_path / "pieces"), dict(os.environ)
    whole()
    with pytest.raises(Interrupted):
        pieces(lambda step: step == 8 and signal.raise_signal(signal.SIGTERM))
    assert pieces()["resumed_from_step"] == 9
    assert_same_run(pieces.folder, whole.folder)
    assert dict(os.environ) == before


@pytest.mark.slow
def test_each_process_has_the_threads_that_the_record_names(tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    threads, seen = 2 if cores() < 4 else 1, set()  # not Lightning's cores ÷ processes
    fit = small_fit(tmp_path, steps=4, threads=threads, device=Device("cpu", count=2))
    try:
        record = fit(lambda _: seen.add(torch.get_num_threads()))
    finally:
        torch.set_num_threads(1)
    assert seen == {threads} == {record["hardware"]["threads"]}


@pytest.mark.slow
def test_two_nodes_on_loopback_train_together_and_write_one_record(tmp_path, cli):
    keys, port = [*SMALL, "steps=20", "device=cpu"], free_port()
    homes = [tmp_path / name for name in ("first", "second")]  # no shared file system
    for each in homes:
        each.mkdir()
    with (
        started("train", *keys, "device.nodes=2", env=node(0, port), cwd=homes[0]) as first,
        started("train", *keys, "device.nodes=2", env=node(1, port), cwd=homes[1]) as second,
    ):
        for code, output in map(ending, (first, second)):
            assert code == 0, output
    [record] = tmp_path.rglob("result.json")
    assert record.is_relative_to(homes[0])
    assert record_in(record.parent)["hardware"]["nodes"] == 2
    assert cli("train", *keys, "hydra.run.dir=alone").code == 0
    torch.testing.assert_close(weights_in(record.parent), weights_in(tmp_path / "alone"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "rank", "error"),
    [
        ("killed", 1, "error: One of the run's 2 processes has ended"),
        ("refuses", 1, "error: These rows are refused."),
        ("killed", 0, None),
    ],
)
def test_the_loss_of_a_process_is_one_line_and_keeps_the_checkpoint(fault, rank, error, tmp_path):
    keys = [*SMALL, "steps=20", "device=cpu", "device.count=2", f"hydra.run.dir={tmp_path}"]
    keys += ["optimizer._target_=faulty.Adam", f"+optimizer.fault={fault}"]
    environment = os.environ | {"PYTHONPATH": str(HELPERS)}
    with started("train", *keys, f"+optimizer.rank={rank}", env=environment) as process:
        code, output = ending(process)
    lines = [each for each in output.splitlines() if not each.startswith(("hybrid: ", "[Gloo]"))]
    if error:
        assert (code, len(lines)) == (2, 1), output
        assert lines[0].startswith(error)
    else:
        assert (code, lines) == (-signal.SIGKILL, [])
    assert load_checkpoint(tmp_path / LAST)["fit"]["step"] == 8


def test_a_process_that_fails_to_start_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(ddp, "Child", lambda _, **environment: Child(id, **environment))
    with pytest.raises(UserError, match="has ended early"):
        small_fit(tmp_path, device=Device("cpu", count=2))()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("keys", "environment", "mend"),
    [
        ("-m seed=0,1 device.count=2 hydra/launcher=joblib", {}, "leave the launcher out"),
        ("-m seed=0,1 device.nodes=2", {}, "hydra/launcher=slurm"),
        ("-m seed=0,1 device.nodes=2 hydra/launcher=submitit_local", {}, "hydra/launcher=slurm"),
        ("device.nodes=2", {}, "MASTER_ADDR"),
        ("seed=0", {"LOCAL_RANK": "0", "WORLD_SIZE": "2"}, "Set device.count"),
        ("-m seed=0,1 device.count=2", {"LOCAL_RANK": "0", "WORLD_SIZE": "2"}, "one run at a time"),
        ("-m hydra/launcher=slurm hydra.launcher.tasks_per_node=2", {}, "Set device.count"),
        ("-m hydra/launcher=slurm device=gpu", {}, "hydra/launcher=slurm_gpu"),
        ("-m hydra/launcher=slurm_gpu device=cpu", {}, "Use device=gpu"),
        ("device.count=8 data.batch_size=4", {}, "data.batch_size of at least 8"),
        ("device.precision=half", {}, "bfloat16"),
    ],
)
def test_what_cannot_work_is_refused_up_front(keys, environment, mend, cli, tmp_path, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    run = cli("train", *keys.split())
    assert run.code == 2
    assert mend in run.err
    assert not [each for each in tmp_path.rglob("*") if each.is_file()]
