"""Names the machine and the engine of a measured time, and says which times may be pooled."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from tfbptt.core.schemas import RunRecord

_BUSY = ", busy machine"
_INTERPRETED = ("loop", "book")


def machine(hardware: Mapping[str, Any], busy: object = None) -> str:
    """The hardware as one line of text. Times are pooled only if their lines are equal."""
    rest = {key: value for key, value in hardware.items() if key != "device"}
    parts = [str(rest.pop(key, "unknown")) for key in ("device_name", "precision")]
    shared = rest.pop("shared", False)
    for key in ("processes", "nodes"):
        if rest.get(key) == 1:
            del rest[key]
    parts += [f"{key}: {value}" for key, value in sorted(rest.items())]
    return ", ".join(parts + ["shared machine"] * bool(shared)) + _BUSY * bool(busy)


def machine_of(run: Mapping[str, Any]) -> str:
    """The machine that timed a run, from its record."""
    return machine(run["hardware"], run["time"].get("busy"))


def on_like_hardware(runs: Iterable[Mapping[str, Any]]) -> bool:
    """Whether the times in these records may be pooled or compared."""
    return len(set(map(machine_of, runs))) == 1


def pools(runs: Iterable[RunRecord]) -> dict[tuple[str, str], list[RunRecord]]:
    """The runs whose times may be averaged, by machine and engine.

    A run that was resumed on other hardware is left out.
    """
    found = defaultdict(list)
    for run in runs:
        if "earlier" not in run["hardware"]:
            found[machine_of(run), run["engine"] or ""].append(run)
    return dict(sorted(found.items()))


def was_busy(name: str) -> bool:
    return name.endswith(_BUSY)


def usual_machine(machines: Iterable[str]) -> str | None:
    """The machine whose times a figure shows: the most frequent one. A tie goes to an idle one."""
    counts = Counter(machines)
    return max(counts, key=lambda name: (counts[name], not was_busy(name)), default=None)


def in_python_loop(engine: str, model: str, forcing: str) -> bool:
    """Whether Python loops over the time steps, so that the times are mostly the interpreter's."""
    steps_in_turn = model != "output_recurrent" or forcing != "always"
    return engine in _INTERPRETED and steps_in_turn


def engine_text(engine: str, model: str, forcing: str) -> str:
    return f"{engine} (Python loop)" if in_python_loop(engine, model, forcing) else engine


def timed_on(name: str, engines: Iterable[tuple[str, str]]) -> str:
    """A caption's sentence on the machine and the engines. `engines` has (engine, arm) pairs."""
    arms: dict[str, list[str]] = {}
    for engine, arm in engines:
        arms.setdefault(engine, []).append(arm)
    named = [each + f" for {', '.join(arms[each])}" * (len(arms) > 1) for each in arms]
    return f"Timed on {name}; engine {'; '.join(named)}."
