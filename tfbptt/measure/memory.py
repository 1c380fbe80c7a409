"""The memory that a callable holds for its backward pass, and the most that a device held."""

import gc
from collections import Counter
from collections.abc import Callable, Iterable

import torch
from torch import Tensor


def reset_peak(device: torch.device) -> None:
    if device.type == "cuda":
        gc.collect()  # an earlier run's tensors may wait in a cycle of references
        torch.cuda.reset_peak_memory_stats(device)


def peak_bytes(device: torch.device) -> int | None:
    """The most that a GPU's tensors have taken since `reset_peak`.

    None on a CPU, where the process also holds the libraries and what earlier runs have left.
    """
    return torch.cuda.max_memory_allocated(device) if device.type == "cuda" else None


def saved_bytes(run: Callable[[], object], without: Iterable[Tensor] = ()) -> int:
    """The peak of distinct storage saved for backward during one forward and backward call.

    The storage of `without`, the batch and the parameters, is left out.
    """
    ignored = {each.untyped_storage().data_ptr() for each in without}
    holders: Counter[int] = Counter()
    held = peak = 0

    class Saved:
        """Lives exactly as long as autograd keeps the tensor."""

        def __init__(self, tensor: Tensor) -> None:
            nonlocal held, peak
            self.tensor = tensor.detach()
            storage = tensor.untyped_storage()
            self.address = storage.data_ptr()
            self.size = 0 if self.address in ignored else storage.nbytes()
            if not holders[self.address]:
                held += self.size
                peak = max(peak, held)
            holders[self.address] += 1

        def __del__(self) -> None:
            nonlocal held
            holders[self.address] -= 1
            if not holders[self.address]:
                held -= self.size

    with torch.autograd.graph.saved_tensors_hooks(Saved, lambda saved: saved.tensor):
        run()
    return peak
