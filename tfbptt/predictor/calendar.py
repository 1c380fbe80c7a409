"""Continues a series' times past its end, by a rule that its own times have followed."""

import warnings

import numpy as np
import pandas as pd

from tfbptt.data.tables.timeline import DAY, JITTER, MONTH
from tfbptt.predictor.clock import ZONES, Zone, wall_clock

_RECENT = 12  # rows
_CYCLES = 8  # so many of the last weeks, days or years show which steps a calendar has
_LAST = np.datetime64("9999-12-31")


def stray_last_rows(times: np.ndarray, step: float | None) -> int:
    """How many last rows lie between the regular times, such as a logger's "stopped" entry."""
    if not step or step > 27 * DAY or len(times) < _RECENT:
        return 0
    recent = _seconds(times[-_RECENT:])
    apart = (recent[:, None] - recent) / step
    in_step = (np.abs(apart - apart.round()) < 1e-6).sum(1)
    if in_step.max() < _RECENT - 2:
        return 0
    # Summer time shifts a daily time by an hour, and a row is then still a whole step on.
    whole_day = np.diff(recent, prepend=-np.inf) >= (step - 3600 if step >= DAY else np.inf)
    return int(((in_step >= _RECENT - 2) | whole_day)[::-1].argmax())


def following(
    times: np.ndarray, steps: int, step: float | None, zone: Zone, skips: bool
) -> np.ndarray | None:
    """The next times, in UTC if there is a `zone`; None if they cannot be known.

    `step` is in seconds if the times are dates. `skips` says that the model does not count absent
    times as steps, such as the nights between a shop's opening hours.
    """
    if not step and times.dtype.kind == "M" and len(times) > _RECENT:
        # Mondays, Wednesdays and Fridays are uneven steps, but also days of which some are skipped.
        seconds = np.diff(wall_clock(times, zone)) // np.timedelta64(1, "s")
        step, skips = float(np.gcd.reduce(seconds)), True
    if not step or (len(times) < 2 and times.dtype.kind != "M"):
        return None
    if times.dtype.kind != "M":
        return None if skips else _counted_on(times, steps, step)
    if step * steps > (_LAST - times[-1].astype("datetime64[D]")).astype(int) * DAY:
        return None
    if step < DAY and not skips:
        return _by_fixed_step(times, steps, step, skips)
    zone = zone or (_hidden_zone(times) if step >= DAY else None)
    rule = _by_months if abs(step / MONTH - round(step / MONTH)) < 1e-9 else _by_fixed_step
    ahead = rule(wall_clock(times, zone), steps, step, skips)
    if ahead is None or not zone:
        return ahead
    summer = np.ones(steps, bool)  # the hour that autumn has twice is taken in summer time
    local = pd.DatetimeIndex(ahead).tz_localize(zone, summer, "shift_forward")
    return local.tz_convert(None).to_numpy()


def _seconds(times: np.ndarray) -> np.ndarray:
    since = times - times[-1]
    return since / np.timedelta64(1, "s") if times.dtype.kind == "M" else since


def _hidden_zone(times: np.ndarray) -> str | None:
    """Daily times in UTC shift with summer time. This finds the zone in which they do not."""
    for zone in (None, *ZONES):
        wall = wall_clock(times[-400:], zone)
        if len(np.unique(wall - wall.astype("datetime64[D]"))) == 1:
            return zone
    return None


def _counted_on(times: np.ndarray, steps: int, step: float) -> np.ndarray:
    """Continues plain numbers, with as many decimals as they have: 0.1 and 0.2 lead to 0.3."""
    recent = times[-1000:]
    extent = recent[-1] - recent[0]
    ahead = (
        times[-1] + extent / max(np.round(np.diff(recent) / step).sum(), 1) * np.r_[1 : steps + 1]
    )
    decimals = (n for n in range(16) if np.allclose(recent.round(n), recent, 1e-13, 0))
    return ahead.round(next(decimals, 300))


def _by_fixed_step(times: np.ndarray, steps: int, step: float, skips: bool) -> np.ndarray | None:
    ticks = _seconds(times) / step
    # A logger's clock may jitter, but days that are not whole steps apart follow another rule.
    errors = np.diff(ticks[-_RECENT:]) - np.diff(ticks[-_RECENT:]).round()
    if np.abs(errors).max(initial=0) > (JITTER if step < DAY else 0.25 * DAY / step):
        return None
    cycles = [round(n) for n in (7 * DAY / step, DAY / step) if abs(n - round(n)) < 1e-6]
    ahead = _next_ticks(ticks.round().astype(int), steps, cycles if skips else None)
    if ahead is None:
        return None
    unit = np.dtype(times.dtype.str.replace("M", "m"))  # that of the times' differences
    per_second = np.timedelta64(1, "s").astype(unit).astype(int)
    return times[-1] + np.round(ahead * step * per_second).astype(unit)


def _by_months(times: np.ndarray, steps: int, step: float, skips: bool) -> np.ndarray | None:
    months, size = times.astype("datetime64[M]"), round(step / MONTH)
    clock = times[-1] - times[-1].astype("datetime64[D]")
    days = pd.DatetimeIndex(times[-_RECENT:]).day.to_numpy()

    def on(day: int, months: np.ndarray) -> np.ndarray:
        """That day of each month, or the last of a shorter one."""
        next_first = (months + np.timedelta64(1, "M")).astype("datetime64[D]")
        last = next_first - np.timedelta64(1, "D")
        return np.minimum(months.astype("datetime64[D]") + np.timedelta64(day - 1, "D"), last)

    for day in (31, days.max()):
        if (on(day, months[-_RECENT:]) == times[-_RECENT:].astype("datetime64[D]")).all():
            ticks = (months - months[-1]).astype(int) // size
            ahead = _next_ticks(ticks, steps, [max(12 // size, 1)] if skips else None)
            return None if ahead is None else on(day, months[-1] + ahead * size) + clock
    # pandas knows further rules, such as the last working day or the third Friday.
    with warnings.catch_warnings(action="ignore"):  # pandas warns that the result's type changes
        rule = len(times) > 3 and pd.infer_freq(pd.DatetimeIndex(times[-_RECENT:]))
    return pd.date_range(times[-1], periods=steps + 1, freq=rule)[1:].to_numpy() if rule else None


def _next_ticks(ticks: np.ndarray, steps: int, cycles: list[int] | None) -> np.ndarray | None:
    """The calendar's next steps. Like the rows' `ticks`, they count from 0 at the last row.

    A calendar with gaps repeats one of the `cycles`: after a Friday, working days give 3, 4, 5.
    """
    for cycle in cycles or ():
        laps = min((1 - ticks[0]) // cycle, _CYCLES)
        if laps < 2 or cycle > 10**6:
            continue
        seen = np.bincount((np.unique(ticks[ticks > -laps * cycle]) - 1) % cycle, minlength=cycle)
        kept = np.flatnonzero(seen > laps / 4)
        if len(kept) and seen[kept].mean() >= 0.85 * laps:  # holidays leave a few out
            lap, place = np.divmod(np.arange(steps), len(kept))
            return lap * cycle + kept[place] + 1
    regular = cycles is None or (np.diff(ticks[-len(ticks) // 2 :]) == 1).all()
    return np.arange(1, steps + 1) if regular else None
