"""Another Python process that runs one function, and the link to it.

It is a plain subprocess, since a launcher's workers may not start multiprocessing's children. The
link is its standard input and output, the only pipes that every system can hand on.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import IO, Any

from tfbptt.core.errors import UserError
from tfbptt.execution.signals import end_with


class Gone(UserError):
    """The process at the link's other end has ended."""

    def __init__(self) -> None:
        super().__init__(
            "A process that tfbptt started has ended early. Unless it printed an error above, it "
            "was killed, perhaps for lack of memory."
        )


class Link:
    """Carries plain pickles: multiprocessing's own would move tensors into shared memory."""

    def __init__(self, incoming: IO[bytes], outgoing: IO[bytes]) -> None:
        self._incoming, self._outgoing = incoming, outgoing

    def send(self, message: Any) -> None:
        content = pickle.dumps(message)
        try:
            self._outgoing.write(content)
            self._outgoing.flush()
        except OSError:
            raise Gone from None

    def receive(self) -> Any:
        try:
            return pickle.load(self._incoming)
        except (EOFError, pickle.UnpicklingError):  # no message, or a part of one
            raise Gone from None


class Child(Link):
    """Calls `serve`, a module's function, with the link's other end. It ends with its parent."""

    def __init__(self, serve: Callable[[Link], None], **environment: str) -> None:
        arguments = serve.__module__, serve.__name__, os.getpid()
        self._process = process = subprocess.Popen(
            # It imports what this process does, and not what lies in the working folder.
            [sys.executable, "-P", "-c", f"from {__name__} import _main; _main{arguments}"],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)} | environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # Ctrl-C reaches the parent alone. Windows reads the second of these.
            process_group=0,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert process.stdout and process.stdin
        super().__init__(process.stdout, process.stdin)

    @property
    def pid(self) -> int:
        return self._process.pid

    def final_message(self) -> Any:
        """Ends the process, and gives the message that it sent as it ended, or else None."""
        self._end(5)
        with suppress(Gone):
            return self.receive()
        return None

    def close(self, patience_s: float = 0) -> None:
        """Kills the process, unless it ends by itself in that time."""
        self._end(patience_s)
        self._incoming.close()
        with suppress(OSError):  # it would flush a message that could not be sent
            self._outgoing.close()

    def _end(self, patience_s: float) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience_s)
        self._process.kill()
        self._process.wait()


def _main(module: str, function: str, parent: int) -> None:
    link = Link(os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"))
    # Before any import, so that nothing prints into the link or reads from it.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    end_with(parent)
    with suppress(Gone):
        getattr(import_module(module), function)(link)
