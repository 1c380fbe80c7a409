"""Locks that keep two jobs from writing one folder."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from tfbptt.core.errors import UserError


@contextmanager
def locked(file: Path, patience_s: float = 0) -> Iterator[None]:
    """Holds the lock file. If the file system has `flock`, a killed job's lock is freed too."""
    lock, folder = filelock.FileLock(file, timeout=patience_s), file.parent
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise UserError(_why_held(file)) from None
    except (OSError, NotImplementedError) as error:
        cause = "its file system has no locks"
        if isinstance(error, OSError) and error.errno not in (errno.ENOLCK, errno.ENOTSUP):
            cause = str(error.strerror)
        raise UserError(f"Cannot write to {folder}: {cause}. Choose another folder.") from None
    try:
        yield
    finally:
        lock.release()


def _why_held(file: Path) -> str:
    """Without `flock`, filelock writes its holder into the file, which outlasts a killed job.

    It clears that mark itself only on the holder's own node, where it can see that the job is gone.
    """
    with suppress(OSError):
        if file.stat().st_size:
            return (
                f"Another job is writing {file.parent}, or was killed while it did: this file "
                f"system has no flock to tell which. If no job is running there, remove {file}."
            )
    return f"Another job is writing {file.parent}. Wait for it, or choose another folder."
