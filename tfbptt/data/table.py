"""The user's own table as a data set, split in time or by series. The test rows decide nothing."""

from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfbptt.core.errors import UserError
from tfbptt.core.fields import option
from tfbptt.data import checks, splitting
from tfbptt.data.dataset import Dataset, Protocol, Series, Split, assemble
from tfbptt.data.ordering import order_issues
from tfbptt.data.scales import differ_in_size, logarithm_suits, shows_scale
from tfbptt.data.season import season_in
from tfbptt.data.source import SHARES, Source, check_shares, cut_in_time, existing_file
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.features import (
    Categories,
    choose_columns,
    encode,
    feature_names,
    find_categories,
    only_target,
)
from tfbptt.data.tables.files import is_path, read_cells
from tfbptt.data.tables.grid import cited, counted, listing
from tfbptt.data.tables.options import Reading, Wanted, listed
from tfbptt.data.tables.timeline import Timeline, Track, lay_timeline
from tfbptt.data.tables.times import read_times
from tfbptt.data.tables.typed import as_pandas


class _File(NamedTuple):
    """The training file or the test file, with its columns chosen and its rows in time order."""

    columns: Columns
    inputs: list[str]  # as this file spells them
    targets: list[str]
    timeline: Timeline


@dataclass(kw_only=True)
class Table(Source, Reading):
    """A file of text, a workbook, arrays or a DataFrame. `Reading` holds the other keys."""

    path: Any = None  # a file or, from Python, a DataFrame
    targets: Any = None  # without it, the only column of numbers
    inputs: Any = None
    split: list[float] = field(default_factory=lambda: list(SHARES))
    # `series` holds out whole series. None splits each series in time.
    split_by: str | None = option(None, among=("series",))
    test_path: Any = None  # with it, `path` is split by the first two shares alone
    # Whether its series go on from those of `path`, and need no warm-up. None goes by the times.
    test_continues: bool | None = None
    # None means `shared` for the scale, and `never` for the logarithm.
    scale: str | None = option("auto", among=("auto", "shared", "series"), optional=True)
    logarithm: str | None = option("auto", among=("auto", "never", "always"), optional=True)
    usual_length = 128
    batch_size: int = 16
    warmup: int = 32

    def __post_init__(self) -> None:
        super().__post_init__()
        check_shares(self.split)
        self.path, self.test_path = as_pandas(self.path), as_pandas(self.test_path)
        if isinstance(self.group, int | float):  # a column's name is text
            self.group = str(self.group)
        if self.test_continues is not None and self.test_path is None:
            raise UserError("data.test_continues is about a test file. Give data.test_path too.")

    def files(self) -> list[Path]:
        given = {"data.path": self.path, "data.test_path": self.test_path}
        return [existing_file(str(path), key) for key, path in given.items() if is_path(path)]

    def build(self) -> Dataset:
        parts, schema, notes = self._parts()
        pa.default_memory_pool().release_unused()  # Arrow would keep it through training
        scaling = self._scaling(parts[0], schema, notes)
        if scaling["own_scales"]:
            parts = splitting.with_scales(parts, notes)
        return assemble(*parts, Protocol(), schema, notes=list(dict.fromkeys(notes)), **scaling)

    def _scaling(self, train: Split, schema: dict[str, Any], notes: list[str]) -> dict[str, Any]:
        """Whether each series has its own scale, and which targets take a logarithm.

        `auto` gives neither to a table with inputs, whose series usually measure one system.
        """
        ys, forecast = [each.y for each in train.series], not schema["inputs"]
        if self.scale == "series" and not train.labels:
            raise UserError("data.scale=series needs series. Name their column with data.group.")
        differ = self.scale == "auto" and differ_in_size(ys)
        own = self.scale == "series" or (differ and forecast)
        if own:
            ys = list(filter(shows_scale, ys)) or ys  # the others will be left out
            schema["period"] = schema["period"] or season_in(ys) or None
            notes.append(
                "Each series is on its own scale, and the score is MASE: the error, divided by "
                f"that of repeating the value from {counted(schema['period'] or 1, 'step')} "
                "before. With data.scale=shared, all share one scale and the score is RMSE."
            )
        elif differ:
            notes.append(
                "The series differ in size, but share one scale. That suits measurements of one "
                "system. If they are separate things, such as shops, set data.scale=series."
            )
        logarithm = [self.logarithm == "always"] * len(schema["targets"])
        if self.logarithm == "auto" and forecast:
            logarithm = logarithm_suits(ys, schema["period"] or 1, own)
            if names := list(compress(schema["targets"], logarithm)):
                notes.append(
                    f"The changes of {listing(names, 8)} grow with its size, so every model reads "
                    "its logarithm. data.logarithm=never turns that off."
                )
        return {"own_scales": own, "logarithm": logarithm}

    @property
    def shares(self) -> list[float]:
        """The shares that split `path`. With a test file, it holds only training and validation."""
        if self.test_path is None:
            return self.split
        return [each / (self.split[0] + self.split[1]) for each in self.split[:2]]

    def cuts(self, tracks: list[Track]) -> splitting.Cuts:
        if self.split_by:
            return splitting.by_series(tracks, self.shares)
        return [splitting.in_time(track, self.shares) for track in tracks]

    def training_rows(self, tracks: list[Track]) -> list[int]:
        """Each series' number of training rows, counted before absent steps are put back."""
        return [first for first, _ in self.cuts(tracks)]

    def _parts(self) -> tuple[splitting.Parts, dict[str, Any], list[str]]:
        """The three parts, the schema and the notes. The file's text is freed when this returns."""
        files = self.files()
        if len(files) == 2 and files[0].samefile(files[1]):
            raise UserError("data.test_path is the training file. Give another, or leave it out.")
        columns, inputs, targets, timeline = self._read(self.path, "data.path", self.targets)
        notes, tracks, whole = columns.cells.notes, timeline.tracks, bool(self.split_by)
        tracks, cuts = splitting.long_enough(
            tracks, self.cuts(tracks), self.length, whole, tested=self.test_path is None
        )
        ys = encode(columns, targets, {}, tracks)
        if not whole:
            cuts = splitting.cuts_with_targets(ys, cuts, self.shares, notes)
        pairs = zip(tracks, cuts, strict=True)
        training = np.concatenate([track.rows[track.places < cut] for track, (cut, _) in pairs])
        categories = {
            name: find_categories(columns, name, training)
            for name in inputs
            if columns.holds_categories(name, training)
        }
        for name, labels in categories.items():
            notes.append(f"The input {cited(name)} is read as categories: {listing(labels, 8)}.")
        xs = encode(columns, inputs, categories, tracks)
        series, main = list(map(Series, xs, ys)), _File(columns, inputs, targets, timeline)
        tested, second = self._read_test_file(main, categories)
        all_x, all_y = zip(*series, *tested, strict=True)
        x_columns = checks.columns_of(inputs, categories, all_x, tracks + second.tracks)
        y_columns = checks.columns_of(targets, {}, all_y, tracks + second.tracks)
        all_cuts = cuts + [(0, 0)] * len(tested)
        issues = [] if timeline.times else order_issues(columns, inputs, y_columns, cuts)
        issues += checks.for_training(x_columns, y_columns, all_cuts, categories)
        notes += checks.merged(issues)
        warmup = self.window_warmup(min(first for first, _ in cuts if first))
        if whole:
            train, validation, test = splitting.held_out_whole(series, tracks, cuts, warmup, notes)
        else:
            train, validation, test = cut_in_time(series, cuts, warmup, splitting.labels_of(tracks))
        if tested:
            earlier = {track.label: each for track, each in zip(tracks, series, strict=True)}
            asked = self.test_continues
            if splitting.follows(timeline, second) if asked is None else asked:
                test = splitting.continued(earlier, tested, second.tracks, notes)
            else:
                test = splitting.with_own_warmup(tested, second.tracks, self.warmup, notes)
        times = timeline.times
        schema = {
            "kind": "table",
            "inputs": inputs,
            "targets": targets,
            "features": feature_names(inputs, categories),
            "categories": categories,
            "missing": listed(self.missing),
            "time": times.names if times else None,
            "timeless": self.timeless,
            "group": columns.group(),
            "duplicates": self.duplicates,
            "date_format": times.order if times else None,
            "separator": columns.cells.dialect.get("separator"),
            "decimal": columns.file_decimal(),
            "period": timeline.period,
            "step": {"words": timeline.step, "size": timeline.step_size, "skips": timeline.skips},
            "ranges": checks.ranges([*x_columns, *y_columns], all_cuts),
        }
        return (train, validation, test), schema, notes

    def open(self, source: Any, key: str, targets: Any) -> tuple[Columns, list[str], list[str]]:
        """The columns of the file that `key` names, and its spelling of the inputs and targets."""
        wanted = Wanted((*listed(targets), *listed(self.inputs)))
        columns = Columns(read_cells(source, self, wanted, key), self)
        return columns, *choose_columns(columns, self.inputs, targets)

    def _read(self, source: Any, key: str, targets: Any, like: Timeline | None = None) -> _File:
        """For a test file, `like` is the training file's timeline."""
        columns, inputs, chosen = self.open(source, key, targets)
        date_order = like.times.order if like and like.times else None
        times = read_times(columns, {*inputs, *chosen}, date_order)
        timeline = lay_timeline(columns, times, None if like else self.training_rows, like)
        columns.cells.notes += timeline.warnings
        if not chosen:
            if advice := checks.advice_if_wide(columns):
                raise UserError(advice)
            chosen = [only_target(columns, [*inputs, *(times.names if times else ())])]
        for name in set(chosen) & set(times.names if times else ()):
            raise UserError(f"{cited(name)} is both the time and a target. Change data.targets.")
        return _File(columns, inputs, chosen, timeline)

    def _read_test_file(self, main: _File, categories: Categories) -> tuple[list[Series], Timeline]:
        if self.test_path is None:
            return [], Timeline([])
        known = main.timeline.times
        test = self._read(self.test_path, "data.test_path", main.targets, main.timeline)
        cells, tracks, times = test.columns.cells, test.timeline.tracks, test.timeline.times
        spelling = dict(zip(main.inputs, test.inputs, strict=True))
        for name in set(main.inputs) & set(main.columns.of_kind("boolean")):
            if test.columns.kind(spelling[name]) == "text":  # it has a word such as "maybe"
                test.columns.read_as(spelling[name], "boolean")
        own = {spelling[name]: labels for name, labels in categories.items()}
        xs = encode(test.columns, test.inputs, own, tracks)
        ys = encode(test.columns, test.targets, {}, tracks)
        if known and times and known.dated and times.dated and not main.columns.group():
            shared = int(np.isin(times.values, known.values).sum())
            if shared:
                cells.note(
                    f"It has {counted(shared, 'row')} with times that the training file has too. "
                    "If they are the same rows, the test score is too good."
                )
        main.columns.cells.notes += [f"Test file: {note}" for note in cells.notes]
        return list(map(Series, xs, ys)), test.timeline
