"""The hardware and software that a run's numbers belong to."""

import os
import platform
import subprocess
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from tfbptt.errors import UserError
from tfbptt.records import Record

_PACKAGES = ("tfbptt", "torch", "pytorch-lightning", "numpy", "numba")


def pick_device(name: str) -> torch.device:
    """For auto, cpu or gpu. Asking for a GPU that is not there is an error, never a CPU run."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda")
    if name == "gpu":
        cause = "no CUDA GPU is visible" if torch.version.cuda else "this torch has no CUDA support"
        raise UserError(
            f"device=gpu, but {cause}. Use device=cpu, or run on a machine with a GPU and a CUDA "
            "build of torch."
        )
    return torch.device("cpu")


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else ():
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def hardware(device: torch.device, precision: str = "float32") -> Record:
    """Timings are pooled only where all of this is equal."""
    gpu = device.type == "cuda"
    if gpu and precision == "float32" and torch.backends.cudnn.allow_tf32:
        precision = "float32, TF32 in cuDNN"
    return {
        "device": "gpu" if gpu else "cpu",
        "device_name": torch.cuda.get_device_name(device) if gpu else _processor(),
        "cores": cores(),
        "threads": torch.get_num_threads(),
        "precision": precision,
    }


@cache
def software() -> Record:
    """Versions, and the commit where tfbptt runs from a checkout."""
    root, commit = Path(__file__).parents[1], None
    if (root / ".git").exists():
        try:
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12"]
            commit = subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
        except OSError:
            commit = None
    versions = {"python": platform.python_version()} | {each: version(each) for each in _PACKAGES}
    return {"versions": versions, "commit": commit}
