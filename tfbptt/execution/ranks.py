"""Finds this process's rank among those of one run, from the variables of torchrun or srun."""

import os
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from tfbptt.core.errors import UserError
from tfbptt.core.machine import SHARED, pick_device
from tfbptt.core.options import Device

if TYPE_CHECKING:
    import torch

# Below the ports that the system hands out by itself.
_PORTS = range(20_000, 30_000)
_TERMINAL = "/dev/tty"


class Rank(NamedTuple):
    wanted: Device
    node: int = 0
    local: int = 0  # the rank within the node
    spawns: bool = True  # whether it must start its node's other processes
    meeting: tuple[str, int] | None = None  # the leader's address and port, if others await it

    @property
    def leads(self) -> bool:
        """The leader alone touches the run's folder."""
        return self.node == 0 and self.local == 0

    @property
    def awaited(self) -> bool:
        """Whether others have started already, and would wait forever if this one left."""
        return self.meeting is not None

    def broadcast(self, message: Any) -> Any:
        """The leader's message, of tensors and plain values, in every process."""
        if self.wanted.processes == 1:
            return message
        from tfbptt.execution.ddp import broadcast

        return broadcast(message)

    def take_device(self, threads: int) -> "torch.device":
        import torch

        torch.set_num_threads(threads)
        wanted = self.wanted
        device = pick_device(wanted.name, wanted.count, wanted.precision, self.local)
        if device.type == "cuda" and wanted.processes > 1:
            device = torch.device("cuda", self.local)
            torch.cuda.set_device(device)
        return device


def process_group(rank: Rank, work: Callable[[], object]) -> AbstractContextManager[None]:
    """Connects a run's processes for the block. Those it starts call the picklable `work`."""
    if rank.wanted.processes == 1:
        return nullcontext()
    from tfbptt.execution.ddp import assembled

    return assembled(rank, work)


def check_alone() -> None:
    """Refuse to be one of several copies of a command, which would each do all of its work."""
    if "LOCAL_RANK" in os.environ and _number(os.environ, "WORLD_SIZE", 1) > 1:
        raise UserError(
            "This command was started in several processes, by hand or by torchrun, and each would "
            "do all of the work. Start it once, and let device.count=N start the processes, or "
            "train one run at a time."
        )
    if _srun_tasks() > 1 and os.environ.get(SHARED) != "1":
        raise UserError(
            f"srun started {_srun_tasks()} tasks, and each would do all of the work. Write `srun "
            "-n1`. One run of `tfbptt train` can share the tasks: set device.count to those on "
            f"each node, and device.nodes. If each task has work of its own, set {SHARED}=1."
        )


def rank_of(device: Device) -> Rank:
    environment = dict(os.environ)
    if "LOCAL_RANK" not in environment:
        if not (from_srun := _from_srun(device)):
            check_alone()
        environment = from_srun | environment
    spawns = "LOCAL_RANK" not in environment
    size = device.processes if spawns else _number(os.environ, "WORLD_SIZE", device.processes)
    if size != device.processes:
        raise UserError(
            f"{size} processes were started, but device.count × device.nodes is "
            f"{device.processes}. Set device.count to the processes on each node, and device.nodes."
        )
    if device.processes == 1 or (spawns and device.nodes == 1):
        return Rank(device)
    node = 0
    if device.nodes > 1:
        node = _number(environment, "NODE_RANK", _number(environment, "GROUP_RANK", -1))
    local, port = (_number(environment, each, 0) for each in ("LOCAL_RANK", "MASTER_PORT"))
    addressed = "MASTER_ADDR" in environment and 0 < port < 2**16
    if not (addressed and 0 <= node < device.nodes and 0 <= local < device.count):
        raise UserError(
            f"With device.nodes={device.nodes}, the processes must find each other. Use "
            "hydra/launcher=slurm or slurm_gpu, or run the command on every node: by srun, or with "
            f"MASTER_ADDR, MASTER_PORT and a NODE_RANK from 0 to {device.nodes - 1}."
        )
    return Rank(device, node, local, spawns, (environment["MASTER_ADDR"], port))


def _number(environment: Mapping[str, str], variable: str, default: int) -> int:
    text = environment.get(variable, str(default))
    try:
        return int(text)
    except ValueError:
        raise UserError(f"{variable}={text} is not a whole number. Fix or unset it.") from None


def port_of(job: int, step: int = 0) -> int:
    """Where a job's processes meet. Jobs and steps that share a node seldom get the same one."""
    return _PORTS[(job + 1009 * step) % len(_PORTS)]


def _srun_tasks() -> int:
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


def _from_srun(device: Device) -> dict[str, str]:
    """torchrun's variables, if srun started one task for each process or for each node."""
    slurm = os.environ
    on_each_node = slurm.get("SLURM_STEP_TASKS_PER_NODE", "").removesuffix(f"(x{device.nodes})")
    if _srun_tasks() == 1 or (_srun_tasks(), on_each_node) not in (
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
    if _srun_tasks() == device.processes:
        found["LOCAL_RANK"] = slurm["SLURM_LOCALID"]
    return found
