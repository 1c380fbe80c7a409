"""The memory that a callable holds for its backward pass, and the most that a device held."""

import gc
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

import torch
from torch import Tensor

_STATUS = Path("/proc/self/status")


def process_bytes(which: str) -> int | None:
    """VmRSS is what the process holds, and VmHWM the most that it has. Linux alone tells."""
    found = re.findall(rf"{which}:\s*(\d+)", _STATUS.read_text()) if _STATUS.exists() else ()
    return 1024 * int(found[0]) if found else None


class PeakMemory:
    """The most that a GPU's tensors took, from this object's making on.

    A CPU has none: its process also holds the libraries, and what earlier fits have left.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        if device.type == "cuda":
            gc.collect()  # an earlier fit's tensors may wait in a cycle of references
            torch.cuda.reset_peak_memory_stats(device)

    def so_far(self) -> int | None:
        return torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else None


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
