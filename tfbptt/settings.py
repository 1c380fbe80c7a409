"""All that decides a fit besides its data, as plain values. It needs no torch."""

from dataclasses import asdict, dataclass, field, fields
from typing import Any

from tfbptt.data.source import Source
from tfbptt.errors import check_choice, check_range
from tfbptt.records import Record, digest, plain, sha256
from tfbptt.targets import path_of


@dataclass
class Device:
    name: str = "auto"

    def __post_init__(self) -> None:
        check_choice("device", self.name, ("auto", "cpu", "gpu"))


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
    threads: int = 1

    def __post_init__(self) -> None:
        check_range("seed", self.seed, 0, 2**63)
        check_range("steps", self.steps, 1, 10**9)
        check_range("validations", self.validations, 1, 10_000)
        check_range("threads", self.threads, 1, 1024)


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


def describe(source: Source, settings: Settings) -> Record:
    """A fit's resolved config, its data's checksum, and the identity that follows from both."""
    data = data_config(source)
    files = [sha256(each) for each in source.files()]
    # Where a file lies is no part of the data: its checksum is.
    content = {key: value for key, value in data.items() if not (files and key.endswith("path"))}
    checksum = digest([content, files])
    return {
        "identity": digest([checksum, asdict(settings)]),
        "config": plain({**asdict(settings), "data": data}),
        "data": {"name": type(source).__name__.lower(), "checksum": checksum, "files": files},
    }
