"""A comparison's times, kept apart by machine. An arm has its runs' `records`."""

import statistics
from collections import Counter
from collections.abc import Sequence

from tfbptt.core.records import Record
from tfbptt.core.timings import engine_text, machine, timed_on, usual_machine
from tfbptt.report.page import number


def _machine(run: Record) -> str | None:
    """None for a run that has no step time, or that moved to other hardware on the way."""
    if run["time"]["step_ms"] is None or "earlier" in run["hardware"]:
        return None
    return machine(run["hardware"], run["time"].get("busy"))


def _engine(run: Record) -> str:
    forcing = run["config"].get("forcing", {}).get("name", "always")
    return engine_text(run["engine"], run["model"], forcing)


def _pools(arm: Record) -> dict[tuple[str, str], list[Record]]:
    """By machine and engine, the largest first."""
    pools: dict[tuple[str, str], list[Record]] = {}
    for run in arm["records"]:
        if name := _machine(run):
            pools.setdefault((name, _engine(run)), []).append(run)
    return dict(sorted(pools.items(), key=lambda each: -len(each[1])))


def on_one_machine(networks: Sequence[Record]) -> tuple[list[Record], str]:
    """For a figure: the arms with their runs on the usual machine alone, and a caption's words."""
    runs = [run for arm in networks for run in arm["records"]]
    usual = usual_machine(Counter(name for arm in networks for name, _ in _pools(arm)))
    arms: list[Record] = []
    for arm in networks:
        if pools := [each for (name, _), each in _pools(arm).items() if name == usual]:
            arms.append(arm | {"records": pools[0]})
    text = timed_on(usual or "", [(_engine(arm["records"][0]), arm["name"]) for arm in arms])
    if others := len(runs) - sum(len(arm["records"]) for arm in arms):
        text += (
            f" Left out, as they ran on another or a busy machine: {others} of {len(runs)} fits."
        )
    return arms, text


def cost_table(networks: Sequence[Record], pace: Record | None, race: Record | None) -> Record:
    """An arm has a row for each machine. `pace` pools all seeds, so several machines leave it out.

    After a `race`, its times stand in for those of the fits, which shared their machine.
    """
    names = sorted({name for arm in networks for name, _ in _pools(arm)})
    letters = {name: chr(ord("A") + n) for n, name in enumerate(names)}
    pace = pace if len(names) == 1 else None
    if race:
        letters = {machine(race["hardware"], race["disturbed"]): "A"}
    header = ["Network", "Engine and device", "Parameters", "Span", "Step, ms", "Fit, s"]
    rows = []
    for arm in networks:
        counts = [number(arm[key]) for key in ("parameters", "span")]
        paced = pace["arms"].get(arm["name"], {}) if pace else {}
        paces = [number(paced.get("score_in_time"), 4), number(paced.get("seconds_to_target"))]
        paces *= bool(pace)
        if race:
            where = f"{_engine(arm['records'][0])}, {race['hardware']['device'].upper()}"
            where += ", busy" * bool(race["disturbed"])
            times = (arm[key] for key in ("step_ms", "train_s"))
            rows.append([arm["name"], where, *counts, *map(number, times), *paces])
            continue
        for (name, engine), runs in _pools(arm).items():
            where = f"{engine}, {runs[0]['hardware']['device'].upper()}"
            where += f" {letters[name]}" * (len(names) > 1)
            where += ", busy" * bool(runs[0]["time"].get("busy"))
            where += f" ({len(runs)} of {len(arm['runs'])} seeds)" * (len(runs) < len(arm["runs"]))
            times = (statistics.median(r["time"][k] for r in runs) for k in ("step_ms", "train_s"))
            rows.append([arm["name"], where, *counts, *map(number, times), *paces])
        if not _pools(arm):
            rows.append([arm["name"], "not timed", *counts, "–", "–", *paces])
    header += ["In time", "To target, s"] * bool(pace)
    return {
        "header": header,
        "rows": rows,
        "machines": letters,
        "pace": pace,
        "mixed": len(names) > 1,
    }
