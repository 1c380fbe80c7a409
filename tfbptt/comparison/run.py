"""A comparison: tune every arm alike on validation, repeat it over paired seeds, and judge."""

from dataclasses import asdict
from pathlib import Path

from tfbptt.comparison.findings import findings
from tfbptt.comparison.notes import notes_on, overflow_warning
from tfbptt.comparison.pace import pace
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.race import race_arms
from tfbptt.comparison.recommend import recommend
from tfbptt.comparison.refit import check_refit
from tfbptt.comparison.stages import Stages
from tfbptt.core.fingerprints import running
from tfbptt.core.machine import software
from tfbptt.core.records import COMPARISON, RESULT, write_record
from tfbptt.core.schemas import ComparisonRecord
from tfbptt.core.stored import refuse_other_code
from tfbptt.data.source import Source
from tfbptt.execution.launchers import IN_PROCESS
from tfbptt.execution.trials import Runner
from tfbptt.training.settings import Settings, code_of


def run_comparison(
    source: Source,
    settings: Settings,
    plan: Plan,
    folder: Path,
    runner: Runner = IN_PROCESS,
    refit_follows: bool = False,
) -> ComparisonRecord:
    """`settings.model` holds the options of all three models; its width is the hybrid's."""
    code = code_of(source, settings)
    refuse_other_code((each.parent for each in folder.rglob(RESULT)), code)
    with running(code, type(source)):
        stages = Stages(source, settings, plan, folder, runner)
        if refit_follows:
            check_refit(stages.dataset)
        return _compare(stages)


def _compare(stages: Stages) -> ComparisonRecord:
    settings, plan = stages.base, stages.plan
    stages.check_and_claim()
    baselines = stages.fit_baselines()
    winners = stages.tune(next((arm.settings for arm in baselines if arm.name == "linear"), {}))
    networks, ladder, fits = stages.train(winners)
    race = race_arms(fits)

    arms, data, metric = networks + baselines, stages.data, stages.metric
    dataset, description = data.dataset, stages.folder.asked
    inputs, targets = dataset.schema["inputs"], dataset.schema["targets"]
    found = findings(arms, metric, dataset.inputs > 0, plan.effort, ladder)
    entries = [arm.entry(metric) for arm in arms]
    record: ComparisonRecord = {
        "metric": metric,
        "unit": dataset.protocol.unit,
        "horizon": data.horizon,
        "ceiling": dataset.protocol.ceiling,
        "seeds": list(stages.seeds),
        "trials": max(1, *(len(arm.tuning) for arm in networks)),
        "validation_blocks": len(stages.folds),
        "findings": found,
        "arms": entries,
        "recommendation": recommend(arms, metric, ladder),
        "ladder": ladder.entries() if ladder else [],
        "overflow": overflow_warning(entries),
        "pace": pace(networks, metric),
        "race": race,
        "notes": [*stages.notes, *notes_on(arms, data, settings, plan)],
        "data": {**description["data"], "inputs": inputs, "targets": targets},
        "config": description["config"] | asdict(plan),
        "hardware": networks[0].records[0]["hardware"],
        **software(),
    }
    return write_record(stages.folder.path / COMPARISON, record)
