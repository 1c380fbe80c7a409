"""The arrays in an npy or npz file. They are mapped where the file allows, and never unpickled."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZIP_STORED, BadZipFile, ZipFile

import numpy as np
from numpy.lib import format as npy

from tfbptt.core.errors import UserError
from tfbptt.data.sequences import MOST_LOADED
from tfbptt.data.source import readable_file

MOST_UNPACKED_BYTES = 2**30
_ZIP_HEADER = struct.Struct("<26xHH")  # before each member; it ends with two fields' lengths


class _Header(NamedTuple):
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype[Any]
    offset: int | None  # where the values begin in the file; None if they are compressed


class ArrayFile:
    """An npz file with x and y, or an npy file, which holds y. Until `read`, it has the headers."""

    def __init__(self, path: Any) -> None:
        self.path = readable_file(str(path))
        self.headers: dict[str, _Header] = {}  # of x and y
        self.others: list[str] = []  # the names of the other arrays
        with self._reading(), self.path.open("rb") as raw:
            self.is_npy = raw.peek().startswith(npy.MAGIC_PREFIX)
            if self.is_npy:
                self.headers["y"] = _header(raw, 0)
                return
            archive = ZipFile(raw)
            for entry in archive.infolist():
                if (name := entry.filename.removesuffix(".npy")) not in ("x", "y"):
                    self.others.append(name)
                    continue
                raw.seek(entry.header_offset)
                start = sum(_ZIP_HEADER.unpack(raw.read(_ZIP_HEADER.size))) + raw.tell()
                is_plain = entry.compress_type == ZIP_STORED
                self.headers[name] = _header(archive.open(entry), start if is_plain else None)

    def read(self) -> tuple[np.ndarray | None, np.ndarray]:
        """x, if the file has it, and y."""
        if "y" not in self.headers:
            names = ", ".join([*self.headers, *self.others][:8]) or "nothing"
            raise UserError(
                f"{self.path} has no array y, but {names}. Save it with np.savez(FILE, y=targets) "
                "or np.savez(FILE, x=inputs, y=targets), or read columns by name with data=table."
            )
        return self._array("x") if "x" in self.headers else None, self._array("y")

    def _array(self, name: str) -> np.ndarray:
        shape, is_fortran, dtype, offset = self.headers[name]
        if dtype.hasobject:
            raise UserError(
                f"{name} in {self.path} holds Python objects, which are unsafe to load. Save an "
                "array of numbers, and pad sequences of unequal length with NaN at their ends."
            )
        if not (size := math.prod(shape) * dtype.itemsize):  # which cannot be mapped
            return np.empty(shape, dtype)
        if offset is None and size > MOST_UNPACKED_BYTES:
            raise UserError(
                f"{name} in {self.path} unpacks to {size:,} bytes; the limit is "
                f"{MOST_UNPACKED_BYTES:,}. Save it with np.savez or np.save, which do not compress."
            )
        with self._reading():
            if offset is not None:
                return np.memmap(self.path, dtype, "r", offset, shape, "F" if is_fortran else "C")
            with np.load(self.path, allow_pickle=False) as archive:
                return np.asarray(archive[name])

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, EOFError, BadZipFile, zlib.error, struct.error) as error:
            raise UserError(
                f"Cannot read {self.path} as arrays: {str(error).rstrip('.')}. Save it with "
                "np.savez(FILE, y=y) or np.save, or read a table with data=table."
            ) from None


def _header(stream: IO[bytes], start: int | None) -> _Header:
    """`start` is where the stream begins in its file."""
    is_first_version = npy.read_magic(stream) == (1, 0)
    header = (npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0)(stream)
    return _Header(*header, None if start is None else start + stream.tell())


def holds_targets(path: Any) -> bool:
    """Whether it is an npz file with an array y, or an npy file of sequences."""
    if Path(str(path)).suffix.lower() not in (".npy", ".npz"):
        return False
    file = ArrayFile(path)
    return len(file.headers["y"].shape) > 2 if file.is_npy else "y" in file.headers


def holds_columns(path: Any) -> bool:
    """Whether x and y are columns that fit in memory."""
    return all(are_small_columns(each.shape) for each in ArrayFile(path).headers.values())


def are_small_columns(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 3 and math.prod(shape) <= MOST_LOADED
