"""`tfbptt compare`: the models and the baselines on one data set."""

from dataclasses import dataclass, field, fields
from importlib.machinery import PathFinder
from pathlib import Path

from tfbptt.commands.config import GIVEN, settings_from, source_from, typed
from tfbptt.commands.request import Reply, Request
from tfbptt.comparison.plan import Plan
from tfbptt.core.fingerprints import classes_in
from tfbptt.core.records import COMPARISON, Record
from tfbptt.core.schemas import ArmRecord, ComparisonRecord, Finding
from tfbptt.core.stats import USELESS_INTERVAL, limits_of
from tfbptt.core.stored import OtherRun, read_setup
from tfbptt.core.timings import in_python_loop
from tfbptt.data.source import Source
from tfbptt.execution.launchers import InProcess
from tfbptt.execution.launchers.choice import run_on_all_cores, start_all_cores
from tfbptt.execution.trials import owning
from tfbptt.report.numbers import cell, four_digits
from tfbptt.report.summary import Prose, Summary, TextTable
from tfbptt.training.settings import Settings, as_stored_in, describe


@dataclass
class _OwnKeys:
    refit: bool = False
    fixed: list[str] = field(default_factory=list)


def run(request: Request) -> Reply:
    """Writes the record and its page. Unless a launcher is chosen, the runs share the cores."""
    source = as_stored_in(request.folder, source_from(request.keys["data"]))
    with owning(request.folder):
        return _compare(source, request)


def _compare(source: Source, request: Request) -> Reply:
    keys, folder = dict(request.keys), request.folder
    own = typed(_OwnKeys, {each.name: keys.pop(each.name) for each in fields(_OwnKeys)})
    plan = typed(Plan, {each.name: keys.pop(each.name) for each in fields(Plan)})
    settings = settings_from(keys, folder)
    plan.leave_alone(own.fixed, [*keys[GIVEN], *source.given_keys])
    runner = request.launcher or (InProcess() if _is_local(settings) else run_on_all_cores)
    if runner is run_on_all_cores and not (folder / COMPARISON).exists():
        fits = plan.seeds * len(plan.arm_names("rmse"))
        start_all_cores(settings.needs, fits * settings.steps * plan.effort)
    from tfbptt.comparison.refit import refit  # loads torch, while the workers do too
    from tfbptt.comparison.run import run_comparison
    from tfbptt.report.averaged_events import write_averaged_events
    from tfbptt.report.compare import write_compare_page

    record = run_comparison(source, settings, plan, folder, runner, own.refit)
    try:
        record = refit(record, source, folder, runner) if own.refit else record
    finally:
        page = write_compare_page(folder)
        write_averaged_events(folder)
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
    """The advice, one line for each finding, and one table. The page has the rest."""
    limits = limits_of(record["metric"])
    rows = [
        [
            arm["name"],
            f"{arm['diverged']} diverged" if arm["diverged"] else four_digits(arm["validation"]),
            cell(arm["forced"], limits),
            "overflowed" if arm.get("overflowed") else cell(arm["free"], limits),
            *_costs(arm),
        ]
        for arm in record["arms"]
    ]
    advised = record["recommendation"].get("run")
    if not any(advised in arm["runs"] for arm in record["arms"]):
        for rung in (each for each in record["ladder"] if advised in each["runs"]):
            scores = four_digits(rung["validation"]), "", cell(rung["free"], limits)
            rows.append(
                [f"advised: unroll {rung['unroll']}", *scores, "", "", four_digits(rung["span"])]
            )
    if ceiling := record["ceiling"]:
        rows.append(
            ["best possible", "", four_digits(ceiling["forced"]), four_digits(ceiling["free"])]
        )
    header = ["arm", "validation", "test, forced", "test, free", "weights", "train s", "span"]
    return [
        *map(Prose, filter(None, [record["recommendation"]["text"], record.get("overflow")])),
        "",
        *(Prose(_finding(each)) for each in record["findings"]),
        "",
        TextTable(header, rows),
        Prose(_caption(record)),
        *(Prose(f"note: {note}") for note in record["notes"]),
    ]


def _finding(finding: Finding) -> str:
    mean, low, high = (finding["ratio"][key] for key in ("mean", "low", "high"))
    if mean is None:
        return f"{finding['question']} {finding['answer']}. {finding['text']}"
    form = ".2f" if mean >= 0.1 else "#.2g"
    is_bounded = low and high and high < USELESS_INTERVAL * low
    bounds = f" ({low:{form}} to {high:{form}})" if is_bounded else ""
    line = f"{finding['question']} {finding['answer']}: error ratio {mean:{form}}{bounds}."
    return f"{line} {finding.get('beside_advice', '')}".rstrip()


def _costs(arm: ArmRecord) -> list[str]:
    if arm["kind"] != "network":
        return ["", "", ""]
    seconds = "-" if arm["train_s"] is None else f"{arm['train_s']:.2f}"
    return [
        four_digits(arm["parameters"]),
        seconds + "*" * _in_python_loop(arm),
        four_digits(arm["span"]),
    ]


def _in_python_loop(arm: ArmRecord) -> bool:
    model, _, rule = arm["name"].partition("+")
    return in_python_loop(arm["engine"] or "", model, rule or "always")


def _caption(record: ComparisonRecord) -> str:
    unit, seeds = f" in {record['unit']}" * bool(record["unit"]), len(record["seeds"])
    spread = f"± is the 95% interval over {seeds} seeds" if seeds > 1 else "from one seed"
    horizon, folds, race = record["horizon"], record["validation_blocks"], record["race"]
    length = f"{horizon:,} step{'s' * (horizon > 1)}" if horizon else "the whole part"
    engines = dict.fromkeys(filter(None, (arm["engine"] for arm in record["arms"])))
    sentences = [
        f"Scores are {record['metric'].upper()}{unit}; {spread}.",
        f"Forced is one step ahead; free is on own outputs, for {length}.",
        f"The tested models trained on all {folds} validation folds." * (folds > 1),
        "Span is the longest chain of dependent operations.",
        f"Times are from {record['hardware']['device_name']}, with engine {' and '.join(engines)}.",
        "* marks a Python loop." * any(map(_in_python_loop, record["arms"])),
        f"Do not trust the times: {race['disturbed']}." if race and race["disturbed"] else "",
        "The machine was shared." * (not race and record["hardware"].get("shared", False)),
    ]
    return " ".join(filter(None, sentences))
