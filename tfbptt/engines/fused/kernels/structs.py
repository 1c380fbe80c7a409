"""Lets a kernel read the tuples of layout.py by name, from their flat arrays of words."""

import operator
from typing import Annotated, Any, get_args, get_origin

from numba import types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_builtin, models, register_model, type_callable

from tfbptt.engines.fused.kernels.linking import primitive
from tfbptt.engines.fused.kernels.simd import I64
from tfbptt.engines.fused.layout import Call, Pointer


class Struct(types.Type):
    """The address of a named tuple's first word. `dtype` is what its pointers point to."""

    def __init__(self, fields: Any, dtype: Any) -> None:
        self.fields = fields
        self.dtype = dtype
        super().__init__(f"{fields.__name__}({dtype})")


@register_model(Struct)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Struct) -> None:
        super().__init__(manager, kind, I64.as_pointer())


def _nested(hint: Any) -> Any:
    """The named tuple whose words lie in place for a field of this type; else None."""
    if get_origin(hint) is tuple:
        return get_args(hint)[0]
    return hint if isinstance(hint, type) and issubclass(hint, tuple) else None


def _offset(fields: Any, name: str | None = None) -> int:
    """The words before a field; with no field, all of them."""
    words = 0
    for each, hint in fields.__annotations__.items():
        if each == name:
            break
        words += _offset(_nested(hint)) if _nested(hint) else 1
    return words


def _field_type(struct: Struct, name: str) -> Any:
    hint = struct.fields.__annotations__[name]
    if hint == Pointer:
        return types.CPointer(struct.dtype)
    fields = get_args(hint)[1] if get_origin(hint) is Annotated else _nested(hint)
    return Struct(fields, struct.dtype) if fields else types.int64


@infer_getattr
class _Fields(AttributeTemplate):
    key = Struct

    def generic_resolve(self, struct: Struct, name: str) -> Any:  # type: ignore[override]
        return _field_type(struct, name)


@lower_getattr_generic(Struct)
def _lower_field(context: Any, builder: Any, struct: Struct, address: Any, name: str) -> Any:
    address = builder.gep(address, [I64(_offset(struct.fields, name))])
    if _nested(struct.fields.__annotations__[name]):
        return address
    word = builder.load(address)
    # Else LLVM would have to read the field again after every store.
    word.set_metadata("invariant.load", builder.module.add_metadata([]))
    kind = _field_type(struct, name)
    return word if kind == types.int64 else builder.inttoptr(word, context.get_value_type(kind))


@type_callable(operator.getitem)
def _type_item(context: Any) -> Any:
    return lambda struct, index: struct if isinstance(struct, Struct) else None


@lower_builtin(operator.getitem, Struct, types.Integer)
def _lower_item(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    size = I64(_offset(signature.args[0].fields))
    return builder.gep(args[0], [builder.mul(args[1], size)])


def _counter(name: str) -> Any:
    @primitive(types.int64)
    def count(builder: Any, call: Any) -> Any:
        address = builder.gep(call, [I64(_offset(Call, name))])
        return builder.atomic_rmw("add", address, I64(1), "acq_rel")

    return count


# Each raises its count of shards, atomically, and gives the count before.
claim = _counter("claimed")
finish = _counter("finished")
