"""The processes of one DDP run: how they start and meet. Lightning does the training.

Lightning's own launcher runs the whole command again in each process, which would repeat a sweep
or a comparison there. A process that is started here trains one run and nothing else.
"""

import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any

import torch
from torch import distributed

from tfbptt.core.checkpoints import from_bytes, to_bytes
from tfbptt.core.errors import UserError
from tfbptt.execution.child import Child, Link
from tfbptt.execution.ranks import Rank
from tfbptt.execution.signals import Interrupted, note_signals

_MEETING_TIME = timedelta(minutes=10)
_LOOPBACK = "127.0.0.1"
# gloo raises a plain RuntimeError, so only its words tell that another process is gone.
_LOST = re.compile("(closed|reset) by peer|unexpectedly closed|Broken pipe|ncclRemoteError")


def broadcast(message: Any) -> Any:
    """Sends rank 0's message as bytes that load under weights_only. torch's own would unpickle."""
    content = torch.frombuffer(bytearray(to_bytes(message)), dtype=torch.uint8)
    length = torch.tensor(len(content))
    distributed.broadcast(length, 0)
    if distributed.get_rank():
        content = torch.empty(int(length), dtype=torch.uint8)
    distributed.broadcast(content, 0)
    return from_bytes(content.numpy().tobytes())


@contextmanager
def assembled(rank: Rank, work: Callable[[], object]) -> Iterator[None]:
    """Starts this node's other processes on the picklable `work`, and connects to all the rest."""
    wanted, before = rank.wanted, dict(os.environ)
    gpu = rank.take_device(torch.get_num_threads()).type == "cuda"
    address, port = rank.meeting or (_LOOPBACK, 0)
    children: list[Child] = []
    patience_s = 0  # after an error here, the others would only report the broken connection
    try:
        store = _store(address, port, rank.leads)
        os.environ.update(
            MASTER_ADDR=address,
            MASTER_PORT=str(store.port),
            WORLD_SIZE=str(wanted.processes),
            NODE_RANK=str(rank.node),
            LOCAL_RANK=str(rank.local),
        )
        # Where this is unset, Lightning overrides `threads` with cores ÷ processes.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        if address == _LOOPBACK:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
        for local in range(1, wanted.count if rank.spawns else 0):
            children.append(Child(_serve, LOCAL_RANK=str(local)))
        for child in children:
            child.send(work)
        for child in children:
            child.receive()  # the meeting would wait many minutes for one that failed to start
        distributed.init_process_group(
            "cpu:gloo,cuda:nccl" if gpu else "gloo",
            store=store,
            rank=rank.node * wanted.count + rank.local,
            world_size=wanted.processes,
        )
        yield
        patience_s = 10
    except RuntimeError as error:
        if not _LOST.search(str(error)):
            raise
        raise UserError(_why_disconnected(wanted.processes, children)) from error
    finally:
        for child in children:
            child.close(patience_s)
        if distributed.is_initialized():
            distributed.destroy_process_group()
        os.environ.clear()
        os.environ.update(before)


def _store(address: str, port: int, leads: bool) -> distributed.TCPStore:
    # torchrun's agent serves the store itself.
    serves = leads and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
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
            # The libuv store of an older torch takes no socket that is already open.
            use_libuv=listening is None or torch.__version__ >= "2.9",
        )
    except (OSError, distributed.DistError) as error:
        raise UserError(
            f"The processes cannot connect at {address}:{port}: {str(error).splitlines()[0]}. "
            "Check MASTER_ADDR, that MASTER_PORT is free, and that node 0 is running."
        ) from None


def _why_disconnected(size: int, children: list[Child]) -> str:
    for child in children:
        if cause := child.final_message():
            return str(cause)
    return (
        f"One of the run's {size} processes has ended or cannot be reached. Unless it gave "
        "an error, it was killed, perhaps for lack of memory. To resume, run it again in the "
        "same folder."
    )


def _serve(parent: Link) -> None:
    """Sends any error to the parent, so that an error in all processes is printed only once."""
    note_signals()
    work = parent.receive()
    parent.send("started")
    try:
        with suppress(Interrupted):
            work()
    except UserError as error:
        parent.send(str(error))
