"""Where a table's series are cut into their training, validation and test parts."""

from collections.abc import Sequence

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Series, Split
from tfbptt.data.source import CONTEXT, cuts_by_share
from tfbptt.data.tables.grid import counted, listing
from tfbptt.data.tables.timeline import Timeline, Track

MIN_ROWS = 50  # fewer leave the validation and the test part a handful of steps each
MIN_TRAINING_STEPS = 4  # of each series

Cuts = list[tuple[int, int]]  # where each series' validation and test parts begin


def labels_of(tracks: Sequence[Track]) -> list[str]:
    """Empty for a table without groups."""
    return [track.label for track in tracks if track.label is not None]


def long_enough(tracks: list[Track], shares: list[float], length: int) -> tuple[list[Track], Cuts]:
    """The series that are long enough, and where their held-out parts begin.

    `length` is a training window's. With two `shares`, the test part is another file.
    """
    cells = tracks[0].cells
    if (rows := sum(len(track.rows) for track in tracks)) < MIN_ROWS:
        raise UserError(
            f"{cells.origin} is too short: it has {counted(rows, 'row')}, and training, "
            f"validating and testing take at least {MIN_ROWS}. Give more data."
        )
    cuts = [cuts_by_share(track.steps, shares) for track in tracks]
    # The shortest series limits the held-out context of all, so one is left out if it is far
    # shorter than the series that a typical row belongs to.
    lengths = np.sort([cut for cut, _ in cuts])
    typical = lengths[np.searchsorted(np.cumsum(lengths), lengths.sum() / 2)]
    least = max(min(length, typical // 3), MIN_TRAINING_STEPS)
    fits = [
        least <= a < b and (b < track.steps or len(shares) == 2)
        for track, (a, b) in zip(tracks, cuts, strict=True)
    ]
    if not any(fits):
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
    kept = np.flatnonzero(fits)
    return [tracks[index] for index in kept], [cuts[index] for index in kept]


def cuts_with_targets(
    ys: list[np.ndarray], cuts: Cuts, shares: list[float], notes: list[str]
) -> Cuts:
    """If one part would have few targets [T, O], the shares apply to the steps that have them."""
    known = [np.flatnonzero(~np.isnan(each).any(1)) for each in ys]
    pairs = zip(known, cuts, strict=True)
    counts = np.sum([np.diff([0, *steps.searchsorted(cut), len(steps)]) for steps, cut in pairs], 0)
    sizes = np.sum([np.diff([0, *cut, len(y)]) for y, cut in zip(ys, cuts, strict=True)], 0)
    thin = counts < sizes * counts.sum() / sizes.sum() / 2
    if not thin.any():
        return cuts

    def moved(steps: np.ndarray, length: int, old: tuple[int, int]) -> tuple[int, int]:
        first, second = cuts_by_share(len(steps), shares)
        if not MIN_TRAINING_STEPS <= first < second < len(steps) + (old[1] == length):
            return old
        return int(steps[first]), int(np.append(steps, length)[second])

    part = int(thin.argmax())
    notes.append(
        f"Only {counts[part]:,} of the {sizes[part]:,} {('training', 'validation', 'test')[part]} "
        "steps would have targets, so data.split is applied to the steps that have them."
    )
    return list(map(moved, known, map(len, ys), cuts))


def with_own_warmup(
    series: list[Series], tracks: list[Track], warmup: int, notes: list[str]
) -> Split:
    """A test file's series, whose first steps are read but not scored."""
    warmup = min(warmup, max(track.steps for track in tracks) // 2)
    if short := [track.label for track in tracks if track.steps <= warmup]:
        notes.append(f"Test file: Left out as no longer than the warm-up: {listing(short, 8)}.")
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
        longest = np.median(steps) if first.restored else steps.max()
        if not 0 < (new.values[track.rows[0]] - past[-1]) / longest < 1.3:
            return False
    return True
