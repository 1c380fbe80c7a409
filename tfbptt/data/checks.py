"""The checks of a table's numbers, which inspecting, training and predicting share."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.splitting import Cuts
from tfbptt.data.tables.columns import Columns
from tfbptt.data.tables.grid import cited, counted, listing, override
from tfbptt.data.tables.spellings import is_value
from tfbptt.data.tables.timeline import Track

_SAMPLE = 50_000
_FAR = 100  # training standard deviations
# A wild value, or outlier, lies over this many times as far from the median as any ordinary one.
_WILD = 10
_RUINOUS = 100_000  # beside such a value, float32 keeps too few digits of the others


class Issue(NamedTuple):
    text: str  # with {} for the list of all columns that have this same text
    column: str | None = None
    detail: str = ""  # stands beside the column's name in that list
    alone: str = ""  # another wording, for when the list has only this column
    stops: bool = False  # training is refused, since nothing could be learnt or scored


class Column(NamedTuple):
    """A column's numbers in time order, and where they stand in their files."""

    name: str
    series: list[np.ndarray]  # each [T]; a check may change them
    tracks: Sequence[Track]

    def line(self, marks: Sequence[np.ndarray]) -> str:
        """The line of the first step that the masks, one for each series, mark."""
        track, marked = next(pair for pair in zip(self.tracks, marks, strict=True) if pair[1].any())
        line = track.cells.line(track.rows[track.places.searchsorted(marked.argmax())])
        return line if track.cells is self.tracks[0].cells else f"{line} of {track.cells.origin}"

    def parts(self, cuts: Sequence[Any]) -> list[np.ndarray]:
        """Its training, validation and test values."""
        pieces = (np.split(each, cut) for each, cut in zip(self.series, cuts, strict=True))
        return list(map(np.concatenate, zip(*pieces, strict=True)))


def columns_of(
    names: Sequence[str],
    categories: Mapping[str, Sequence[str]],
    blocks: Sequence[np.ndarray],
    tracks: Sequence[Track],
) -> list[Column]:
    """A `Column` for each name, which views the series' blocks [T, features]. A text input is
    viewed by its first category, which is NaN where the text is missing."""
    widths = [len(categories.get(name, [name])) for name in names]
    return [
        Column(name, [block[:, end - width] for block in blocks], tracks)
        for name, width, end in zip(names, widths, np.cumsum(widths), strict=True)
        if width
    ]


def merged(issues: Iterable[Issue], *, refusing: bool = True) -> list[str]:
    """The issues' texts in order. An issue that several columns have is stated once for all."""
    texts: dict[str, str] = {}
    names: dict[str, list[str]] = {}
    for each in issues:
        if each.stops and refusing:
            raise UserError(each.text)
        if each.column is None:
            texts[each.text] = "Training would stop here. " * each.stops + each.text
            continue
        group = names.setdefault(each.text, [])
        group.append(cited(each.column) + (f" ({each.detail})" if each.detail else ""))
        alone = each.alone if len(group) == 1 else ""
        texts[each.text] = alone or each.text.format(listing(group, width=200))
    return list(texts.values())


def advice_if_wide(columns: Columns) -> str | None:
    """Advice if each row seems to be a series, with column names such as 1, 2, 3 or dates."""
    cells, names = columns.cells, columns.of_kind("number")
    stems = Counter("" if is_value(name) else re.sub(r"\d+$", "", name) for name in names)
    count = max(stems.values(), default=0)
    named = columns.kind(first := cells.names[0]) == "text" and columns.count_labels(first, True)
    if (
        count < 12
        or columns.of_kind("date")
        or not (count > len(cells) or named == (len(cells), 0))
    ):
        return None
    return (
        f"Each row of {cells.origin} looks like a series, with {count:,} columns as its steps. "
        "Reshape it to a row for each step, as pandas' melt does: the series' name, the step and "
        "the value. Then set data.group to the column of names."
    )


def outliers(column: Column, cuts: Cuts | None = None) -> Iterator[Issue]:
    """Finds outliers and codes for missing. Those that would ruin the scaling become missing.

    With `cuts`, the rows before the test part are judged without it.
    """
    values = np.concatenate(column.series)
    code = _code_for_missing(values[~np.isnan(values)])
    pairs = [(each, _distances(each)) for each in column.series]
    for (each, far), (_, test) in zip(pairs, cuts or (), strict=False):
        if test < len(each):
            far[:test] = _distances(each[:test])
    # A ruinous value is also large in itself, since in a column of near zeros any pulse is far out.
    ruinous = [(far > _RUINOUS) & (np.abs(each) >= 999) for each, far in pairs]
    coded = [(each == code) & ~gone for each, gone in zip(column.series, ruinous, strict=True)]
    wild = [(far > _WILD) & (e != code) & ~r for (e, far), r in zip(pairs, ruinous, strict=True)]
    for marks, effect in (
        (ruinous, "It is read as missing, since it would ruin the scaling. Fix the cell, or"),
        (coded, "If that is a code for missing,"),
        (wild, "It can dominate training and every score. If it is wrong, fix the cell or"),
    ):
        if not len(found := values[np.concatenate(marks)]):
            continue
        texts = [repr(each).removesuffix(".0") for each in dict.fromkeys(found.tolist())]
        mend = f"{effect} set {override('data.missing', *texts[:8], several=True)}."
        value, first = listing(texts, 3), f"first: {column.line(marks)}"
        yield Issue(
            f"{value} stands far from the other values of {{}}. {mend}",
            column.name,
            f"{counted(len(found), 'row')}, {first}",
            f"{cited(column.name)} is {value} in {len(found):,} of {len(values):,} rows ({first}), "
            f"far from its other values. {mend}",
        )
    for each, gone in zip(column.series, ruinous, strict=True):
        each[gone] = np.nan


def _distances(values: np.ndarray) -> np.ndarray:
    """[T]: how many times as far from the median an outlier lies as any ordinary value does.

    Outliers are the few values beyond a wide gap, and all others get 0. A long tail, such as
    rainfall's, has no gap.
    """
    known = np.sort(values[~np.isnan(values)])
    if len(known) >= 20:
        middle = known[len(known) // 2]
        outer = np.unique(np.sort(np.abs(known - middle))[len(known) * 4 // 5 :])
        outer = outer[outer > 0][-max(len(known) // 50, 3) - 1 :]
        for edge in outer[:-1][outer[1:] > _WILD * outer[:-1]][:1]:
            distance = np.nan_to_num(np.abs(values - middle))
            return np.where(distance > edge, distance / edge, 0)
    return np.zeros(len(values))


def _code_for_missing(values: np.ndarray) -> float:
    """An extreme such as -200 or 9999 that stands apart from all other values; else NaN."""
    for code in (values.min(), values.max()) if len(values) > 10 else ():
        others = values[values != code]
        count = len(values) - len(others)
        if len(others) < 5 or others.min() == others.max():
            continue
        digits = f"{abs(code):.10g}".replace(".", "")
        nines = set(digits) == {"9"} and len(digits) > 1
        usual = nines or abs(code) in (32767, 32768, 65535) or abs(code) > 1e30
        rounded = code < 0 and code == round(code, -2)
        spread = np.subtract(*np.quantile(others[:: len(others) // _SAMPLE + 1], [0.75, 0.25]))
        distance = np.abs(others - code).min() / spread if spread else 0.0
        only_negative = others.min() >= 0 > code
        if usual or (rounded and count > 1):
            if distance > (0.5 if only_negative else 3):
                return code
        elif code == -1 and only_negative and count > 1 and distance > 3:
            return code
    return np.nan


def across_parts(column: Column, cuts: Cuts, role: str | None) -> Iterator[Issue]:
    """How the training and the held-out rows differ. `role` is input, target, or not yet known."""
    name, (train, *held_out) = column.name, column.parts(cuts)
    known = train[~np.isnan(train)]
    if not len(known) or known.min() == known.max():
        what = f"constant ({known[0]:g})" if len(known) else "missing"
        if role == "target":
            yield Issue(
                f"The target {cited(name)} is {what} in all training rows, so there is nothing "
                "to learn. Choose another, or check data.split and data.missing.",
                stops=True,
            )
        else:
            yield Issue("Nothing changes in the training rows of {}.", name, what)
        return
    if role == "input":
        yield from missing_when_held_out(column, cuts)
    test = held_out[1][~np.isnan(held_out[1])]
    low, high = known.min(), known.max()
    share = ((test < low) | (test > high)).sum() / max(len(test), 1)
    # Among few training rows, a new extreme is to be expected.
    if share > max(0.1, 10 / len(known)):
        text = "A model must extrapolate to test values outside the training range of {}."
        yield Issue(text, name, f"{share:.0%} outside {low:.6g} to {high:.6g}")
    if np.nanmax(np.abs(np.concatenate(held_out) - known.mean()), initial=0) > _FAR * known.std():
        text = f"Held-out values of {{}} lie over {_FAR} standard deviations from the training mean"
        yield Issue(f"{text}, which can dominate the scores.", name)
    if role and len(known) < len(train):
        text = "Some training steps are missing in {}" + (
            ". A blank target is not scored, and later steps read the model's own output in its "
            "place."
            if role == "target"
            else "; those are filled with the last known value."
        )
        yield Issue(text, name, f"{len(train) - len(known):,} of {len(train):,}")


def missing_when_held_out(column: Column, cuts: Cuts) -> Iterator[Issue]:
    """A model that reads an input is scored unfairly on rows that lack it."""
    # Steps for which the file has no row are never scored, so they do not count here.
    rows = [each[t.places] for each, t in zip(column.series, column.tracks, strict=True)]
    at_rows = [t.places.searchsorted(cut) for t, cut in zip(column.tracks, cuts, strict=True)]
    parts = column._replace(series=rows).parts(at_rows)
    usual, *held_out = (np.isnan(each).sum() / max(len(each), 1) for each in parts)
    for part, share in zip(("validation", "test"), held_out, strict=True):
        if share > max(usual + 0.5, 0.9):
            yield Issue(
                f"The input {cited(column.name)} is missing in {share:.0%} of the {part} rows, so "
                "no model that reads it can be judged. Fill it in, leave those rows out, or take "
                "it out of data.inputs.",
                stops=True,
            )
            return
        if share > usual + 0.1:
            text = f"Many {part} rows lack {{}}, so the models that read it are at a disadvantage."
            yield Issue(text, column.name, f"{share:.0%}")


def targets_apart(targets: Sequence[Column], cuts: Cuts) -> Iterator[Issue]:
    """A step is learnt from and scored only if it has every target."""
    known = [~np.isnan(each.parts(cuts)[0]) for each in targets]
    every, some = np.all(known, 0).sum(), np.any(known, 0).sum()
    if every < some / 4:
        rows = f"Only {every:,} training rows have" if every else "No training row has"
        yield Issue(
            f"{rows} all the targets ({listing([each.name for each in targets], 8)}), and only "
            "such rows are learnt from and scored. Train on one target at a time, or resample the "
            "table so that they share their rows.",
            stops=not every,
        )


def wrapping(column: Column) -> Iterator[Issue]:
    """An angle that leaves its range at one end and comes back at the other."""
    known = [each[~np.isnan(each)] for each in column.series]
    changes = np.abs(np.concatenate(list(map(np.diff, known))))
    if not changes.any():
        return
    low, high = np.min(values := np.concatenate(known)), np.max(values)
    for turn, name in ((360, "360 degrees"), (2 * np.pi, "2 pi")):
        inside = (low >= 0 and high <= 1.001 * turn) or max(-low, high) <= 0.5005 * turn
        wraps, halves = (changes > 0.8 * turn).sum(), (abs(changes / turn - 0.5) < 0.1).sum()
        # A switch between two levels jumps as far, but has few values.
        if inside and high - low > 0.93 * turn and wraps > halves and len(np.unique(values)) > 12:
            yield Issue(
                f"An angle seems to wrap around at {name} in {{}}. Models and scores take each "
                "wrap for a leap across the whole range. Give its sine and cosine as two columns "
                "instead, or unwrap it, as numpy.unwrap does.",
                column.name,
                counted(wraps, "time"),
            )


def leaks(inputs: Sequence[Column], targets: Sequence[Column], cuts: Cuts) -> Iterator[Issue]:
    """Inputs that follow a target so closely, in level and in change, that they give it away."""
    rows = _SAMPLE
    if len(inputs) * len(targets) > 400:
        rows, targets = 500, targets[:20]

    def sample(column: Column) -> np.ndarray:
        pairs = zip(column.series[:50], cuts, strict=False)
        return np.concatenate([each[: min(cut[0], rows)] for each, cut in pairs])[:rows]

    answers = list(map(sample, targets))
    for source, given in zip(inputs, map(sample, inputs), strict=True):
        for target, answer in zip(targets, answers, strict=True):
            level = _correlation(given, answer)
            if abs(level) > 0.995 and abs(_correlation(np.diff(given), np.diff(answer))) > 0.9:
                yield Issue(
                    f"The input {cited(source.name)} is nearly a copy of the target "
                    f"{cited(target.name)} (correlation {level:.4f}). If it is not known "
                    "beforehand, it leaks the answer and makes every score too good: leave it out "
                    "of data.inputs."
                )


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    both = ~np.isnan(a + b)
    with np.errstate(all="ignore"):  # NaN for a constant
        return np.corrcoef(a[both], b[both])[0, 1] if both.sum() >= 10 else 0.0


def for_training(
    inputs: list[Column], targets: list[Column], cuts: Cuts, texts: Iterable[str] = ()
) -> Iterator[Issue]:
    """`texts` names the inputs that hold categories."""
    numeric = [each for each in inputs if each.name not in texts]
    for role, columns in (("target", targets), ("input", numeric)):
        for column in columns:
            yield from outliers(column, cuts)
            yield from across_parts(column, cuts, role)
            yield from wrapping(column)
    yield from targets_apart(targets, cuts)
    for column in (each for each in inputs if each.name in texts):
        yield from missing_when_held_out(column, cuts)
    yield from leaks(numeric, targets, cuts)


def ranges(columns: Iterable[Column], cuts: Cuts) -> dict[str, list[float]]:
    """The least and the greatest training value of each column that has any."""
    trained = ((each.name, each.parts(cuts)[0]) for each in columns)
    return {
        name: [float(np.nanmin(values)), float(np.nanmax(values))]
        for name, values in trained
        if not np.isnan(values).all()
    }


def out_of_range(column: Column, low: float, high: float) -> Iterator[Issue]:
    """New values that lie clearly outside the range of the training rows."""
    margin = (high - low) / 4
    marks = [(each < low - margin) | (each > high + margin) for each in column.series]
    if count := sum(each.sum() for each in marks):
        yield Issue(
            "There are values outside the training range of {}. The model must extrapolate: "
            "check the units, or train again with such data.",
            column.name,
            f"{low:.6g} to {high:.6g}; {counted(count, 'row')}, first: {column.line(marks)}",
        )
