"""The hardware and software that a run's numbers belong to."""

import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfbptt.core.errors import UserError
from tfbptt.core.schemas import Hardware, Software

if TYPE_CHECKING:  # launchers ask for the cores, and must start without torch
    import torch

# Set to 1 where other jobs run beside this one. The launchers set it for their jobs.
SHARED = "TFBPTT_SHARED_MACHINE"
CARDS = "CUDA_VISIBLE_DEVICES"
VERSION = "0.1.0"  # here, since a checkout that is not installed has no metadata
_PACKAGES = ("torch", "pytorch-lightning", "numpy", "numba")


def pick_device(
    name: str, count: int = 1, precision: str = "float32", index: int = 0
) -> "torch.device":
    """For auto, cpu or gpu. A GPU that is missing or does not work is an error, never a CPU run.

    `index` is the card that this process will use, of the `count` that the run needs.
    """
    import torch

    if name != "cpu" and torch.cuda.is_available():
        if (visible := torch.cuda.device_count()) < count:
            raise UserError(
                f"device.count={count}, but {visible} GPUs are visible. Lower it. Under srun, use "
                "--gpus-per-node, since --gpus-per-task hides the other tasks' GPUs."
            )
        _try_kernel(index)
        if precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
            raise UserError(
                f"{torch.cuda.get_device_name()} has no bfloat16. Use device.precision=float32."
            )
        tf32_only_if_asked()
        return torch.device("cuda")
    if name == "gpu":
        cause = "this torch has no CUDA support"
        if cuda := torch.version.cuda:
            cause = f"no GPU is visible, or its driver is too old for this torch's CUDA {cuda}"
        raise UserError(
            f"device=gpu, but {cause}. Use device=cpu, or run on a machine with a GPU and a CUDA "
            "build of torch that its driver supports."
        )
    return torch.device("cpu")


def _try_kernel(index: int) -> None:
    """torch calls a card available even if its build holds no code that the card can run."""
    import torch

    try:
        torch.ones(1, device=f"cuda:{index}").tanh().item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            cause = str(error).partition("\n")[0]
            raise UserError(
                f"GPU {index} cannot run a kernel: {cause}. Check it with nvidia-smi, choose "
                f"another with {CARDS}, or use device=cpu."
            ) from None
        major, minor = torch.cuda.get_device_capability(index)
        # CUDA 13 has dropped the cards before 7.5, and CUDA 12.6 has none after 9.0.
        build = "cu126" if (major, minor) < (7, 5) else "cu130"
        raise UserError(
            f"This torch, built for CUDA {torch.version.cuda}, has no kernels for the "
            f"{torch.cuda.get_device_name(index)} (compute capability {major}.{minor}). Use "
            f"device=cpu, or `pip install torch=={version('torch').partition('+')[0]}+{build} "
            f"--index-url https://download.pytorch.org/whl/{build}`."
        ) from None


def visible_cards(name: str) -> list[str]:
    """The GPUs that `device=NAME` may use, each as CUDA_VISIBLE_DEVICES would name it."""
    # The second test spares a launcher the import.
    if name == "cpu" or ("torch" not in sys.modules and version("torch").endswith("+cpu")):
        return []
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    named = os.environ[CARDS].split(",") if CARDS in os.environ else range(count)
    return [str(each).strip() for each in named[:count]]


def least_card_bytes() -> int:
    """The memory of the smallest visible GPU. Asking takes none of it."""
    import torch

    cards = range(torch.cuda.device_count())
    return min(torch.cuda.get_device_properties(each).total_memory for each in cards)


@contextmanager
def true_float32() -> Iterator[None]:
    """Within it, no product is rounded to TF32, as cuDNN's are by default. Also a decorator."""
    import torch

    backends = torch.backends
    with ExitStack() as restore:
        # torch has old switches and, from 2.9 on, new ones. Setting an old one sets both kinds,
        # and reading one fails once a user has set a new one.
        for path in ("cudnn.rnn", "cudnn.conv", "cuda.matmul", "mkldnn.matmul"):
            with suppress(AttributeError):
                part = attrgetter(path)(backends)
                restore.callback(setattr, part, "fp32_precision", part.fp32_precision)
        with suppress(RuntimeError):
            restore.callback(setattr, backends.cudnn, "allow_tf32", backends.cudnn.allow_tf32)
        with suppress(RuntimeError):
            matmul = torch.get_float32_matmul_precision()
            restore.callback(torch.set_float32_matmul_precision, matmul)
        backends.cudnn.allow_tf32 = False
        torch.set_float32_matmul_precision("highest")
        yield


def tf32_only_if_asked() -> None:
    """From now on, cuDNN rounds to TF32 only if torch's own matrix products do.

    By default cuDNN alone does so, and the models would train in different precisions.
    """
    import torch

    torch.backends.cudnn.allow_tf32 = "cuBLAS" in _in_tf32()


def _in_tf32() -> list[str]:
    """The libraries that may round their products on a GPU."""
    import torch

    backends: Any = torch.backends
    cudnn, matmul = backends.cudnn, backends.cuda.matmul
    if hasattr(matmul, "fp32_precision"):  # the new switches
        allowed = [each.fp32_precision == "tf32" for each in (cudnn.rnn, matmul)]
    else:
        allowed = [cudnn.allow_tf32, matmul.allow_tf32]
    return list(compress(("cuDNN", "cuBLAS"), allowed))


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


def hardware(
    device: "torch.device", precision: str = "float32", processes: int = 1, nodes: int = 1
) -> Hardware:
    """Timings are pooled only where all of this is equal."""
    import torch

    gpu = device.type == "cuda"
    if gpu and precision == "float32" and (rounding := _in_tf32()):
        precision = f"float32, TF32 in {' and '.join(rounding)}"
    return {
        "device": "gpu" if gpu else "cpu",
        "device_name": torch.cuda.get_device_name(device) if gpu else _processor(),
        "cores": cores(),
        "threads": torch.get_num_threads(),
        "precision": precision,
        "processes": processes,
        "nodes": nodes,
        "shared": os.environ.get(SHARED) == "1",
    }


@cache
def software() -> Software:
    """Versions, and the commit where tfbptt runs from a checkout."""
    root, commit = Path(__file__).parents[2], None
    if (root / ".git").exists():
        with suppress(OSError):  # git is not installed
            command = ["git", "-C", str(root), "describe", "--always", "--dirty", "--abbrev=12"]
            commit = subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
    versions = {"python": platform.python_version(), "tfbptt": VERSION}
    versions |= {each: version(each) for each in _PACKAGES}
    return {"versions": versions, "commit": commit}
