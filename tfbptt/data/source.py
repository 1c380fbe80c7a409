"""A source is a data set's settings and the way to build it. It needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from tfbptt.core.errors import UserError
from tfbptt.core.fields import Options, option
from tfbptt.core.records import sha256
from tfbptt.data.dataset import Dataset, Series, Split

MAX_LENGTH = 1_000_000
MAX_FILE_BYTES = 2**30
# Held-out parts start with this many unscored steps from the part before, where there are any.
CONTEXT = 512
SHARES = (0.7, 0.15, 0.15)  # of training, validation and test, by default
_LARGE_FILE = 2**24

if TYPE_CHECKING:
    _Length = int  # `__post_init__` replaces None
else:
    _Length = int | None


@dataclass(kw_only=True)
class Source(Options):
    """Subclass it as a dataclass and write `build`. Its fields are the `data.*` keys."""

    key_prefix = "data."

    usual_length: ClassVar[int] = 64

    # Steps per training window, the warm-up included. None is `usual_length`, or twice the horizon
    # if that is more: a model must run free in training for as long as it is scored.
    length: _Length = option(None, 2, MAX_LENGTH)
    batch_size: int = option(32, 1, 65_536)
    warmup: int = option(0, 0, MAX_LENGTH)  # a window's first steps: forced, and with no loss
    # Steps of a free run. None is 24 without inputs, and with inputs one run over the whole part.
    horizon: int | None = option(None, 1, 10_000)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._follows_horizon = self.length is None
        if self._follows_horizon:
            self.length = max(self.usual_length, 2 * (self.horizon or 0))

    def changed(self, **keys: Any) -> Self:
        """As `dataclasses.replace`, but a length that was not given follows the new horizon."""
        unset: dict[str, Any] = {"length": None} if getattr(self, "_follows_horizon", False) else {}
        return replace(self, **unset | keys)

    @property
    def sets_batch_size(self) -> bool:
        return self.batch_size != type(self).batch_size

    @property
    def given_keys(self) -> list[str]:
        """Those of its keys for the training windows that are not at their defaults."""
        given = {
            "data.length": not getattr(self, "_follows_horizon", False),
            "data.warmup": self.warmup != type(self).warmup,
            "data.batch_size": self.sets_batch_size,
        }
        return [key for key, is_given in given.items() if is_given]

    def build(self) -> Dataset:
        raise NotImplementedError

    def files(self) -> list[Path]:
        """The files that `build` reads. Their checksums are part of a run's identity."""
        return []

    def checksums(self) -> list[str]:
        """The files' checksums. A large file's is cached, so that a sweep reads it only once."""
        return [
            sha256(file) if version[0] < _LARGE_FILE else _remembered(file.resolve(), version)
            for file, version in _versions(self.files()).items()
        ]

    def read(self) -> Dataset:
        """What `build` gives, with the checksums of the very bytes that it read."""
        before, checksums = _versions(self.files()), self.checksums()
        dataset = self.build()
        for file, version in _versions(self.files()).items():
            if version != before[file]:
                raise UserError(
                    f"{file} changed while it was read. Give a copy that nothing writes to."
                )
        return replace(dataset, checksums=checksums)

    def check_shared_by(self, processes: int) -> None:
        if self.batch_size < processes:
            raise UserError(
                f"{processes} processes share each batch's rows. Give a data.batch_size of at "
                f"least {processes}."
            )

    def window_warmup(self, steps: int | None = None) -> int:
        """The warm-up, but at most half of a window, and of a training series of `steps`."""
        return min(self.warmup, min(self.length, steps or self.length) // 2)


@dataclass(kw_only=True)
class SymbolFile(Source):
    """One file of characters or notes, split by shares."""

    warmup: int = 1
    path: str | None = None
    split: list[float] = field(default_factory=lambda: list(SHARES))

    def __post_init__(self) -> None:
        super().__post_init__()
        check_shares(self.split)

    def files(self) -> list[Path]:
        return [existing_file(self.path)]


def _versions(files: Sequence[Path]) -> dict[Path, tuple[int, int]]:
    return {file: (file.stat().st_size, file.stat().st_ctime_ns) for file in files}


@cache
def _remembered(file: Path, _version: tuple[int, int]) -> str:
    return sha256(file)


def readable_file(path: str | Path | None, key: str = "data.path") -> Path:
    if not path:
        raise UserError(f"No file is given. Name one with {key}=FILE.")
    file = Path(path).expanduser()
    try:
        if not file.is_file():
            what = "is not a file" if file.exists() else "does not exist"
            raise UserError(f"{file.absolute()} {what}. Check {key}.")
        file.open("rb").close()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}. Check {key}.") from None
    return file


def existing_file(path: str | Path | None, key: str = "data.path") -> Path:
    """The path of a readable file that is neither empty nor past the size limit."""
    file = readable_file(path, key)
    if not (size := file.stat().st_size):
        raise UserError(f"{file} is empty. Point {key} at a file with data.")
    if size > MAX_FILE_BYTES:
        raise UserError(
            f"{file} has {size:,} bytes; the limit is {MAX_FILE_BYTES:,}. Give a smaller file."
        )
    return file


def check_shares(shares: Sequence[float]) -> None:
    if len(shares) != 3 or not min(shares) > 0 or not math.isclose(sum(shares), 1, abs_tol=1e-6):
        raise UserError(
            f"data.split={list(shares)} must be three positive shares that add up to 1, for "
            "training, validation and test, such as [0.7,0.15,0.15]."
        )


def cut_in_time(
    series: Sequence[Series],
    cuts: Sequence[tuple[int, int]],
    warmup: int,
    labels: Sequence[str] = (),
) -> tuple[Split, Split, Split]:
    """Cut each series where its validation and test parts begin.

    A held-out part keeps the steps before it as an unscored warm-up: they are the known past.
    """
    pairs = list(zip(series, cuts, strict=True))
    before_validation = min(CONTEXT, *(first for first, _ in cuts))
    before_test = min(CONTEXT, *(second for _, second in cuts))
    train = [each.cut(0, a) for each, (a, _) in pairs]
    validation = [each.cut(a - before_validation, b) for each, (a, b) in pairs]
    test = [each.cut(b - before_test, len(each.y)) for each, (_, b) in pairs]
    return (
        Split(train, warmup, labels),
        Split(validation, before_validation, labels),
        Split(test, before_test, labels),
    )


def cuts_by_share(steps: int, shares: Sequence[float]) -> tuple[int, int]:
    """Where the validation and the test part of a series of `steps` begin."""
    return round(steps * shares[0]), round(steps * (shares[0] + shares[1]))


def cuts_between_series(count: int, shares: Sequence[float]) -> tuple[int, int]:
    """The same among `count` whole series. If there are enough, each share gets at least one."""
    first, second = cuts_by_share(count, shares)
    second = min(max(second, 2), count - (len(shares) == 3))
    return min(max(first, 1), second - 1), second
