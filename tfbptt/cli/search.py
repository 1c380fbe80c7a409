"""`hydra/sweeper=optuna`: Optuna proposes the points, and learns from their validation scores.

The folder stores the proposed points, and each run stores its score. So a search that is started
again goes through the same points, and skips those that have ended.
"""

import json
import math
import shlex
from collections import Counter
from typing import TYPE_CHECKING, Any

import yaml
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from hydra.errors import InstantiationException
from hydra.utils import instantiate

from tfbptt.cli.grid import values_of
from tfbptt.cli.jobs import MAX_RUNS, Jobs, Point
from tfbptt.cli.sweep import FitSweep, early_stop
from tfbptt.commands.request import DIVERGED, FAILED
from tfbptt.core.errors import UserError, check_range
from tfbptt.core.records import Record, digest, read_record, write_atomically, write_record
from tfbptt.execution.terminal import note, say
from tfbptt.execution.trials import ENDED, owning
from tfbptt.report.numbers import four_digits
from tfbptt.training.settings import validation_score

if TYPE_CHECKING:
    from tfbptt.cli.app import Command

try:
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
except ImportError:
    raise UserError("hydra/sweeper=optuna needs Optuna. Run `pip install optuna`.") from None

PROPOSED = "search.json"
RESULTS = "optimization_results.yaml"
_FEWEST_AT_ONCE = 4  # trials in one wave, if the launcher can run that many at once


def search(command: "Command", jobs: Jobs) -> int:
    if command.name != "train":
        raise UserError(f"Optuna searches the keys of `tfbptt train`, not of {command.name}.")
    options, sweep = jobs.options, FitSweep(jobs)
    space = {key: _range(each) for key, each in jobs.overrides.items() if each.is_sweep_override()}
    if not space:
        raise UserError("There is nothing to search. Give a key a range: 'lr=interval(0.001,0.1)'.")
    width = sweep.launcher.at_once() if options["n_jobs"] is None else options["n_jobs"]
    for key, value in (("n_trials", options["n_trials"]), ("n_jobs", width)):
        check_range(
            f"hydra.sweeper.{key}", value if type(value) is int else str(value), 1, MAX_RUNS
        )
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    file, name = jobs.folder / PROPOSED, digest(list(map(repr, sorted(space.items()))))
    found: list[tuple[Point, str, Record]] = []  # with its folder's name and its record
    with owning(jobs.folder):
        stored = read_record(file) if file.exists() else {}
        # Another sampler or seed is another search, with proposals of its own.
        if stored.setdefault(f"sampler of {name}", options["sampler"]) != options["sampler"]:
            name = digest([name, options["sampler"]])
        proposed = stored.setdefault(name, [])
        while len(found) < options["n_trials"]:
            size = min(width, _most_at_once(options["sampler"], len(found)))
            numbers = range(len(found), min(len(found) + size, options["n_trials"]))
            asked = [_ask(study, space, options["sampler"], proposed, n) for n in numbers]
            points = [_point(jobs, each.params) for each in asked]
            trials = sweep.plan(points)
            write_record(file, stored)
            records = sweep.run(f"trial {numbers[0]}" + f" to {numbers[-1]}" * (size > 1), trials)
            found += zip(points, (each.folder.name for each in trials), records, strict=True)
            maximize = _maximizing([record for _, _, record in found], options["direction"])
            for trial, point, record in zip(asked, points, records, strict=True):
                _tell(study, trial, record, maximize)
                note(
                    f"trial {trial.number}: {_words(point)}: {_outcome(record)}{early_stop(record)}"
                )
    code = sweep.sum_up()
    scored = [each for each in study.trials if each.value is not None and each.value < math.inf]
    if not scored:
        return code or DIVERGED
    _announce(jobs, *found[min(scored, key=lambda each: each.value or 0).number])
    if options["storage"]:
        _copy(study, options["storage"], options["study_name"] or jobs.folder.name)
    return FAILED if code == FAILED else 0  # a trial that diverges is normal in a search


def _most_at_once(sampler: Record, ended: int) -> int:
    """The size of the next wave. A sampler learns only from ended trials, so waves start small."""
    if str(sampler.get("_target_")).endswith(".RandomSampler"):
        return MAX_RUNS
    random = sampler.get("n_startup_trials")
    return max(random - ended if isinstance(random, int) else 0, _FEWEST_AT_ONCE, ended // 2)


def _range(override: Override) -> Any:
    sweep = override.value()
    if not isinstance(sweep, IntervalSweep | RangeSweep):
        return CategoricalDistribution(values_of(override))
    try:
        if isinstance(sweep, IntervalSweep):
            whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
            kind: Any = IntDistribution if whole else FloatDistribution
            return kind(sweep.start, sweep.end, log="log" in sweep.tags)
        values = sorted(json.loads(each) for each in values_of(override))
        kind = IntDistribution if isinstance(values[0], int) else FloatDistribution
        return kind(values[0], values[-1], step=abs(sweep.step or 1))
    except ValueError as error:
        raise UserError(f"{override.input_line} cannot be searched: {error}") from None


def _ask(study: Any, space: Record, sampler: Record, proposed: list[Record], number: int) -> Any:
    # A seed for each trial, so that a search proposes the same whether or not it was stopped.
    # It is a hash, so that the trials of two searches share no seed.
    own = int(digest([sampler.get("seed"), number]), 16) % 2**32
    seed = {"seed": own} if isinstance(sampler.get("seed"), int) else {}
    try:
        study.sampler = instantiate(sampler | seed)
    except InstantiationException as error:
        raise UserError(f"hydra.sweeper.sampler cannot be built: {error.__cause__}.") from None
    if number < len(proposed):
        study.enqueue_trial(proposed[number])
    trial = study.ask(space)
    proposed[number : number + 1] = [trial.params]
    return trial


def _point(jobs: Jobs, params: Record) -> Point:
    varied = {key: str(each) for key, each in params.items()}
    short = {key: f"{each:.4g}" for key, each in params.items() if isinstance(each, float)}
    return jobs.point(varied, varied | short)


def _maximizing(records: list[Record], direction: str | None) -> bool:
    scales = {(r["accuracy"]["metric"], r["accuracy"]["unit"]) for r in records if "accuracy" in r}
    if len(scales) > 1:
        raise UserError(
            "The trials have different metrics, so they cannot be ranked. Search on one data set."
        )
    maximize = any(metric == "accuracy" for metric, _ in scales)
    if scales and direction not in (None, "maximize" if maximize else "minimize"):
        raise UserError(
            f"hydra.sweeper.direction={direction} does not seek the best {min(scales)[0]}. Leave "
            "it out: it follows from the metric."
        )
    return maximize


def _tell(study: Any, trial: Any, record: Record, maximize: bool) -> None:
    """Optuna minimises the validation error."""
    if record["status"] not in ENDED:
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
    elif (score := validation_score(record)) is None:
        study.tell(trial, math.inf)
    else:
        study.tell(trial, 1 - score if maximize else score)


def _words(point: Point) -> str:
    return " ".join(f"{key}={value}" for key, value in point.swept.items())


def _outcome(record: Record) -> str:
    if (score := validation_score(record)) is None:
        return str(record["status"])
    return f"validation {record['accuracy']['metric']} {four_digits(score)}"


def _announce(jobs: Jobs, point: Point, run: str, record: Record) -> None:
    results = {
        "name": "optuna",
        "best_params": {key: jobs.value(key, each) for key, each in point.varied.items()},
        "best_value": record["validation"]["score"],
        "best_run": run,
    }
    write_atomically(jobs.folder / RESULTS, yaml.safe_dump(results, sort_keys=False).encode())
    say(f"Best trial: {_words(point)}, with {_outcome(record)}, in {jobs.folder / run}")
    say(f"Result: {jobs.folder / RESULTS}")
    if (stored := jobs.folder / run / ".hydra").is_dir():
        say(
            "That score is optimistic, since it was picked as the best of the trials. To try these "
            f"settings on new seeds: tfbptt train -m --config-path {shlex.quote(str(stored))} "
            "--config-name config seed=1,2,3"
        )


def _copy(study: Any, storage: str, name: str) -> None:
    """Adds the trials that the storage lacks. It may hold some of them, or another search's."""

    def key_of(trial: Any) -> str:
        return digest([trial.params, trial.value, trial.state.name])

    try:
        kept = optuna.create_study(storage=storage, study_name=name, load_if_exists=True)
        present = Counter(map(key_of, kept.trials))
        for trial in study.trials:
            present[key_of(trial)] -= 1
            if present[key_of(trial)] < 0:
                kept.add_trial(trial)
    except Exception as error:  # each database has errors of its own
        raise UserError(f"Cannot copy the trials to hydra.sweeper.storage: {error}") from None
