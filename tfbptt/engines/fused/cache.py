"""The kernels' machine code: compiled once for a processor and a precision, then kept on disk.

numba's own cache writes beside the source, watches one file per function, and needs numba loaded.
"""

import ctypes
import hashlib
import os
import sys
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from filelock import FileLock
from llvmlite import binding as llvm
from platformdirs import user_cache_path

from tfbptt.core.errors import UserError
from tfbptt.core.records import write_atomically
from tfbptt.engines.fused.layout import VECTOR_BYTES

_PATIENCE_S = 120  # for another job's compilation; after that, compile here too
_DIGEST_BYTES = 32


def folder() -> Path:
    return Path(os.environ.get("TFBPTT_CACHE") or user_cache_path("tfbptt")) / "kernels"


def _processor() -> tuple[str, str, str]:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot ask on every system; the processor's name implies them
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


def _machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, cpu, features = _processor()
    return llvm.Target.from_triple(triple).create_target_machine(cpu, features, opt=3, jit=True)


def file_name(dtype: str) -> str:
    """Changes with the processor, LLVM and the kernels' source, so that nothing stale is read."""
    here = Path(__file__).parent
    digest = hashlib.sha256(repr((_processor(), VECTOR_BYTES, llvmlite.__version__)).encode())
    for source in (here / "cache.py", here / "layout.py", *sorted(here.glob("kernels/*.py"))):
        digest.update(source.read_bytes())
    return f"{dtype}-{digest.hexdigest()[:24]}.bin"


def _read(path: Path) -> bytes | None:
    """The code in a file, unless the file is absent or damaged."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return code if hashlib.sha256(code).digest() == digest else None


def _compile(dtype: str) -> bytes:
    from tfbptt.engines.fused.kernels.build import build

    return build(dtype, _machine())


def machine_code(dtype: str) -> bytes:
    """From the cache; else compiled by one job, while any others that need it wait."""
    path = folder() / file_name(dtype)
    if code := _read(path):
        return code
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):  # no folder, no locks there, or no patience
            path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(path.with_suffix(".lock"), timeout=_PATIENCE_S))
        if code := _read(path):
            return code
        print(f"Compiling the {dtype} kernels, once; this takes seconds.", file=sys.stderr)
        code = _compile(dtype)
        try:
            write_atomically(path, hashlib.sha256(code).digest() + code)
        except UserError as error:
            print(
                f"{error} Until then, every run compiles the kernels. Set TFBPTT_CACHE to choose "
                "their folder.",
                file=sys.stderr,
            )
        return code


@cache
def load(dtype: str) -> Any:
    """The kernels' C function, for "float32" or "float64"."""
    code = machine_code(dtype)
    owner = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
    owner.add_object_file(llvm.ObjectFileRef.from_data(code))
    owner.finalize_object()
    run: Any = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(owner.get_function_address("run"))
    run.owner = owner  # keeps the memory that the code is in
    return run
