"""Runs the claims' trials, judges them, and writes claims.json."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path

from tfbptt.claims.base import BOOK, SINCE, Claim, Trials, source_of
from tfbptt.claims.setup import Measurement, Setup
from tfbptt.claims.verdicts import QUALIFIED, with_control
from tfbptt.core.classes import path_of
from tfbptt.core.records import CLAIMS, RESULT, Record, write_record
from tfbptt.core.stats import CONFIDENCE
from tfbptt.execution.launchers import IN_PROCESS
from tfbptt.execution.trials import Runner, Trial


def run_claims(
    claims: Mapping[str, Claim],
    setup: Setup,
    folder: Path,
    runner: Runner = IN_PROCESS,
    commands: Mapping[str, str] = {},
) -> Record:
    """`commands` are those that repeat each claim, by its id."""
    plans = {name: claim.trials(setup) for name, claim in claims.items()}
    records = _run([each for plan in plans.values() for each in _flattened(plan)], folder, runner)

    def recorded(trials: Trial | list[Trial]) -> Record | list[Record]:
        if isinstance(trials, list):
            return [records[each.folder] for each in trials]
        return records[trials.folder]

    entries = []
    for name, plan in plans.items():
        entry = judged(claims[name], setup, {key: recorded(each) for key, each in plan.items()})
        trials = [each.folder.as_posix() for each in _flattened(plan)]
        entries.append({"id": name, **entry, "command": commands.get(name), "trials": trials})
    # Trials may have run on several machines, under a launcher or before an interruption.
    shared: Record = {"hardware": [], "versions": [], "commit": []}
    for record in records.values():
        for key, seen in shared.items():
            if record[key] not in seen:
                seen.append(record[key])
    summary = {"claims": entries, "config": asdict(setup), "confidence": CONFIDENCE, **shared}
    return write_record(folder / CLAIMS, summary)


def judged(claim: Claim, setup: Setup, records: Record) -> Record:
    """A claim's entry in claims.json, from its trials' records alone."""
    evidence, control = claim.cases(records)
    own, on_control = claim.judge(evidence), claim.judge(control)
    account = claim.account(setup, evidence, control)
    if own.verdict != QUALIFIED:
        account.counter_example = None
    return {
        "title": claim.title,
        "says": claim.says,
        "cites": claim.cites,
        "from_book": source_of(path_of(type(claim))) == BOOK,
        "since_book": source_of(path_of(type(claim))) == SINCE,
        **with_control(own, on_control).as_record(),
        "evidence": evidence,
        "control": {**on_control.as_record(), "evidence": control},
        "account": asdict(account),
        "config": asdict(claim),
    }


def _flattened(plan: Trials) -> list[Trial]:
    return [t for each in plan.values() for t in (each if isinstance(each, list) else [each])]


def _run(trials: list[Trial], folder: Path, runner: Runner) -> dict[Path, Record]:
    """Returns the records by relative folder. Each timed trial is a stage, so it runs alone."""
    stages: dict[str, dict[Path, Trial]] = {"measuring": {}, "training": {}}
    for trial in trials:
        placed = replace(trial, folder=folder / trial.folder)
        title = "measuring" if isinstance(trial, Measurement) else "training"
        if isinstance(trial, Measurement) and trial.timed:
            title = f"timing {trial.method.__qualname__}"
            if (placed.result() or {}).get("disturbed"):
                (placed.folder / RESULT).unlink()  # the machine may be quiet now
        stages.setdefault(title, {})[trial.folder] = placed
    records: dict[Path, Record] = {}
    for title, stage in stages.items():
        if stage:
            records.update(zip(stage, runner(title, list(stage.values())), strict=True))
    return records
