"""`tfbptt compare`: the models and the baselines on one data set."""

from dataclasses import dataclass, field, fields
from importlib.machinery import PathFinder
from pathlib import Path

from tfbptt.commands.config import settings_from, source_from, typed
from tfbptt.commands.display import figure
from tfbptt.commands.request import Reply, Request
from tfbptt.core.fingerprints import classes_in
from tfbptt.core.records import COMPARISON, Record
from tfbptt.core.schemas import ComparisonRecord, Finding, Interval
from tfbptt.core.stats import bounded, limits_of
from tfbptt.core.stored import OtherRun, read_setup
from tfbptt.data.source import Source
from tfbptt.execution.launchers import InProcess
from tfbptt.execution.launchers.choice import run_on_all_cores
from tfbptt.execution.trials import owning
from tfbptt.report.coverage import coverage_table
from tfbptt.report.summary import Prose, Summary, TextTable
from tfbptt.training.settings import Settings, as_stored_in, describe


@dataclass
class _OwnKeys:
    refit: bool = False
    fixed: list[str] = field(default_factory=list)


def run(request: Request) -> Reply:
    """Writes the record and its page. Unless a launcher is chosen, the fits share the cores."""
    source = as_stored_in(request.folder, source_from(request.keys["data"]))
    with owning(request.folder):
        return _compare(source, request)


def _compare(source: Source, request: Request) -> Reply:
    keys, folder = dict(request.keys), request.folder
    from tfbptt.comparison.plan import Plan  # loads torch, which --help does without
    from tfbptt.comparison.refit import refit
    from tfbptt.comparison.run import run_comparison
    from tfbptt.report.compare import write_compare_page

    own = typed(_OwnKeys, {each.name: keys.pop(each.name) for each in fields(_OwnKeys)})
    plan = typed(Plan, {each.name: keys.pop(each.name) for each in fields(Plan)})
    plan.leave_alone(own.fixed)
    settings = settings_from(keys, folder)
    runner = request.launcher or (InProcess() if _is_local(settings) else run_on_all_cores)
    record = run_comparison(source, settings, plan, folder, runner, own.refit)
    try:
        record = refit(record, source, folder, runner) if own.refit else record
    finally:
        page = write_compare_page(folder)
    return Reply(summary(record), record, [("Record", folder / COMPARISON), ("Report", page)])


def _is_local(settings: Settings) -> bool:
    """Whether a class of the user's own may exist in this process alone."""
    keys = settings.config() | {"logger": settings.logger}
    packages = {each.partition(".")[0] for each in classes_in(keys).values()}
    if settings.callbacks or "." in str(settings.model.get("cell")):
        return True
    unnamed = any(each in str(keys) for each in ("__main__.", "_locals_"))
    return unnamed or not all(map(PathFinder.find_spec, packages))


def differences(keys: Record, folder: Path) -> OtherRun | None:
    """Between the folder's comparison and these keys. None if it is on another kind of data."""
    stored, own = read_setup(folder)["config"], {each.name for each in fields(Settings)}
    settings = settings_from({key: keys[key] for key in own & keys.keys()}, folder)
    asked = describe(source_from(keys["data"]), settings)["config"]
    if "data" not in stored:  # it was stopped before it noted its config
        return OtherRun(folder, {}, {})
    # A stored `tune` lacks what was fixed, so it cannot be compared.
    plan = {key: keys.get(key) for key in stored.keys() - asked.keys()} | {"tune": stored["tune"]}
    same_kind = stored["data"]["_target_"] == asked["data"]["_target_"]
    return OtherRun(folder, stored, asked | plan) if same_kind else None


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
            _interval(arm["forced"], record["metric"]),
            "overflowed" if arm.get("overflowed") else _interval(arm["free"], record["metric"]),
        ]
        for arm in record["arms"]
    ]
    covered: Summary = [*table, ""] if (table := coverage_table(record)) else []
    if ceiling := record["ceiling"]:
        rows.append(["best possible", "", figure(ceiling["forced"]), figure(ceiling["free"])])
    return [
        *(line for each in record["findings"] for line in _finding(each)),
        "",
        *map(Prose, filter(None, [record["recommendation"]["text"], record.get("overflow")])),
        f"\n{record['data']['name']}: {record['metric']}{unit}, {spread}{tuned}",
        f"forced: one step ahead; free: {run} on the model's own outputs\n",
        TextTable(["arm", "validation", "test, forced", "test, free"], rows),
        "",
        *covered,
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
    if (limited := bounded(score, limits_of(metric))) != score:
        return f"{figure(mean)} ({figure(limited['low'])} to {figure(limited['high'])})"
    return f"{figure(mean)} ± {figure(float(f'{high - mean:.2g}'))}"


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
    if any(arm["engine"] == "module" for arm in record["arms"]):
        parts.append("module: one call of your module for all steps")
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
