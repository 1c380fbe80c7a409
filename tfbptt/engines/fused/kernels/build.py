"""Compiles the kernels into one object file, which runs without numba or Python."""

from llvmlite import binding as llvm
from numba import types

from tfbptt.engines.fused.kernels.entry import run
from tfbptt.engines.fused.kernels.linking import COMPILED, compile_once
from tfbptt.engines.fused.kernels.structs import Struct
from tfbptt.engines.fused.layout import Call

_LIBC = ("memcpy", "memmove", "memset", "exp", "log")


def _module(symbol: str) -> llvm.ModuleRef:
    """A compiled function's LLVM code, in which only its own symbol is visible."""
    module = llvm.parse_assembly(COMPILED[symbol].inspect_llvm())
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    return module


def _needed(module: llvm.ModuleRef) -> list[str]:
    return [each.name for each in module.functions if each.is_declaration]


def _without_python(program: llvm.ModuleRef) -> None:
    """numba calls Python only to report a range whose step is zero, which no plan has."""
    stubs = [
        f"define void @{name}() cold {{ call void @llvm.trap() unreachable }}"
        for name in _needed(program)
        if name.startswith(("Py", "numba_"))
    ]
    program.link_in(llvm.parse_assembly("\n".join(["declare void @llvm.trap()", *stubs])))


def build(dtype: str, machine: llvm.TargetMachine) -> bytes:
    """Machine code with the C function `run`, which takes a Call's address."""
    entry = compile_once(run, (Struct(Call, getattr(types, dtype)),))
    program = _module(entry)
    while missing := [symbol for symbol in _needed(program) if symbol in COMPILED]:
        program.link_in(_module(missing[0]))
    _without_python(program)
    for function in program.functions:
        if function.name == entry:
            function.name = "run"
        elif not function.is_declaration:
            function.linkage = "internal"
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False  # each function has had its turn
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(program, passes)
    if foreign := [name for name in _needed(program) if not name.startswith(("llvm.", *_LIBC))]:
        raise RuntimeError(f"The kernels must stand alone, but they call {', '.join(foreign)}.")
    return machine.emit_object(program)
