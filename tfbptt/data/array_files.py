"""The arrays in an npy or npz file. They are mapped where the file allows, and never unpickled."""

import math
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from zipfile import ZIP_STORED, BadZipFile, ZipFile, is_zipfile

import numpy as np
from numpy.lib import format as npy

from tfbptt.core.errors import UserError
from tfbptt.data.sequences import MOST_LOADED
from tfbptt.data.source import readable_file

MOST_UNPACKED_BYTES = 2**30
_ZIP_HEADER = struct.Struct("<26xHH")  # before each member; it ends with two fields' lengths


def array_file(path: Any) -> Path:
    if not path:
        raise UserError("No arrays are given. Give data.path=FILE.npz, or Arrays(x, y).")
    return readable_file(str(path))


def holds_targets(path: Any) -> bool:
    """Whether it is an npz file with an array y, or an npy file of sequences."""
    if (file := Path(str(path)).expanduser()).suffix.lower() not in (".npy", ".npz"):
        return False
    if _is_npz(array_file(file)):
        return "y" in _names(file)
    with _opened(file, "y") as member:
        return member is not None and len(_header(member[0])[0]) > 2


def holds_columns(path: Any) -> bool:
    """Whether x and y are columns that fit in memory. Only their headers are read."""
    for name in "xy":
        with _opened(array_file(path), name) as member:
            if member and not are_small_columns(_header(member[0])[0]):
                return False
    return True


def are_small_columns(shape: tuple[int, ...]) -> bool:
    return len(shape) <= 3 and math.prod(shape) <= MOST_LOADED


def read_array(file: Path, name: str) -> np.ndarray | None:
    """The array x or y, or None where the file has no x."""
    with _opened(file, name) as member:
        if member is None:
            return None
        (stream, start), (shape, fortran, dtype) = member, _header(member[0])
        if dtype.hasobject:
            raise UserError(
                f"{name} in {file} holds Python objects, which are unsafe to load. Save an array "
                "of numbers, and pad sequences of unequal length with NaN at their ends."
            )
        size = math.prod(shape) * dtype.itemsize
        if start is not None and size:
            return np.memmap(
                file, dtype, "r", start + stream.tell(), shape, "F" if fortran else "C"
            )
        if size > MOST_UNPACKED_BYTES:
            raise UserError(
                f"{name} in {file} unpacks to {size:,} bytes; the limit is "
                f"{MOST_UNPACKED_BYTES:,}. Save it with np.savez or np.save, which do not compress."
            )
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _header(stream: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    first_version = npy.read_magic(stream) == (1, 0)
    return (npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0)(stream)


@contextmanager
def _opened(file: Path, name: str) -> Iterator[tuple[IO[bytes], int | None] | None]:
    """An array's stream and, unless it is compressed, where that begins in the file."""
    try:
        with file.open("rb") as raw:
            if raw.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:
                raw.seek(0)
                yield (raw, 0) if name == "y" else None
                return
            with ZipFile(raw) as archive:
                _check_names(file)
                if f"{name}.npy" not in archive.namelist():
                    yield None
                    return
                entry = archive.getinfo(f"{name}.npy")
                raw.seek(entry.header_offset)
                start = sum(_ZIP_HEADER.unpack(raw.read(_ZIP_HEADER.size))) + raw.tell()
                with archive.open(entry) as stream:
                    yield stream, start if entry.compress_type == ZIP_STORED else None
    except (OSError, ValueError, EOFError, BadZipFile, zlib.error, struct.error) as error:
        raise UserError(
            f"Cannot read {file} as arrays: {str(error).rstrip('.')}. Save it with "
            "np.savez(FILE, y=y) or np.save, or read a table with data=table."
        ) from None


def _names(file: Path) -> list[str]:
    with ZipFile(file) as archive:
        return [each.removesuffix(".npy") for each in archive.namelist()]


def _check_names(file: Path) -> None:
    if "y" not in (names := _names(file)):
        raise UserError(
            f"{file} has no array y, but {', '.join(names[:8]) or 'nothing'}. Save it with "
            "np.savez(FILE, y=targets) or np.savez(FILE, x=inputs, y=targets), or read columns by "
            "name with data=table."
        )


def other_arrays(file: Path) -> list[str]:
    """The names of the file's arrays other than x and y."""
    return [each for each in _names(file) if each not in ("x", "y")] if _is_npz(file) else []


def _is_npz(file: Path) -> bool:
    with file.open("rb") as raw:
        return raw.read(2) == b"PK" and is_zipfile(raw)
