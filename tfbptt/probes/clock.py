"""A clock that waits for the device."""

import time

import torch


def now(device: torch.device) -> float:
    """Seconds, once all work that is queued on the device has ended."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()
