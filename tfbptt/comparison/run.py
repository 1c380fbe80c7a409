"""A comparison: tune every arm alike on validation, repeat it over paired seeds, and judge.

`_compare` has the stages in order, and `_Stages._fit` makes each fit that they train.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tfbptt.baselines import baselines_for
from tfbptt.comparison.arms import Arm, pooled_score
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.comparison.candidates import candidates
from tfbptt.comparison.findings import findings
from tfbptt.comparison.folder import Folder
from tfbptt.comparison.notes import notes_on, overflow_warning
from tfbptt.comparison.own import Lineup, own_lineup
from tfbptt.comparison.pace import pace
from tfbptt.comparison.plan import Plan, arm_settings, matched, scaled, tuned_values
from tfbptt.comparison.race import race_arms
from tfbptt.comparison.recommend import recommend
from tfbptt.comparison.refit import check_refit
from tfbptt.comparison.search import ArmTrial, ValidationFit, cost_of_rounds, halve, rounds_of
from tfbptt.core.fingerprints import running
from tfbptt.core.machine import pick_device, software
from tfbptt.core.records import COMPARISON, RESULT, Record, write_record
from tfbptt.core.schemas import ComparisonRecord
from tfbptt.core.stored import refuse_other_code
from tfbptt.data.folds import folds_of, without_test_rows
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows
from tfbptt.execution.launchers import IN_PROCESS
from tfbptt.execution.trials import Runner, Trial
from tfbptt.training.build import check_on, checked_network, windows_for
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings, code_of, describe, validation_score

Trials = dict[ArmTrial, Settings]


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
        stages = _Stages(source, settings, plan, folder, runner)
        if refit_follows:
            check_refit(stages.dataset)
        return _compare(stages)


def _compare(stages: "_Stages") -> ComparisonRecord:
    settings, plan = stages.base, stages.plan
    stages.check_and_claim()
    baselines = stages.fit_baselines()
    trials = stages.plan_trials(next((a.settings for a in baselines if a.name == "linear"), None))
    winners, tuning = stages.tune(trials)
    networks, fits = stages.train(winners, tuning)
    race = race_arms(fits, [each for arm in networks for each in arm.records])
    for arm in networks:
        arm.raced_ms = race["step_ms"][arm.name] if race else None

    arms, data, metric = networks + baselines, stages.data, stages.metric
    dataset, description = data.dataset, stages.folder.asked
    inputs, targets = dataset.schema["inputs"], dataset.schema["targets"]
    found = findings(arms, metric, dataset.inputs > 0, plan.effort)
    entries = [arm.entry(metric) for arm in arms]
    record: ComparisonRecord = {
        "metric": metric,
        "unit": dataset.protocol.unit,
        "horizon": data.horizon,
        "ceiling": dataset.protocol.ceiling,
        "seeds": list(stages.seeds),
        "trials": len(trials) // len(networks),
        "validation_blocks": len(stages.blocks),
        "findings": found,
        "arms": entries,
        "recommendation": recommend(arms, metric, found[0]["verdict"] == "helps"),
        "overflow": overflow_warning(entries),
        "pace": pace(networks, metric),
        "race": race,
        "notes": [*stages.notes, *notes_on(arms, data, settings, plan, len(stages.blocks) - 1)],
        "data": {**description["data"], "inputs": inputs, "targets": targets},
        "config": description["config"] | asdict(plan),
        "hardware": networks[0].records[0]["hardware"],
        **software(),
    }
    return write_record(stages.folder.path / COMPARISON, record)


class _Stages:
    def __init__(
        self, source: Source, base: Settings, plan: Plan, folder: Path, runner: Runner
    ) -> None:
        self.source, self.base, self.plan, self.runner = source, base, plan, runner
        dataset = source.read()
        self.metric, self.seeds = dataset.protocol.metric, range(base.seed, base.seed + plan.seeds)
        description = describe(source, base, dataset)
        del description["config"]["forcing"]["name"]  # each arm has a rule of its own
        if not description["config"]["forcing"]:
            del description["config"]["forcing"]
        self.folder = Folder(folder, description)
        if self.folder.stored:
            plan.go_on_with(self.folder.stored["config"].get("tune"))
        lineup = Lineup(plan.arm_names(self.metric))
        if base.model.get("network"):
            lineup = own_lineup(base, plan, Windows(source, dataset=dataset))
        self.names, self.notes = lineup.arms, lineup.notes
        # The data, and then its versions whose validation part is an earlier block of rows.
        blocks = [dataset, *(folds_of(dataset) if plan.adapts else ())]
        self.blocks = [replace(each, few_origins=not lineup.foldable) for each in blocks]
        self.dataset = self.blocks[0]
        self.data = Windows(source, dataset=self.dataset)
        self.blind = Windows(source, dataset=without_test_rows(self.dataset, source))

    def check_and_claim(self) -> None:
        """Refuses bad settings, and another comparison's folder, before anything is written."""
        self.plan.check_forcing_keys(self.base, self.names)
        trials = self.plan_trials(linear=None)
        first = self._winners(trials, dict.fromkeys(self.names, 0))
        fits = (self._fit(key, each, self.base.seed) for key, each in first.items())
        self.folder.claim(self.plan, [*fits, *self._baseline_fits().values()])

    def fit_baselines(self) -> list[Arm]:
        fits = self._baseline_fits()
        return [
            Arm(
                name,
                "baseline",
                {self.folder.name_of(fits[name]): each},
                each["recipe"],
                each["tuning"],
                [each["folds"]],
            )
            for name, each in self._run("Baselines", fits).items()
        ]

    def plan_trials(self, linear: Record | None) -> Trials:
        """Every arm's settings for each trial, which may build on the `linear` baseline's."""
        context = min(each.context for each in (self.blind.dataset, *self.blocks[1:]))
        changes = candidates(self.base, self.blind, self.plan, linear, context)
        trials = {
            (name, number): arm_settings(self.base, name, change, self.data)
            for number, change in enumerate(changes)
            for name in self.names
        }
        # A full search keeps its tuning fits, so they must match each other. Halving sizes each
        # trial alone, so that adding trials changes no earlier one, and then matches the winners.
        trials = matched(trials, self.base, self.data, together=not self.plan.adapts)
        for settings in trials.values():
            data, name = windows_for(self.source, settings, self.dataset), settings.device.name
            # A GPU fit may run on another machine, so only a CPU's engine can be checked here.
            if name != "gpu" and (here := pick_device(name)).type == "cpu":
                check_on(here, settings, data)
            else:
                checked_network(settings, data)
        return trials

    def tune(self, trials: Trials) -> tuple[Trials, dict[ArmTrial, Record]]:
        """Each arm's best trial, and every trial's entry in the record."""
        plan, blocks = self.plan, range(len(self.blocks))
        rounds = rounds_of(plan, self.metric)
        costs = cost_of_rounds(len(trials) // len(self.names), rounds)
        one_each = len(blocks) * sum(trials[name, 0].steps for name in self.names)

        def validate(number: int, alive: Trials) -> dict[ArmTrial, float | None]:
            share = rounds[number]
            fits = {
                (key, block): self._fit(key, each, self.base.seed, block, share)
                for key, each in alive.items()
                for block in blocks
            }
            kept = share == plan.effort  # then the winner's fit serves as its first seed
            to_come = one_each * (sum(costs[number + 1 :]) + plan.effort * (plan.seeds - kept))
            title = f"Tuning, round {number + 1} of {len(rounds)}" if rounds[1:] else "Tuning"
            done = self._run(title, fits, to_come)
            return {
                key: validation_score(done[key, 0])
                if kept
                else pooled_score(self.metric, [done[key, n]["validation"] for n in blocks])
                for key in alive
            }

        chosen, scores = halve(trials, rounds, self.metric, validate)
        tuning = {key: {"settings": tuned_values(trials[key]), **scores[key]} for key in scores}
        for key in () if plan.adapts else tuning:  # a full search's trials are whole runs
            tuning[key]["run"] = self.folder.name_of(self._fit(key, trials[key], self.base.seed))
        return self._winners(trials, chosen), tuning

    def train(
        self, winners: Trials, tuning: dict[ArmTrial, Record]
    ) -> tuple[list[Arm], dict[str, Fit]]:
        """The networks' arms, and a fit of each."""
        blocks = range(len(self.blocks))
        # Seed by seed, so that a machine that slows down meanwhile slows every arm alike.
        fits = {
            (key[0], seed, block): self._fit(key, each, seed, block)
            for seed in self.seeds
            for key, each in winners.items()
            for block in blocks
        }
        done = self._run("Training", fits)
        first = {name: fits[name, self.base.seed, 0] for name in self.names}
        arms = [
            Arm(
                name,
                "network",
                {self.folder.name_of(fits[name, s, 0]): done[name, s, 0] for s in self.seeds},
                tuned_values(first[name].settings),
                [entry for (arm, _), entry in tuning.items() if arm == name],
                [[done[name, s, n]["validation"] for n in blocks[1:]] for s in self.seeds],
            )
            for name in self.names
        ]
        return arms, first

    def _winners(self, trials: Trials, chosen: dict[str, int]) -> Trials:
        winners = {key: trials[key] for key in chosen.items()}
        return matched(winners, self.base, self.data) if self.plan.adapts else winners

    def _fit(
        self, key: ArmTrial, settings: Settings, seed: int, block: int = 0, share: float = 0
    ) -> Fit:
        """For `share` times the configured steps, or else the plan's effort times them.

        A whole fit on the data itself keeps its model. Any other keeps only its validation score.
        """
        (arm, trial), share = key, share or self.plan.effort
        settings = replace(scaled(settings, share), seed=seed)
        if share == self.plan.effort and block == 0:
            place = Path(arm, f"trial{trial}-seed{seed}")
            return self.folder.placed(Fit(place, self.source, settings, self.dataset))
        place = Path("search", arm, f"trial{trial}-steps{settings.steps}-seed{seed}-block{block}")
        fit = ValidationFit(place, self.source, settings, self.blocks[block], block)
        return self.folder.placed(fit)

    def _baseline_fits(self) -> dict[str, BaselineFit]:
        given = self.source, self.plan.trials, self.base.threads, self.dataset, self.blocks[1:]
        return {
            name: self.folder.placed(BaselineFit(Path(name), name, *given))
            for name in baselines_for(self.blind.dataset)
        }

    def _run(
        self, title: str, trials: Mapping[Any, Trial], steps_to_come: float = 0
    ) -> dict[Any, Any]:
        """Each trial's record, under its key."""
        records = self.runner(title, list(trials.values()), round(steps_to_come))
        return dict(zip(trials, records, strict=True))
