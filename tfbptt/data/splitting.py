"""Where a table's series are cut into their training, validation and test parts."""

from collections.abc import Mapping, Sequence

import numpy as np

from tfbptt.core.errors import UserError
from tfbptt.data.dataset import Series, Split
from tfbptt.data.source import CONTEXT, cuts_by_share
from tfbptt.data.tables.grid import listing
from tfbptt.data.tables.timeline import Timeline, Track

MIN_TRAINING_STEPS = 4  # of each series


def labels_of(tracks: Sequence[Track]) -> list[str]:
    """Empty for a table without groups."""
    return [track.label for track in tracks if track.label is not None]


def cuts_with_targets(
    ys: Sequence[np.ndarray], cuts: list[tuple[int, int]], shares: Sequence[float]
) -> tuple[list[tuple[int, int]], list[str]]:
    """The cuts, and a note if they had to move because a part of the targets [T, O] is blank.

    The shares are then those of the steps that have targets.
    """
    known = [np.flatnonzero(~np.isnan(each).any(1)) for each in ys]
    pairs = zip(known, cuts, strict=True)
    counts = np.sum([np.diff([0, *steps.searchsorted(cut), len(steps)]) for steps, cut in pairs], 0)
    sizes = np.sum([np.diff([0, *cut, len(y)]) for y, cut in zip(ys, cuts, strict=True)], 0)
    thin = counts < sizes * counts.sum() / sizes.sum() / 2
    if not thin.any():
        return cuts, []

    def moved(steps: np.ndarray, length: int, old: tuple[int, int]) -> tuple[int, int]:
        first, second = cuts_by_share(len(steps), shares)
        if not MIN_TRAINING_STEPS <= first < second < len(steps) + (old[1] == length):
            return old
        return int(steps[first]), int(np.append(steps, length)[second])

    part = int(thin.argmax())
    return list(map(moved, known, map(len, ys), cuts)), [
        f"Only {counts[part]:,} of the {sizes[part]:,} {('training', 'validation', 'test')[part]} "
        "steps would have targets, so data.split is applied to the steps that have them."
    ]


def with_own_warmup(later: list[Series], second: Timeline, warmup: int, notes: list[str]) -> Split:
    """A test file's series, whose first steps are read but not scored."""
    warmup = min(warmup, max(track.steps for track in second.tracks) // 2)
    if short := [track.label for track in second.tracks if track.steps <= warmup]:
        notes.append(f"Test file: Left out as no longer than the warm-up: {listing(short, 8)}.")
    return Split(later, warmup, labels_of(second.tracks))


def continued(
    earlier: Mapping[str | None, Series],
    later: list[Series],
    first: Timeline,
    second: Timeline,
    asked: bool | None,
    notes: list[str],
) -> Split | None:
    """A test file's series, each with the end of its `earlier` one as the warm-up.

    None if they do not go on from there: by the user's word, or else by their times.
    """
    if not (_follows(first, second) if asked is None else asked):
        return None
    labels = [track.label for track in second.tracks]
    pairs = [(earlier[n], each) for n, each in zip(labels, later, strict=True) if n in earlier]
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
    return Split(list(joined), context, labels_of([r for r in second.tracks if r.label in earlier]))


def _follows(first: Timeline, second: Timeline) -> bool:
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
