"""A comparison: tune every arm alike on validation, repeat it over paired seeds, and judge."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tfbptt.baselines import baselines_for
from tfbptt.comparison.arms import Arm, pooled_score
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.comparison.candidates import candidates
from tfbptt.comparison.findings import findings
from tfbptt.comparison.folder import Folder
from tfbptt.comparison.matching import match_parameters
from tfbptt.comparison.notes import notes_on
from tfbptt.comparison.pace import pace
from tfbptt.comparison.plan import Plan, arm_settings, check_forcing_keys, scaled, shown
from tfbptt.comparison.race import race_arms
from tfbptt.comparison.recommend import recommend
from tfbptt.comparison.search import Key, ValidationFit, halve, shares_of, steps_of
from tfbptt.core.machine import pick_device, software
from tfbptt.core.records import COMPARISON, Record, write_record
from tfbptt.core.schemas import ComparisonRecord
from tfbptt.data.folds import folds_of
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows
from tfbptt.execution.trials import Runner, Trial, run_serially
from tfbptt.scoring.scores import badness
from tfbptt.training.build import check_on, checked_network, windows_for
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings, describe, validation_score

Tuning = dict[Key, Record]  # each trial's validation score


def run_comparison(
    source: Source, base: Settings, plan: Plan, folder: Path, run: Runner = run_serially
) -> ComparisonRecord:
    """`base.model` holds the options of all three models; its width is the hybrid's."""
    return _Comparison(source, base, plan, folder, run).record()


class _Comparison:
    def __init__(
        self, source: Source, base: Settings, plan: Plan, folder: Path, run: Runner
    ) -> None:
        self.source, self.base, self.plan, self.run = source, base, plan, run
        self.data = Windows(source)
        self.dataset, self.metric = self.data.dataset, self.data.dataset.protocol.metric
        self.description = describe(source, base, self.dataset)
        self.folder = Folder(folder, self.description["identity"])
        self.names = plan.arm_names(self.metric)
        self.seeds = range(base.seed, base.seed + plan.seeds)
        self.folds = folds_of(self.dataset) if plan.search == "halving" else []
        check_forcing_keys(base, plan, self.names)

    def record(self) -> ComparisonRecord:
        # Bad settings are refused before anything runs. Halving's trials build on the linear
        # baseline's recipe, so they are planned again once that is known.
        settings = self._trials(None)
        self.folder.claim()
        baselines = self._baselines()
        if self.plan.search == "halving":
            settings = self._trials(baselines[-1].settings)
        chosen, tuning = (self._halved if self.plan.search == "halving" else self._full)(settings)
        networks, fits = self._networks(settings, chosen, tuning)
        arms, data, protocol = networks + baselines, self.data, self.dataset.protocol
        race = race_arms(fits, [each for arm in networks for each in arm.records])
        for arm in networks:
            arm.raced_ms = race["step_ms"][arm.name] if race else None
        config = self.description["config"]
        del config["forcing"]["name"]  # each arm has a rule of its own
        if not config["forcing"]:
            del config["forcing"]
        columns = {key: self.dataset.schema[key] for key in ("inputs", "targets")}
        found = findings(arms, self.metric, self.dataset.inputs > 0, self.plan.effort)
        record: ComparisonRecord = {
            "metric": self.metric,
            "unit": protocol.unit,
            "horizon": data.horizon,
            "ceiling": protocol.ceiling,
            "seeds": list(self.seeds),
            "trials": len(settings) // len(self.names),
            "validation_blocks": 1 + len(self.folds),
            "findings": found,
            "arms": [arm.entry(self.metric) for arm in arms],
            "recommendation": recommend(arms, self.metric, found[0]["verdict"] == "helps"),
            "pace": pace(networks, self.metric),
            "race": race,
            "notes": list(notes_on(networks, data, self.base, self.plan, len(self.folds))),
            "data": self.description["data"] | columns,
            "config": config | asdict(self.plan),
            "hardware": networks[0].records[0]["hardware"],
            **software(),
        }
        return write_record(self.folder.path / COMPARISON, record)

    def _trials(self, linear: Record | None) -> dict[Key, Settings]:
        """Every arm's settings for each trial, all checked before any of them trains."""
        context = min(each.context for each in (self.dataset, *self.folds))
        changes = candidates(self.base, self.data, self.plan, linear, context)
        keys = [(name, trial) for trial in range(len(changes)) for name in self.names]
        trials = [arm_settings(self.base, name, changes[n], self.data) for name, n in keys]
        # Under halving each trial is sized alone, so that adding trials changes no earlier one.
        # `_networks` then matches the winners to each other.
        matched = self._matched(trials, together=self.plan.search == "full")
        for settings in matched:
            data, name = windows_for(self.source, settings, self.dataset), settings.device.name
            # A GPU fit may run on another machine, so only a CPU's engine can be checked here.
            if name != "gpu" and (here := pick_device(name)).type == "cpu":
                check_on(here, settings, data)
            else:
                checked_network(settings, data)
        return dict(zip(keys, matched, strict=True))

    def _matched(self, trials: Sequence[Settings], together: bool = True) -> list[Settings]:
        reference = arm_settings(self.base, "hybrid", {}, self.data)
        return match_parameters(trials, reference, self.data, together)

    def _done(self, title: str, trials: Mapping[Any, Trial], later: float = 0) -> dict[Any, Any]:
        """Each trial's record, under its key. `later` is the steps of the stages to come."""
        records = self.run(title, list(trials.values()), round(later))
        return dict(zip(trials, records, strict=True))

    def _baselines(self) -> list[Arm]:
        """The linear one is the last."""
        given = self.source, self.plan.trials, self.base.threads, self.dataset, self.folds
        fits = {
            name: self.folder.placed(BaselineFit(Path(name), name, *given))
            for name in baselines_for(self.dataset)
        }
        return [
            Arm(
                name,
                "baseline",
                {self.folder.name_of(fits[name]): each},
                each["recipe"],
                each["tuning"],
                [each.get("folds", [])],
            )
            for name, each in self._done("Baselines", fits).items()
        ]

    def _fit(self, key: Key, settings: Settings, seed: int) -> Fit:
        settings = replace(scaled(settings, self.plan.effort), seed=seed)
        place = Path(key[0], f"trial{key[1]}-seed{seed}")
        return self.folder.placed(Fit(place, self.source, settings, self.dataset))

    def _on_fold(self, key: Key, settings: Settings, fold: int) -> ValidationFit:
        place = Path(
            "search", key[0], f"trial{key[1]}-steps{settings.steps}-seed{settings.seed}-block{fold}"
        )
        dataset = [self.dataset, *self.folds][fold]
        return self.folder.placed(ValidationFit(place, self.source, settings, dataset, fold))

    def _full(self, settings: dict[Key, Settings]) -> tuple[dict[str, int], Tuning]:
        """The tuning fits serve as the first seed. Without tuning, all seeds go out at once."""
        trials, scores = range(len(settings) // len(self.names)), {}
        if len(trials) > 1:
            fits = {key: self._fit(key, each, self.base.seed) for key, each in settings.items()}
            later = sum(each.steps for each in fits.values()) / len(trials) * (self.plan.seeds - 1)
            scores = {k: validation_score(v) for k, v in self._done("Tuning", fits, later).items()}
        chosen = {
            name: min(trials, key=lambda n: badness(self.metric, scores.get((name, n))))
            for name in self.names
        }
        return chosen, {key: {"validation": score} for key, score in scores.items()}

    def _halved(self, settings: dict[Key, Settings]) -> tuple[dict[str, int], Tuning]:
        shares, folds = shares_of(self.metric, self.plan.effort), range(1 + len(self.folds))
        costs = steps_of(len(settings) // len(self.names), shares)
        one_each = len(folds) * sum(settings[name, 0].steps for name in self.names)

        def validate(number: int, alive: dict[Key, Settings]) -> dict[Key, float | None]:
            fits = {
                (key, fold): self._on_fold(key, scaled(each, shares[number]), fold)
                for key, each in alive.items()
                for fold in folds
            }
            later = one_each * (sum(costs[number + 1 :]) + self.plan.effort * self.plan.seeds)
            done = self._done(f"Tuning, round {number + 1} of {len(shares)}", fits, later)
            return {
                key: pooled_score(self.metric, [done[key, fold]["validation"] for fold in folds])
                for key in alive
            }

        return halve(settings, shares, self.metric, validate)

    def _networks(
        self, settings: dict[Key, Settings], chosen: dict[str, int], tuning: Tuning
    ) -> tuple[list[Arm], dict[str, Fit]]:
        """The arms at their chosen settings, and a fit of each."""
        final = {key: settings[key] for key in chosen.items()}
        if self.plan.search == "halving":
            final = dict(zip(final, self._matched(list(final.values())), strict=True))
        fits: dict[tuple[str, int, int], Fit] = {}
        # Seed by seed, so that a machine that slows down meanwhile slows every arm alike.
        for seed in self.seeds:
            for key, each in final.items():
                fit = fits[key[0], seed, 0] = self._fit(key, each, seed)
                for fold in range(1, 1 + len(self.folds)):
                    fits[key[0], seed, fold] = self._on_fold(key, fit.settings, fold)
        done, first = self._done("Training", fits), {n: fits[n, self.base.seed, 0] for n in chosen}
        arms = [
            Arm(
                name,
                "network",
                {self.folder.name_of(fits[name, s, 0]): done[name, s, 0] for s in self.seeds},
                shown(first[name].settings),
                [{"settings": shown(settings[k]), **v} for k, v in tuning.items() if k[0] == name],
                [
                    [done[name, s, n + 1]["validation"] for n in range(len(self.folds))]
                    for s in self.seeds
                ],
            )
            for name in chosen
        ]
        return arms, first
