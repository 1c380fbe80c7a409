"""Where a table's series are cut into their training, validation and test parts."""

import re
from collections.abc import Sequence
from itertools import compress

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Series, Split
from tfbptt.data.scales import shows_scale
from tfbptt.data.source import CONTEXT, cuts_between_series, cuts_by_share
from tfbptt.data.tables.grid import counted, listing
from tfbptt.data.tables.timeline import MAX_RESTORED, Timeline, Track

MIN_ROWS = 50  # fewer leave the validation and the test part a handful of steps each
MIN_TRAINING_STEPS = 4  # of each series

Cuts = list[tuple[int, int]]  # where each series' validation and test parts begin
Parts = tuple[Split, Split, Split]


def labels_of(tracks: Sequence[Track]) -> list[str]:
    """Empty for a table without groups."""
    return [track.label for track in tracks if track.label is not None]


def by_series(tracks: list[Track], shares: list[float]) -> Cuts:
    """Whole series, in the order of their labels: the first train, and the last test."""
    first, second = cuts_between_series(len(tracks), shares)
    if first < 1:
        raise UserError(
            f"data.split_by=series needs at least one series for each part, and there is "
            f"{'no data.group' if tracks[0].label is None else f'only {len(tracks)}'}. Name the "
            "column that tells the series apart with data.group, or leave data.split_by out."
        )

    def natural(track: Track) -> str:  # run2 comes before run10
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(track.label))

    ranks = {track.label: rank for rank, track in enumerate(sorted(tracks, key=natural))}
    return [
        (t.steps * (ranks[t.label] < first), t.steps * (ranks[t.label] < second)) for t in tracks
    ]


def in_time(track: Track, shares: list[float]) -> tuple[int, int]:
    """Cuts one series by shares of its steps, including those for which the file has no row.

    Absent steps count only before the test part, so that a gap in the test rows moves no cut. They
    count only up to `MAX_RESTORED`, so that a long outage empties no part.
    """
    rows = np.arange(len(track.rows))
    absent = np.minimum(track.places - rows, int(MAX_RESTORED * len(rows)))
    # The test part follows the first row at which the steps so far have reached their share.
    totals = len(rows) + absent
    last = int((rows + absent + 1 >= np.round(totals * (shares[0] + shares[1]))).argmax())
    first = cuts_by_share(int(totals[last]), shares)[0]
    row = min(int((rows + absent).searchsorted(first)), last)
    return first + int(track.places[row] - row - absent[row]), int(track.places[last]) + 1


def long_enough(
    tracks: list[Track], cuts: Cuts, length: int, whole: bool, tested: bool
) -> tuple[list[Track], Cuts]:
    """The series that are long enough, and their cuts. `length` is a training window's.

    `whole` says that whole series are held out, and `tested` that they include the test part.
    """
    cells = tracks[0].cells
    if (rows := sum(len(track.rows) for track in tracks)) < MIN_ROWS:
        raise UserError(
            f"{cells.origin} is too short: it has {counted(rows, 'row')}, and training, "
            f"validating and testing take at least {MIN_ROWS}. Give more data."
        )
    # The shortest series limits the held-out context of all, so one is left out if it is far
    # shorter than the series that a typical row belongs to.
    lengths = np.sort([cut for cut, _ in cuts])
    typical = lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)]
    least = max(min(length, typical // 3), MIN_TRAINING_STEPS)
    fits = [
        not 0 < a < least if whole else least <= a < b and (b < track.steps or not tested)
        for track, (a, b) in zip(tracks, cuts, strict=True)
    ]
    if not any(a for a, _ in compress(cuts, fits)):
        longest = max(track.steps for track in tracks)
        raise UserError(
            f"No series of {cells.origin} can be split by the shares of data.split: the "
            f"longest has {counted(longest, 'row')}, too short for three parts. Give more "
            "data, or check data.split and data.group."
        )
    if short := [track.label for track, fit in zip(tracks, fits, strict=True) if not fit]:
        cells.notes.append(
            f"Left out as too short ({len(short):,} of {len(tracks):,} series): "
            f"{listing(short, 8)}."
        )
    return list(compress(tracks, fits)), list(compress(cuts, fits))


def cuts_with_targets(
    ys: list[np.ndarray], cuts: Cuts, shares: list[float], notes: list[str]
) -> Cuts:
    """Moves the cuts of series [T, O] if the training or validation part would have few targets.

    Blanks in the test part move nothing, unless they leave it no target: then it is the future.
    """
    known = [np.flatnonzero(~np.isnan(each).any(1)) for each in ys]
    pairs = zip(known, cuts, strict=True)
    counts = np.sum([np.diff([0, *steps.searchsorted(cut), len(steps)]) for steps, cut in pairs], 0)
    sizes = np.sum([np.diff([0, *cut, len(y)]) for y, cut in zip(ys, cuts, strict=True)], 0)
    expected = sizes * counts[:2].sum() / max(sizes[:2].sum(), 1)
    thin = [*(counts[:2] <= expected[:2] / 2), counts[2] == 0 < sizes[2]]
    if not counts.any() or not any(thin):
        return cuts

    def moved(steps: np.ndarray, length: int, old: tuple[int, int]) -> tuple[int, int]:
        if not len(steps):
            return old
        # The series begins at its first target, and without test targets it ends at its last.
        end = steps[-1] + 1 if thin[2] else length
        second = int(steps[0] + round((end - steps[0]) * old[1] / length))
        before = int(steps.searchsorted(second))
        first = round(before * shares[0] / (shares[0] + shares[1]))
        return (int(steps[first]), second) if MIN_TRAINING_STEPS <= first < before else old

    part = thin.index(True)
    notes.append(
        f"Only {counts[part]:,} of the {sizes[part]:,} {('training', 'validation', 'test')[part]} "
        "steps would have targets, so data.split is applied to the steps that have them."
    )
    return list(map(moved, known, map(len, ys), cuts))


def held_out_whole(
    series: list[Series], tracks: list[Track], cuts: Cuts, warmup: int, notes: list[str]
) -> Parts:
    """The parts that `by_series` made. A held-out series has its first steps as the warm-up."""
    notes += _too_short([t for t, (a, _) in zip(tracks, cuts, strict=True) if not a], warmup)
    whole = Split(series, warmup, labels_of(tracks))
    train, validation, test = (_only(whole, [cut.count(0) == n for cut in cuts]) for n in range(3))
    notes.append(
        f"Whole series are held out: {listing(validation.labels, 8)} for validation"
        + f", and {listing(test.labels, 8)} for the test" * bool(test.labels)
        + "."
    )
    return train, validation, test


def _too_short(tracks: list[Track], warmup: int) -> list[str]:
    short = [track.label for track in tracks if track.steps <= warmup]
    return [f"Left out, as they end within the warm-up: {listing(short, 8)}."] if short else []


def with_scales(parts: Parts, notes: list[str]) -> Parts:
    """Drops the series that barely change in their training rows or, if new, in their warm-up."""
    train = parts[0]
    trained = {n: shows_scale(each.y) for n, each in zip(train.labels, train.series, strict=True)}
    kept = []
    flat: dict[str, None] = {}
    for part in parts:
        pairs = zip(part.labels, part.series, strict=True)
        fits = {
            n: trained[n] if n in trained else shows_scale(s.y[: part.warmup]) for n, s in pairs
        }
        if any(fits.values()):  # if no series shows a scale, all are kept
            flat |= {label: None for label, fit in fits.items() if not fit}
            part = _only(part, list(fits.values()))
        kept.append(part)
    if flat:
        notes.append(
            "Left out of training and of the scores, since a target is constant or missing in "
            f"most of the rows that would give the series its scale: {listing(list(flat), 8)}. "
            "Such a series can still be predicted. Its scale then comes from the rows after its "
            "first change."
        )
    return kept[0], kept[1], kept[2]


def _only(part: Split, keep: list[bool]) -> Split:
    return Split(list(compress(part.series, keep)), part.warmup, list(compress(part.labels, keep)))


def with_own_warmup(
    series: list[Series], tracks: list[Track], warmup: int, notes: list[str]
) -> Split:
    """A test file's series, whose first steps are read but not scored."""
    warmup = min(warmup, max(track.steps for track in tracks) // 2)
    notes += [f"Test file: {note}" for note in _too_short(tracks, warmup)]
    return Split(series, warmup, labels_of(tracks))


def continued(
    earlier: dict[str | None, Series], series: list[Series], tracks: list[Track], notes: list[str]
) -> Split:
    """A test file's series, each with the end of the `earlier` one of its label as the warm-up."""
    labels = [track.label for track in tracks]
    pairs = [(earlier[n], each) for n, each in zip(labels, series, strict=True) if n in earlier]
    if not pairs:
        raise UserError(
            "data.test_continues=true, but the training file has none of the test file's series. "
            "Check data.group, or leave the key out."
        )
    notes.append(
        "The test file continues the training series, so all its rows are scored. "
        "data.test_continues=false would give it a warm-up of its own."
    )
    if new := [name for name in labels if name not in earlier]:
        notes.append(f"Test file: Left out as not among the training series: {listing(new, 8)}.")
    context = min(CONTEXT, *(len(past.y) for past, _ in pairs))
    joined = (
        Series(np.vstack([past.x[-context:], new.x]), np.vstack([past.y[-context:], new.y]))
        for past, new in pairs
    )
    return Split(list(joined), context, labels_of([r for r in tracks if r.label in earlier]))


def follows(first: Timeline, second: Timeline) -> bool:
    """Whether each series of the second starts one step after it ends in the first."""
    old, new = first.times, second.times
    if not (old and new and old.dated == new.dated):
        return False
    before = {track.label: old.values[track.rows] for track in first.tracks}
    for track in second.tracks:
        if len(past := before.get(track.label, old.values[:0])) < 2:
            return False
        steps = np.diff(past)
        # Where absent steps were not put back, the longest gap, such as a weekend, is one step.
        longest = np.median(steps) if first.step_size and not first.skips else steps.max()
        if not 0 < (new.values[track.rows[0]] - past[-1]) / longest < 1.3:
            return False
    return True
