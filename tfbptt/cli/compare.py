"""`tfbptt compare`."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from pathlib import Path

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from tfbptt.cli.app import Command
from tfbptt.cli.display import Prose, Summary, TextTable, figure, run_with_progress, say, show
from tfbptt.cli.launch import configured_launcher, run_as_configured, run_on_all_cores
from tfbptt.cli.schema import settings_from, source_from, typed
from tfbptt.core.records import COMPARISON, Record
from tfbptt.core.schemas import ComparisonRecord, Finding, Interval
from tfbptt.core.stats import bounded, limits_of
from tfbptt.data.source import Source
from tfbptt.execution.launchers import Launcher
from tfbptt.execution.trials import Runner


@dataclass
class _Delivery:
    refit: bool = False


def main(arguments: list[str]) -> int:
    def task(keys: Record, folder: Path) -> int:
        overrides = [*arguments, *_repeated(), *_swept_by_config()]
        given = [each.partition("=")[0].lstrip("+") for each in overrides]
        source = source_from(keys.pop("data"))
        chosen = "hydra/launcher" in given or type(configured_launcher()) is not Launcher
        show(summary(compare(source, keys, given, folder, run_as_configured if chosen else None)))
        say(f"Record: {folder / COMPARISON}")
        say(f"Report: {folder / 'report.html'}")
        return 0

    return Command("compare", task).main(arguments)


def _repeated() -> list[str]:
    """The overrides of the comparison whose .hydra/ this one is run from, if it is."""
    folders = (each.path for each in HydraConfig.get().runtime.config_sources)
    files = (Path(each, "overrides.yaml") for each in folders)
    return [line for each in files if each.is_file() for line in yaml.safe_load(each.read_bytes())]


def _swept_by_config() -> list[str]:
    hydra = HydraConfig.get()
    return list(hydra.sweeper.params or ()) if hydra.mode == RunMode.MULTIRUN else []


def compare(
    source: Source, keys: Record, given: Iterable[str], folder: Path, runner: Runner | None = None
) -> ComparisonRecord:
    """Writes the record and its page. `given` are those of the keys that the user has set.

    Without a `runner`, the fits share out this machine's cores.
    """
    from tfbptt.comparison.plan import Plan  # loads torch, which --help does without
    from tfbptt.comparison.refit import refit
    from tfbptt.comparison.run import run_comparison
    from tfbptt.report.compare import write_compare_page

    plan = typed(Plan, {each.name: keys.pop(each.name) for each in fields(Plan)})
    plan.leave_alone(list(given))
    wanted = typed(_Delivery, {"refit": keys.pop("refit")})
    settings = settings_from(keys, folder)
    # A class of the user's own may exist in this process alone.
    own = settings.callbacks or "." in str(settings.model["cell"])
    own = own or "__main__." in str([settings.optimizer, settings.logger])
    runner = runner or (run_with_progress if own else run_on_all_cores)
    record = run_comparison(source, settings, plan, folder, runner)
    try:
        return refit(record, source, folder, runner) if wanted.refit else record
    finally:
        write_compare_page(folder)


def summary(record: ComparisonRecord) -> Summary:
    unit = f" ({record['unit']})" if record["unit"] else ""
    seeds, trials = len(record["seeds"]), record["trials"]
    spread = f"mean ± 95% interval over {seeds} seeds" if seeds > 1 else "one seed"
    tuned = f", the best of {trials} trials for each arm" if trials > 1 else ""
    horizon = record["horizon"]
    run = f"{horizon:,} step{'s' * (horizon > 1)} from each origin" if horizon else "one long run"
    rows = [
        [
            arm["name"],
            f"{arm['diverged']} diverged" if arm["diverged"] else figure(arm["validation"]),
            *(_interval(each, record["metric"]) for each in (arm["forced"], arm["free"])),
        ]
        for arm in record["arms"]
    ]
    if ceiling := record["ceiling"]:
        rows.append(["best possible", "", figure(ceiling["forced"]), figure(ceiling["free"])])
    return [
        *(line for each in record["findings"] for line in _finding(each)),
        "",
        Prose(record["recommendation"]["text"]),
        f"\n{record['data']['name']}: {record['metric']}{unit}, {spread}{tuned}",
        f"forced: one step ahead; free: {run} on the model's own outputs\n",
        TextTable(["arm", "validation", "test, forced", "test, free"], rows),
        "",
        *_coverage(record),
        *_cost(record),
        *(Prose(f"note: {note}") for note in record["notes"]),
        "",
    ]


def _finding(finding: Finding) -> Summary:
    return [f"\n{finding['question']} {finding['answer']}.", Prose(finding["text"])]


def _interval(score: Interval, metric: str) -> str:
    mean, low, high = score["mean"], score["low"], score["high"]
    if mean is None or high is None or low == high:
        return figure(mean)
    if (cut := bounded(score, limits_of(metric))) != score:
        return f"{figure(mean)} ({figure(cut['low'])} to {figure(cut['high'])})"
    return f"{figure(mean)} ± {figure(float(f'{high - mean:.2g}'))}"


def _coverage(record: ComparisonRecord) -> Summary:
    found = {arm["name"]: each for arm in record["arms"] if (each := arm.get("coverage"))}
    if not found:
        return []
    level, horizon = next(iter(found.values()))["level"], record["horizon"]
    header = ["arm", "1 step ahead", f"{horizon:,} ahead" if horizon else "the long run"]
    rows = [[name, f"{each['first']:.0%}", f"{each['last']:.0%}"] for name, each in found.items()]
    return [
        f"The share of the test values inside the {level}% intervals:",
        TextTable(header, rows),
        "",
    ]


def _cost(record: ComparisonRecord) -> Summary:
    pace, rows = record["pace"], []
    for arm in record["arms"]:
        if arm["kind"] == "network":
            paced = pace["arms"].get(arm["name"], {}) if pace else {}
            sizes = map(figure, (arm["parameters"], arm["span"]))
            times = map(_rounded, (arm["step_ms"], arm["train_s"]))
            timed = figure(paced.get("score_in_time")), _rounded(paced.get("seconds_to_target"))
            rows.append(
                [arm["name"], arm["engine"] or "", *sizes, *times, *(timed if pace else ())]
            )
    header = ["network", "engine", "params", "span", "step ms", "fit s"]
    header += ["in time", "target s"] if pace else []
    parts: Summary = [
        TextTable(header, rows, text_columns=2),
        f"timed on {record['hardware']['device_name']}",
        "span: the longest chain of dependent operations; the shorter, the more parallel",
    ]
    if any(arm["engine"] == "loop" for arm in record["arms"]):
        parts.append("loop: a Python loop over dependent steps, timed mostly in the interpreter")
    if race := record["race"]:
        trust = f" Do not trust them: {race['disturbed']}." * bool(race["disturbed"])
        parts.append(f"Step and fit times are from a race of the arms after their fits.{trust}")
    if record["hardware"].get("shared"):
        parts.append(f"The {'other ' * bool(race)}times were taken on a shared machine.")
    if pace:
        parts.append(
            f"in time: validation score within {pace['seconds']:.2f} s; "
            f"target s: time to reach {figure(pace['target'])}"
        )
    elif any(arm["kind"] == "network" and not arm["diverged"] for arm in record["arms"]):
        parts.append(
            "The score at equal time is left out, since it would pool fits from different or busy "
            "machines. To get it, run again into a new folder on one idle machine."
        )
    return parts


def _rounded(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f}"
