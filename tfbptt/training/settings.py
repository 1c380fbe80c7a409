"""All that decides a fit besides its data, as plain values. It needs no torch."""

from dataclasses import asdict, dataclass, field, fields
from functools import cache
from pathlib import Path
from typing import Any

from tfbptt.core.classes import path_of
from tfbptt.core.errors import check_choice, check_range
from tfbptt.core.records import Record, digest, plain, sha256
from tfbptt.data.source import Source

_LARGE_FILE = 2**24


@dataclass
class Device:
    name: str = "auto"
    count: int = 1  # processes on each node, one to a GPU. DDP shares each batch out among them
    nodes: int = 1
    precision: str = "float32"  # of training; bfloat16 is mixed, and scoring stays in float32

    def __post_init__(self) -> None:
        check_choice("device", self.name, ("auto", "cpu", "gpu"))
        check_range("device.count", self.count, 1, 64)
        check_range("device.nodes", self.nodes, 1, 1024)
        check_choice("device.precision", self.precision, ("float32", "bfloat16"))

    @property
    def processes(self) -> int:
        return self.count * self.nodes

    @property
    def mixed(self) -> bool:
        return self.precision != "float32"


@dataclass
class Settings:
    """The config keys of `tfbptt train`, less `data`. `model` holds a name and its options."""

    model: dict[str, Any] = field(default_factory=lambda: {"name": "hybrid"})
    forcing: dict[str, Any] = field(default_factory=lambda: {"name": "always"})
    backprop: dict[str, Any] = field(default_factory=lambda: {"name": "full"})
    optimizer: dict[str, Any] = field(default_factory=lambda: {"_target_": "torch.optim.Adam"})
    device: Device = field(default_factory=Device)
    engine: str = "auto"
    seed: int = 0
    steps: int = 500
    lr: float = 0.01
    lr_schedule: str = "cosine"
    clip: float = 1.0
    validations: int = 10  # evenly spaced; the best of them is the model that is scored
    average: float = 0.0  # the share of `steps` that a running mean of the weights remembers
    refit_steps: int = 0  # after validation has chosen: batches from training and validation rows
    threads: int = 1

    def __post_init__(self) -> None:
        check_range("seed", self.seed, 0, 2**63)
        check_range("steps", self.steps, 1, 10**9)
        check_range("validations", self.validations, 1, 10_000)
        check_range("average", self.average, 0, 1)
        check_range("refit_steps", self.refit_steps, 0, 10**9)
        check_range("threads", self.threads, 1, 1024)

    @property
    def all_steps(self) -> int:
        return self.steps + self.refit_steps


def data_config(source: Source) -> Record:
    """A source's class and keys. A table that was passed from Python stands as its checksum."""

    def stored(value: Any) -> Any:
        if not hasattr(value, "columns"):
            return plain(value)
        from pandas.util import hash_pandas_object

        rows = hash_pandas_object(value).to_numpy()
        return f"DataFrame {digest([list(map(str, value.columns)), rows.tobytes().hex()])}"

    keys = {each.name: stored(getattr(source, each.name)) for each in fields(source)}
    return {"_target_": path_of(type(source)), **keys}


def _checksum(file: Path) -> str:
    """A large file is read once for a whole sweep, unless it changes."""
    facts = file.stat()
    if facts.st_size < _LARGE_FILE:
        return sha256(file)
    return _remembered_checksum(file.resolve(), facts.st_size, facts.st_ctime_ns)


@cache
def _remembered_checksum(file: Path, *_version: int) -> str:
    return sha256(file)


def _in_use(keys: Record) -> Record:
    """Less those that are off. A later version can then add one, and stored runs still resume."""
    return {key: value for key, value in keys.items() if value}


def describe(source: Source, settings: Settings) -> Record:
    """A fit's resolved config, its data's checksum, and the identity that follows from both."""
    data = data_config(source)
    files = [_checksum(each) for each in source.files()]
    # Where a file lies is no part of the data: its checksum is.
    content = {key: value for key, value in data.items() if not (files and key.endswith("path"))}
    checksum = digest([{key: value for key, value in content.items() if value is not None}, files])
    keys = _in_use(asdict(settings) | {"model": _in_use(settings.model)})
    return {
        "identity": digest([checksum, keys]),
        "config": plain({**asdict(settings), "data": data}),
        "data": {"name": type(source).__name__.lower(), "checksum": checksum, "files": files},
    }
