"""After the scoring, the recommended arm is trained again on all rows, for use."""

import shutil
from dataclasses import replace
from pathlib import Path

from tfbptt.comparison.baseline import BaselineFit
from tfbptt.core.checkpoints import load_checkpoint, save_checkpoint
from tfbptt.core.errors import UserError
from tfbptt.core.options import Device
from tfbptt.core.records import BEST, COMPARISON, REFIT, RESULT, Record, write_record
from tfbptt.core.schemas import ComparisonRecord
from tfbptt.core.stored import read_run
from tfbptt.data.dataset import Dataset
from tfbptt.data.folds import joined
from tfbptt.data.sequences import Rows
from tfbptt.data.source import Source
from tfbptt.execution.trials import Runner, Trial
from tfbptt.scoring.accuracy import spoilt
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings, validation_score


def check_refit(dataset: Dataset) -> None:
    """Refuses, before any run, data that does not have all its rows in memory."""
    parts = dataset.train, dataset.validation, dataset.test
    mapped = any(isinstance(each, Rows) for part in parts for each in (part.x, part.y))
    if mapped or dataset.thinned:
        cause = "it is read in pieces" if mapped else "only some of its validation part is kept"
        raise UserError(
            f"refit=true needs all rows in memory, and this data is so large that {cause}. Leave "
            "refit out. To train on more of the rows, raise the first share of data.split."
        )


def refit(
    record: ComparisonRecord, source: Source, folder: Path, runner: Runner
) -> ComparisonRecord:
    """Writes the model beside the record, and adds it to the record. No score changes."""
    name, run = record["recommendation"]["arm"], record["recommendation"].get("run")
    if not (name and run):  # every arm diverged
        return record
    place = folder / run
    scored, dataset = read_run(place / RESULT), source.read()
    if dataset.checksums != record["data"]["files"]:
        raise UserError(
            "The data has changed since it was scored, so there is no refit. The scores are saved. "
            "Compare again in another folder, on a copy that stays as it is."
        )
    few = scored["accuracy"].get("few_origins", False)  # so both validation scores are comparable
    dataset, file = replace(on_all_rows(dataset), few_origins=few), folder / REFIT
    if not file.exists() or load_checkpoint(file).get("refit_of") != scored["identity"]:
        # It keeps the scored model's intervals, since no held-out errors are left to measure.
        saved = load_checkpoint(place / BEST) | {"refit_of": scored["identity"]}
        work = folder / f".refit-{scored['identity']}"
        fit: Trial
        if "baseline" in saved:
            fit = BaselineFit(work, name, source, 1, dataset=dataset, recipe=scored["recipe"])
        else:
            fit = Fit(work, source, _settings(scored), dataset)
        saved |= _checked_weights(fit, scored, runner)
        saved["data"]["schema"]["ranges"] = _ranges(dataset)
        save_checkpoint(file, saved)
        shutil.rmtree(work, ignore_errors=True)  # its scores are on rows that it was trained on
    rows = int(dataset.train.known.sum())
    note = (
        f"{name} was then trained again on all {rows:,} rows, and is loaded as that model. "
        f"The scores and intervals are those from before; the scored model is in {run}."
    )
    added = {"refit": {"arm": name, "rows": rows}, "notes": [*record["notes"], note]}
    return write_record(folder / COMPARISON, {**record, **added})


def _settings(scored: Record) -> Settings:
    """As many steps as validation chose, and then the last weights."""
    keys = {key: value for key, value in scored["config"].items() if key != "data"}
    keys |= {"steps": max(scored["best_step"], 1), "refit_steps": 0, "validations": 1}
    keys["device"] = Device(**keys["device"])
    return Settings(**keys)


def _checked_weights(fit: Trial, scored: Record, runner: Runner) -> Record:
    """Runs the refit, and refuses one that is far worse than the model that was scored."""
    [record] = runner("Refitting", [fit])
    fault = None if record["status"] == "finished" else f"{record['status']}: {record['error']}"
    if not fault and spoilt(record["accuracy"]["metric"], *map(validation_score, (scored, record))):
        fault = (
            "did far worse on the validation rows, though it trained on them. The rows that it "
            "added may hold a wild value, which `tfbptt inspect` names."
        )
    if fault:
        raise UserError(
            f"The refit {fault} The scores are saved, and the scored model is the one to be loaded."
        )
    saved = load_checkpoint(fit.folder / BEST)
    weights = {"baseline", "state_dict", "hyper_parameters", "global_step"}
    return {key: saved[key] for key in weights & saved.keys()}


def on_all_rows(dataset: Dataset) -> Dataset:
    """With every row in the training part."""
    return replace(dataset, train=joined(dataset, dataset.validation, dataset.test), refit=None)


def _ranges(dataset: Dataset) -> Record:
    """Of the columns whose training range a prediction is checked against."""
    schema, part = dataset.schema, dataset.train
    if not schema.get("ranges"):
        return {}
    values = dataset.x_scaler.unscale(part.x), dataset.in_units(part, part.y, part.series)
    names = [*schema.get("features", schema["inputs"]), *schema["targets"]]
    columns = zip(names, (column for side in values for column in side.T), strict=True)
    return {
        n: [float(c.min()), float(c.max())] for n, c in columns if n in schema.get("ranges", ())
    }
