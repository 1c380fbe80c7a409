"""Work and span, read off the tensor operations that a callable really runs."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only
from torch.utils.flop_counter import flop_registry

aten = torch.ops.aten


def _operators(names: str) -> set[Any]:
    return {getattr(aten, each) for each in names.split()}


_PRODUCTS = _operators("mm bmm mv dot addmm baddbmm addmv")
_CONVOLUTIONS = _operators("convolution convolution_backward")
_TRANSFORMS = _operators("_fft_r2c _fft_c2r _fft_c2c")
# One operation for each element that they read.
_REDUCTIONS = _operators(
    "sum mean prod amax amin aminmax max min argmax argmin var var_mean std linalg_vector_norm "
    "cumsum cumprod logcumsumexp mse_loss mse_loss_backward binary_cross_entropy_with_logits "
    "_softmax _log_softmax _softmax_backward_data _log_softmax_backward_data "
    "avg_pool2d avg_pool3d _adaptive_avg_pool2d max_pool2d_with_indices max_pool3d_with_indices "
    "avg_pool2d_backward avg_pool3d_backward _adaptive_avg_pool2d_backward "
    "max_pool2d_with_indices_backward max_pool3d_with_indices_backward "
    "_weight_norm_interface _weight_norm_interface_backward "
    "upsample_nearest1d_backward upsample_nearest2d_backward upsample_nearest3d_backward "
    "upsample_linear1d_backward upsample_bilinear2d_backward upsample_trilinear3d_backward"
)
# They make, copy or pick values, and compute none.
_MOVES = _operators(
    "cat stack clone copy copy_ _to_copy fill fill_ zero_ flip roll repeat tril triu tril_ triu_ "
    "index index_put index_put_ _index_put_impl_ index_select index_add gather scatter scatter_ "
    "scatter_add scatter_add_ masked_fill masked_fill_ nonzero constant_pad_nd embedding "
    "embedding_dense_backward slice_backward select_backward unfold_backward diagonal_backward "
    "as_strided_scatter _unsafe_view unsafe_split_with_sizes bernoulli_ normal_ "
    "uniform_ count_nonzero all any _local_scalar_dense lift_fresh_copy"
)


class Uncounted(Exception):
    """An operator has neither a formula for its work, nor a decomposition into ones that have."""


class Parallelism(NamedTuple):
    work: int  # floating-point operations: 2mnk for a product, else one for each element
    span: int  # the longest chain of operations of which each needs the one before


def _tensors(values: Any) -> Iterator[Tensor]:
    if isinstance(values, Tensor):
        yield values
    elif isinstance(values, list | tuple):
        for each in values:
            yield from _tensors(each)


def _operations(operator: Any, args: Any, result: Any, read: list[Tensor]) -> int | None:
    """None if the operator is not known."""
    packet, name, written = operator.overloadpacket, operator.__name__, next(_tensors(result))
    if packet in _PRODUCTS:
        return 2 * written.numel() * read[-2].shape[-1]
    if packet in _CONVOLUTIONS:
        return int(flop_registry[packet](*args, out_val=result))
    if packet in _TRANSFORMS:  # 5 N log N, the convention, and half of that for real values
        larger = max(read[0], written, key=Tensor.numel)
        size = math.prod(larger.shape[each] for each in args[1])
        return round((5 if larger.is_complex() else 2.5) * larger.numel() * math.log2(size))
    if packet in _REDUCTIONS:
        return read[0].numel()
    if (torch.Tag.pointwise in operator.tags and packet is not aten.clone) or (
        operator.namespace == "prims"  # what decompositions end in; none is a product
    ):
        return written.numel() if written.is_floating_point() or written.is_complex() else 0
    makes = not read or name.startswith("new_") or "_like." in name
    return 0 if makes or packet in _MOVES or torch.Tag.inplace_view in operator.tags else None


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
        if operator.overloadpacket is aten.unsafe_split:
            # torch's RNNs change each gate in place. In one storage, each would seem to wait.
            whole = self._depth.get(StorageWeakRef(args[0].untyped_storage()), 0)
            result = [each.clone() for each in result]
            self._depth |= {StorageWeakRef(each.untyped_storage()): whole for each in result}
            return result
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
        if (work := _operations(operator, args, result, read)) is None:
            work = _decomposed(operator, args, kwargs or {})
        self.work += work
        return result


def _decomposed(operator: Any, args: Any, kwargs: Any) -> int:
    """The work of torch's own plain equivalent, run on copies."""
    composite = operator.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)
    plain = operator.decompose if composite else decomposition_table.get(operator)
    if plain is None:
        raise Uncounted(f"the operator {operator} cannot be counted")
    copies = tree_map_only(Tensor, Tensor.clone, args)
    return work_and_span(lambda: plain(*copies, **kwargs)).work


def work_and_span(run: Callable[[], object]) -> Parallelism:
    """Of one call. A fused operator counts as a single link, so pass the unfused equivalent."""
    with _Tracker() as tracker:
        run()
    return Parallelism(tracker.work, tracker.span)
