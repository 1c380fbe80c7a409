"""The processes of one DDP fit: how they start, meet and agree. Lightning does the training.

Lightning's own launcher runs the whole command again in each process, which would repeat a sweep
or a comparison there. A process that is started here runs one fit and nothing else.
"""

import io
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from tfbptt.core.errors import UserError
from tfbptt.core.machine import pick_device
from tfbptt.training.child import Child, Link
from tfbptt.training.places import Place
from tfbptt.training.settings import Device
from tfbptt.training.stopping import note_signals

_MEETING_TIME = timedelta(minutes=10)
_LOOPBACK = "127.0.0.1"
# gloo raises a plain RuntimeError, so only its words tell that another process is gone.
_LOST = re.compile("(closed|reset) by peer|unexpectedly closed|Broken pipe|ncclRemoteError")


class Team:
    """With one process, every exchange gives back what it was given."""

    def __init__(self, wanted: Device, place: Place | None = None) -> None:
        self.wanted, self.place = wanted, place or Place()
        self.size = wanted.processes
        self.rank = self.place.node * wanted.count + self.place.local
        self.device = pick_device(wanted.name, wanted.count, wanted.precision)
        if self.device.type == "cuda" and self.size > 1:
            self.device = torch.device("cuda", self.place.local)
            torch.cuda.set_device(self.device)
        self.in_step = True  # False while the others are in an exchange other than `share`
        self._control: Any = None

    def meet(self, store: distributed.Store) -> None:
        gpu = self.device.type == "cuda"
        distributed.init_process_group(
            "nccl" if gpu else "gloo", store=store, rank=self.rank, world_size=self.size
        )
        self._control = distributed.new_group(backend="gloo") if gpu else None

    def share(self, message: dict[str, Any] | None = None) -> dict[str, Any]:
        """The leader's message, of tensors and plain values, in every process."""
        if self.size == 1:
            return message or {}
        buffer = io.BytesIO()
        torch.save(message or {}, buffer)
        content = torch.frombuffer(bytearray(buffer.getvalue()), dtype=torch.uint8)
        length = torch.tensor(len(content))
        distributed.broadcast(length, 0, self._control)
        if self.rank:
            content = torch.empty(int(length), dtype=torch.uint8)
        distributed.broadcast(content, 0, self._control)
        return dict(torch.load(io.BytesIO(content.numpy().tobytes()), "cpu", weights_only=True))

    def agree(self, loss: float, signal: int) -> tuple[float, int]:
        """The whole batch's loss, and any process's signal: all must stop at the same step."""
        if self.size == 1:
            return loss, signal
        table = torch.zeros(2, self.size, dtype=torch.float64)
        table[0, self.rank], table[1, self.rank] = loss, signal
        distributed.all_reduce(table, group=self._control)
        return float(table[0].mean()), int(table[1].max())


@contextmanager
def assembled(wanted: Device, place: Place, follow: Callable[[Team], object]) -> Iterator[Team]:
    """Start this node's other processes on the picklable `follow`, and meet all the rest."""
    team, before = Team(wanted, place), dict(os.environ)
    alone = place.spawns and wanted.nodes == 1
    address = _LOOPBACK if alone else os.environ["MASTER_ADDR"]
    children: list[Child] = []
    try:
        store = _store(address, 0 if alone else int(os.environ["MASTER_PORT"]), team)
        os.environ.update(
            MASTER_ADDR=address,
            MASTER_PORT=str(store.port),
            WORLD_SIZE=str(team.size),
            NODE_RANK=str(place.node),
            LOCAL_RANK=str(place.local),
        )
        if address == _LOOPBACK:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        for local in range(1, wanted.count if place.spawns else 0):
            children.append(Child(_serve, LOCAL_RANK=str(local)))
        for local, child in enumerate(children, 1):
            child.send((wanted, Place(place.node, local, False), follow))
        for child in children:
            child.receive()  # the meeting would wait many minutes for one that failed to start
        team.meet(store)
        yield team
    except RuntimeError as error:
        if not _LOST.search(str(error)):
            raise
        raise UserError(_why_parted(team, children)) from error
    finally:
        # A process that waits in another exchange would only report the broken connection.
        for child in children:
            child.close(10 if team.in_step and distributed.is_initialized() else 0)
        if distributed.is_initialized():
            distributed.destroy_process_group()
        os.environ.clear()
        os.environ.update(before)


def _store(address: str, port: int, team: Team) -> distributed.TCPStore:
    # torchrun's agent serves the store itself.
    serves = team.rank == 0 and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    try:
        listening = None
        if serves and address == _LOOPBACK:  # torch would listen on every interface
            server = socket.create_server((address, port))
            port, listening = server.getsockname()[1], server.detach()
        return distributed.TCPStore(
            address,
            port,
            is_master=serves,
            timeout=_MEETING_TIME,
            wait_for_workers=False,
            master_listen_fd=listening,
        )
    except (OSError, distributed.DistError) as error:
        raise UserError(
            f"The processes cannot meet at {address}:{port}: {str(error).splitlines()[0]}. Check "
            "MASTER_ADDR, that MASTER_PORT is free, and that node 0 runs."
        ) from None


def _why_parted(team: Team, children: list[Child]) -> str:
    for child in children:
        if cause := child.unread():
            return str(cause)
    return (
        f"One of the run's {team.size} processes has ended or cannot be reached. Unless it gave "
        "an error, it was killed, perhaps for lack of memory. To resume, repeat the command with "
        "the run's folder as hydra.run.dir."
    )


def _serve(parent: Link) -> None:
    """The parent alone reports errors, so that one which all processes meet is printed once."""
    note_signals()
    wanted, place, follow = parent.receive()
    parent.send("started")
    with suppress(UserError), assembled(wanted, place, follow) as team:
        try:
            follow(team)
        except UserError as error:
            parent.send(str(error))  # before the parent can see the connection break
