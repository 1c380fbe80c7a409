"""The kinds of compiled function, and how they become one program.

numba copies every callee into its caller and optimises it again there, which for these nested
kernels takes several times as long as compiling each once and linking them at the end.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from llvmlite import ir
from numba import cfunc, extending, types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, register_jitable

Procedure = TypeVar("Procedure", bound=Callable[..., None])

# As `primitive`, for code that depends on a literal argument, such as a block's size.
intrinsic: Any = extending.intrinsic
# A short function, compiled into each of its callers.
inlined = register_jitable(error_model="numpy", no_cfunc_wrapper=True, forceinline=True)

COMPILED: dict[str, Any] = {}  # by symbol


@cache
def compile_once(function: Callable[..., None], arguments: tuple[Any, ...]) -> str:
    """Compiles the function for these types, and gives its symbol."""
    compiled = cfunc(types.void(*arguments), error_model="numpy", forceinline=False)(function)
    COMPILED[compiled.native_name] = compiled
    return compiled.native_name


def _define(function: Callable[..., Any], typer: Callable[..., Any], lower: Any) -> None:
    """numba takes a call's signature from `typer`, given its types, and its code from `lower`."""

    class _Typing(AbstractTemplate):
        key = function

        def generic(self, arguments: Any, keywords: Any) -> Any:
            return typer(*map(types.unliteral, arguments))

    infer_global(function, types.Function(_Typing))
    lower_builtin(function, types.VarArg(types.Any))(lower)


def primitive(typer: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """A function that writes LLVM's code with a builder. Kernels call it without that builder.

    `typer` gives its signature from the types of its arguments.
    """

    def define(emit: Callable[..., Any]) -> Any:
        _define(emit, typer, lambda context, builder, signature, values: emit(builder, *values))
        return emit

    return define


def kernel(function: Procedure) -> Procedure:
    """A function that returns nothing, compiled by itself and called by its symbol."""

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        returned = context.get_value_type(types.void)
        kind = ir.FunctionType(returned, [value.type for value in values])
        symbol = compile_once(function, signature.args)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, symbol), values)

    _define(function, types.void, call)
    return function
