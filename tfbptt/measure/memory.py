"""The memory that a callable holds for its backward pass, and the most that a device held."""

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
    """From its making on: of a GPU's tensors, or on a CPU of the whole process."""

    def __init__(self, device: torch.device) -> None:
        self.device, self._before = device, process_bytes("VmHWM")
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def so_far(self) -> int | None:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        # A peak that has not risen is that of earlier work, such as another fit of a sweep.
        peak = process_bytes("VmHWM")
        return process_bytes("VmRSS") if peak == self._before else peak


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
