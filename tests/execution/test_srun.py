"""Commands inside a Slurm job, with its variables mocked. test_slurm.py has a real one."""

import os

import pytest
import submitit
from running import SMALL, assert_same_run, small_fit

from tfbptt.core.errors import UserError
from tfbptt.core.machine import SHARED
from tfbptt.core.options import Device
from tfbptt.execution import ranks
from tfbptt.execution.ranks import Rank, rank_of

BATCH_SCRIPT = {"JOB_ID": 7, "JOB_NAME": "job", "NTASKS": 4, "PROCID": 0, "LOCALID": 0, "NODEID": 0}


@pytest.fixture
def inside(monkeypatch):
    """Sets the variables of a batch script, and with `tasks` those of one of srun's tasks."""
    for name in [each for each in os.environ if each.startswith("SLURM_")]:
        monkeypatch.delenv(name)

    def enter(tasks=None, per_node=None, **others):
        step = {"STEP_ID": 2, "STEP_NUM_TASKS": tasks, "STEP_TASKS_PER_NODE": per_node or tasks}
        step["STEP_NODELIST"] = "gpu[03-05,09],big1"
        for name, value in (BATCH_SCRIPT | (step if tasks else {}) | others).items():
            monkeypatch.setenv(f"SLURM_{name}", str(value))

    return enter


def test_srun_s_tasks_are_the_processes_of_one_fit(inside, monkeypatch):
    port, four, eight = ranks.port_of(7, 2), Device(count=4), Device(count=4, nodes=2)
    inside(4, LOCALID=3)
    assert rank_of(four) == Rank(four, 0, 3, False, ("127.0.0.1", port))
    inside(8, "4(x2)", NODEID=1, LOCALID=2)
    assert rank_of(eight) == Rank(eight, 1, 2, False, ("gpu03", port))
    inside(2, "1(x2)", NODEID=1)
    assert rank_of(eight) == Rank(eight, 1, 0, True, ("gpu03", port))
    monkeypatch.setenv("MASTER_ADDR", "mine")
    assert rank_of(eight).meeting == ("mine", port)
    assert port != ranks.port_of(7, 3)


@pytest.mark.parametrize("tasks", [None, 1])
def test_a_batch_script_or_a_single_task_starts_its_own_processes(tasks, inside):
    inside(tasks)
    for device in (Device(), Device(count=4)):
        assert rank_of(device) == Rank(device)


def test_a_shell_that_srun_opened_is_alone_and_an_srun_inside_it_is_not(inside, monkeypatch):
    inside(4, PTY_PORT=1234)
    for terminal, expected in ((os.devnull, 1), ("/no/terminal", 4)):
        monkeypatch.setattr(ranks, "_TERMINAL", terminal)
        assert ranks._srun_tasks() == expected


@pytest.mark.parametrize(
    ("tasks", "per_node", "device"),
    [
        (4, "4", Device()),
        (4, "4", Device(count=2)),
        (4, "2(x2)", Device(count=4)),
        (4, "3,1", Device(count=2, nodes=2)),
    ],
)
def test_tasks_that_do_not_fit_the_run_are_refused(tasks, per_node, device, inside):
    inside(tasks, per_node)
    with pytest.raises(UserError, match="srun started 4 tasks"):
        rank_of(device)


def test_tasks_with_work_of_their_own_run_alone(inside, monkeypatch):
    inside(4, LOCALID=3)
    monkeypatch.setenv(SHARED, "1")
    assert rank_of(Device()) == Rank(Device())


@pytest.mark.parametrize("command", ["train -m", "train -m hydra/launcher=slurm", "claims"])
def test_a_command_that_every_task_would_repeat_is_refused(command, inside, cli):
    inside(4)
    run = cli(*command.split())
    assert run.code == 2
    assert "srun -n1" in run.err


@pytest.mark.parametrize("in_a_job", [True, False])
def test_a_new_job_inherits_the_user_s_settings_and_nothing_of_a_job(
    in_a_job, inside, cli, monkeypatch
):
    seen = {}

    def submit(*_):
        seen.update(os.environ)
        raise UserError("seen")

    settings = {"SLURM_CONF": "site.conf", "SBATCH_ACCOUNT": "lab"}
    if in_a_job:
        inside(1, MEM_PER_CPU=100)
    else:
        settings["SLURM_HINT"] = "nomultithread"
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(submitit.AutoExecutor, "submit_array", submit)
    before = dict(os.environ)
    assert "seen" in cli("train", *SMALL, "device=cpu", "hydra/launcher=submitit_local").err
    assert {key: seen[key] for key in seen if key.startswith(("SLURM_", "SBATCH_"))} == settings
    assert before.items() <= os.environ.items()


def test_a_checkpoint_of_another_lightning_job_is_not_loaded(inside, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small_fit(tmp_path / "outside", steps=4)()
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    inside(1, NTASKS=1)
    small_fit(tmp_path / "inside", steps=4)()
    assert_same_run(tmp_path / "inside", tmp_path / "outside")
