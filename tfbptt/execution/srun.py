"""What Slurm tells each task that `srun` starts, under the names that torchrun would give it."""

import os
import re

from tfbptt.core.options import Device

# Below the ports that the system hands out by itself.
_PORTS = range(20_000, 30_000)
_TERMINAL = "/dev/tty"


def port_of(job: int, step: int = 0) -> int:
    """Where a job's processes meet. Jobs and steps that share a node seldom get the same one."""
    return _PORTS[(job + 1009 * step) % len(_PORTS)]


def tasks() -> int:
    """How many copies of this command srun has started.

    SLURM_NTASKS and SLURM_PROCID would not do: a batch script has them too, and runs once.
    """
    count = os.environ.get("SLURM_STEP_NUM_TASKS", "")
    return int(count) if count.isdecimal() and not _typed_in_a_shell() else 1


def _typed_in_a_shell() -> bool:
    """`srun --pty bash` gives one task a terminal. An srun typed there inherits the variable."""
    if "SLURM_PTY_PORT" not in os.environ:
        return False
    try:
        os.close(os.open(_TERMINAL, os.O_RDONLY))
    except OSError:
        return False
    return True


def as_torchrun(device: Device) -> dict[str, str]:
    """Empty unless srun's tasks are the fit's processes, or one on each of its nodes."""
    slurm = os.environ
    on_each_node = slurm.get("SLURM_STEP_TASKS_PER_NODE", "").removesuffix(f"(x{device.nodes})")
    if tasks() == 1 or (tasks(), on_each_node) not in (
        (device.processes, str(device.count)),
        (device.nodes, "1"),
    ):
        return {}
    # The first of a list such as gpu[03-05,09],big1.
    first = re.sub(r"\[(\d+)[^]]*]", r"\1", slurm["SLURM_STEP_NODELIST"]).partition(",")[0]
    found = {
        "MASTER_ADDR": first if device.nodes > 1 else "127.0.0.1",
        "MASTER_PORT": str(port_of(int(slurm["SLURM_JOB_ID"]), int(slurm["SLURM_STEP_ID"]))),
        "NODE_RANK": slurm["SLURM_NODEID"],
    }
    if tasks() == device.processes:
        found["LOCAL_RANK"] = slurm["SLURM_LOCALID"]
    return found
