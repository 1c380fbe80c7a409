"""Work and span, read off the tensor operations that a callable really runs."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten
_PRODUCTS = {aten.mm, aten.bmm, aten.mv, aten.dot, aten.addmm, aten.baddbmm, aten.addmv}
_REDUCTIONS = {
    aten.sum,
    aten.mean,
    aten.amax,
    aten.cumsum,
    aten.mse_loss,
    aten.mse_loss_backward,
    aten._softmax,
    aten._log_softmax,
    aten._softmax_backward_data,
    aten._log_softmax_backward_data,
    aten.binary_cross_entropy_with_logits,
}


class Parallelism(NamedTuple):
    work: int  # floating-point operations: 2mnk for a product, else one for each element
    span: int  # the longest chain of operations of which each needs the one before


def _tensors(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple):
        for each in values:
            yield from _tensors(each)


def _operations(operator: Any, read: list[Tensor], written: list[Tensor]) -> int:
    if operator.overloadpacket in _PRODUCTS:
        return 2 * written[0].numel() * read[-2].shape[-1]
    if operator.overloadpacket in _REDUCTIONS:
        return read[0].numel()
    if torch.Tag.pointwise in operator.tags and operator.overloadpacket is not aten.clone:
        return written[0].numel() if written[0].is_floating_point() else 0
    return 0


class _Tracker(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.work = self.span = 0
        # A weak reference keeps a storage's identity from being reused, but not its memory.
        self._depth: dict[StorageWeakRef, int] = {}

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = operator(*args, **(kwargs or {}))
        written = list(_tensors(result))
        if operator.is_view or not written:
            return result
        read = list(_tensors((args, list((kwargs or {}).values()))))
        sources = [StorageWeakRef(each.untyped_storage()) for each in read]
        depth = 1 + max((self._depth.get(each, 0) for each in sources), default=0)
        for each in written:
            storage = StorageWeakRef(each.untyped_storage())
            # A result in an operand's storage, with nothing changed, is a view by another name.
            if operator._schema.is_mutable or storage not in sources:
                self._depth[storage] = depth
                self.span = max(self.span, depth)
        self.work += _operations(operator, read, written)
        return result


def work_and_span(run: Callable[[], object]) -> Parallelism:
    """Of one call. A fused operator counts as a single link, so pass the unfused equivalent."""
    with _Tracker() as tracker:
        run()
    return Parallelism(tracker.work, tracker.span)
