"""The stages of a comparison that train something: the baselines, the search and the arms."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tfbptt.baselines import baselines_for
from tfbptt.comparison.arm_settings import Sizes, arm_settings, scaled, tuned_values
from tfbptt.comparison.arms import Arm
from tfbptt.comparison.baseline import BaselineFit
from tfbptt.comparison.candidates import Candidates
from tfbptt.comparison.choice import NO_CHOICE, Choice, Scored, choose
from tfbptt.comparison.folder import Folder
from tfbptt.comparison.ladder import Ladder, unroll_lengths
from tfbptt.comparison.own import Lineup, own_lineup
from tfbptt.comparison.plan import Plan
from tfbptt.comparison.search import ArmTrial, Search, Trials, Winner, shares_of
from tfbptt.comparison.validating import Validator
from tfbptt.core.machine import pick_device
from tfbptt.core.options import ModuleOptions
from tfbptt.core.records import Record, digest
from tfbptt.data.folds import folds_of, joined, without_test_rows
from tfbptt.data.source import Source
from tfbptt.data.windows import Windows
from tfbptt.execution.trials import Runner, Trial
from tfbptt.network.forcing import Forcing
from tfbptt.training.build import check_on, checked_network, windows_for
from tfbptt.training.defaults import Defaults
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings, describe
from tfbptt.training.subjects import for_optimizer


class _Entrant(NamedTuple):
    """An arm, or a rung of the ladder."""

    name: str
    winner: Winner  # of the search that chose its settings
    place: Path  # of its runs, less the seed
    unroll: int | None = None


class Stages:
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
        # Every default and every choice is made from this copy, which lacks the test rows.
        self.blind = Windows(source, dataset=without_test_rows(dataset, source))
        self.defaults = Defaults(base, self.blind, plan.given, plan.tune, plan.adapts)
        others = []  # the folds that are cut from the training rows
        if plan.adapts:
            others = folds_of(dataset, self.defaults.delayed_reach, source.horizon)
        # The baselines are refitted wherever the networks are.
        refits = base.refit_steps or (others and "refit_steps" not in plan.given)
        if refits and dataset.is_tabular and not dataset.refit:
            dataset = replace(dataset, refit=joined(dataset, dataset.validation))
        # The last fold is the data itself, which holds out its validation part.
        self.folds = [replace(e, few_origins=not lineup.foldable) for e in (*others, dataset)]
        self.dataset = self.folds[-1]
        self.data = Windows(source, dataset=self.dataset)
        self.sizes = Sizes(base, self.data)
        self.validate = Validator(folder, source, self.folds, runner)
        # Each model has one search for teacher forcing, and one for all of its other rules.
        self.searcher_of = {name: self._searcher(name) for name in self.names}

    def _searcher(self, arm: str) -> str:
        model, closed, _ = arm.partition("+")
        alike = [each for each in self.names if closed and each.startswith(f"{model}+")] or [arm]
        return min(alike, key=lambda each: not each.endswith("+never"))

    def check_and_claim(self) -> None:
        """Refuses bad settings, and another comparison's folder, before anything is written."""
        self.plan.check_forcing_keys(self.base, self.names)
        for settings in self._search({}, self.names).first_trials().values():
            self._check(settings)
        first = self.sizes.matched({name: self._settings(name, {}) for name in self.names})
        fits = (self._fit(Path(name, "trial0"), s, self.base.seed) for name, s in first.items())
        self.folder.claim(self.plan, [*fits, *self._baseline_fits().values()])

    def _check(self, settings: Settings) -> None:
        data, name = windows_for(self.source, settings, self.dataset), settings.device.name
        # A run on a GPU may be sent to another machine, so only a CPU's engine is checked here.
        if name != "gpu" and (here := pick_device(name)).type == "cpu":
            check_on(here, settings, data)
        else:
            checked_network(settings, data)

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
                Choice(*each.get("choice", NO_CHOICE)),
            )
            for name, each in self._run("Baselines", fits).items()
        ]

    def tune(self, linear: Record) -> dict[str, Winner]:
        """Each arm's best trial. The trials may build on the `linear` baseline's recipe."""
        found = self._search(linear, list(dict.fromkeys(self.searcher_of.values()))).winners()
        return {name: found[searcher] for name, searcher in self.searcher_of.items()}

    def _search(self, linear: Record, arms: list[str]) -> Search:
        context = min(each.context for each in (self.blind.dataset, *self.folds[:-1]))
        candidates, seed = Candidates(self.defaults, self.plan, linear, context), self.base.seed
        shares = shares_of(self.plan, self.metric, self.defaults.starts_with_lbfgs)
        first = scaled(self._settings(arms[0], {}), self.plan.effort)
        fits_to_come = self.plan.seeds * len(self.folds) * len(self.names)
        rounds = itertools.count(1)

        def sized(arm: str, change: Record) -> Settings:
            return self.sizes.matched({arm: self._settings(arm, change)})[arm]

        def validate(asked: Trials, share: float) -> Mapping[ArmTrial, Scored]:
            fits = {key: replace(scaled(each, share), seed=seed) for key, each in asked.items()}
            to_come = fits_to_come * first.steps * first.passes
            return self.validate(f"Tuning, round {next(rounds)}", fits, len(self.folds), to_come)

        return Search(arms, candidates, sized, validate, self.metric, shares)

    def _settings(self, arm: str, change: Record, unroll: int | None = None) -> Settings:
        settings = arm_settings(self.defaults.settings(change), arm, self.data, unroll)
        # The defaults did this before the arm's rule was known, and `detached` needs other values.
        settings = for_optimizer(settings, {*self.plan.given, *change})
        if len(self.folds) == 1:
            return settings
        # A checkpoint that a fold chose would flatter that fold's score.
        values: Record = {"keep": "last", "refit_steps": -(-settings.steps // 2)}
        return replace(settings, **{k: v for k, v in values.items() if k not in self.plan.given})

    def train(
        self, winners: dict[str, Winner]
    ) -> tuple[list[Arm], Ladder | None, list[tuple[Arm, Fit]]]:
        """Gives the networks' arms, the ladder, and each arm and rung with a job to time it by."""
        model, rungs = self._rungs(winners)
        if rungs and (detached := f"{model}+detached") in winners:
            winners = winners | {detached: rungs[1].winner}
        entrants: dict[str | int, _Entrant] = {
            name: _Entrant(name, each, Path(name, f"trial{each.number}"))
            for name, each in winners.items()
        }
        entrants.update(rungs.items())
        every = self.sizes.matched(
            {key: self._settings(e.name, e.winner.change, e.unroll) for key, e in entrants.items()}
        )
        # An end of the ladder is often an arm as well, and is then trained once.
        firsts: dict[str, str | int] = {}
        same_as = {key: firsts.setdefault(digest(every[key].config()), key) for key in every}
        # Seed by seed, so that a machine that slows down meanwhile slows every arm alike.
        fits = {
            (key, seed): self._fit(entrants[key].place, every[key], seed)
            for seed in self.seeds
            for key in firsts.values()
        }
        asked = {key: fit.settings for key, fit in fits.items()}
        to_come = sum(fit.steps for fit in fits.values())
        folds = self.validate("Cross-validating", asked, len(self.folds) - 1, to_come)
        done = self._run("Training", fits)
        arms = {
            key: Arm(
                entrants[key].name,
                "network",
                {self.folder.name_of(fits[key, seed]): done[key, seed] for seed in self.seeds},
                tuned_values(fits[key, self.base.seed].settings),
                entrants[key].winner.tuning,
                [folds[key, seed] for seed in self.seeds],
                entrants[key].winner.choice,
            )
            for key in firsts.values()
        }
        ladder = Ladder(model, {k: arms[same_as[k]] for k in rungs}, self.metric) if rungs else None
        timed = [(arm, fits[key, self.base.seed]) for key, arm in arms.items()]
        return [arms[name] for name in self.names], ladder, timed

    def _rungs(self, winners: dict[str, Winner]) -> tuple[str, dict[int, _Entrant]]:
        """The ladder's model, and its rungs, which all get the settings of the better end.

        Both ends must be among the arms. The output-recurrent net is preferred, since a hidden
        state can hide the faults of teacher forcing.
        """
        both = (m for m in ("output_recurrent", "hybrid") if winners.keys() >= {m, f"{m}+never"})
        if not (model := next(both, "")):
            return "", {}
        ends = model, f"{model}+never"
        winner = winners[ends[choose(self.metric, [winners[e].scores for e in ends], lead=0)[0]]]
        settings = self._settings(ends[1], winner.change)
        data = windows_for(self.source, settings, self.dataset)
        top = Forcing(**settings.forcing).unroll_at(ModuleOptions(**data.spec), data.length)
        return model, {
            k: _Entrant(
                ends[k > 1], winner, Path("ladder", f"unroll{k}"), k if 1 < k < top else None
            )
            for k in (unroll_lengths(top) if top > 1 else ())
        }

    def _fit(self, place: Path, settings: Settings, seed: int) -> Fit:
        settings = replace(scaled(settings, self.plan.effort), seed=seed)
        folder = place.with_name(f"{place.name}-seed{seed}")
        return self.folder.placed(Fit(folder, self.source, settings, self.dataset))

    def _baseline_fits(self) -> dict[str, BaselineFit]:
        given = self.source, self.plan.trials, self.base.threads, self.dataset, self.folds[:-1]
        return {
            name: self.folder.placed(BaselineFit(Path(name), name, *given))
            for name in baselines_for(self.blind.dataset)
        }

    def _run(self, title: str, trials: Mapping[Any, Trial]) -> dict[Any, Any]:
        """Each trial's record, under its key."""
        return dict(zip(trials, self.runner(title, list(trials.values())), strict=True))
