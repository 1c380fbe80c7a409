"""Clocks for work that a device may still be doing."""

import time
from typing import Any

import torch


def now(device: torch.device) -> float:
    """Seconds, once all work that is queued on the device has ended."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


class Stopwatch:
    """Times work without waiting for a GPU, by queueing two events. Read it after they have run."""

    _on_gpu = False
    _began: Any = 0.0
    _ended: Any = 0.0

    def _mark(self) -> Any:
        if not self._on_gpu:
            return time.perf_counter()
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def start(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self._began = self._ended = self._mark()

    def stop(self) -> None:
        self._ended = self._mark()

    @property
    def seconds(self) -> float:
        if self._on_gpu:
            return float(self._began.elapsed_time(self._ended)) / 1000
        return float(self._ended - self._began)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A copy is a new stopwatch, since a GPU's events cannot be copied with their module."""
        return Stopwatch, ()
