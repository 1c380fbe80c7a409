"""From a run's or a comparison's folder to a predictor. Nothing in the files is executed."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from tfbptt.baselines import Baseline
from tfbptt.cells import CELLS, Recurrent
from tfbptt.core.batch import Forecaster
from tfbptt.core.checkpoints import load_checkpoint
from tfbptt.core.errors import UserError, check_choice
from tfbptt.core.fingerprints import classes_in, edited_since
from tfbptt.core.options import ModuleOptions
from tfbptt.core.records import BEST, COMPARISON, REFIT, RESULT, Record, read_record
from tfbptt.data.dataset import plain_schema
from tfbptt.network.build import build_network
from tfbptt.network.recipes import names_code, recipe_of
from tfbptt.network.transforms import transformed
from tfbptt.predictor.predictor import PredictionWarning, Predictor

_DAMAGE = (KeyError, IndexError, TypeError, AttributeError, RuntimeError, ValueError)


def load(
    run_dir: str | os.PathLike[str],
    arm: str | None = None,
    cell: type[Recurrent] | None = None,
    *,
    network: Any = None,
) -> Predictor:
    """Loads a run's folder, a comparison's folder, or a checkpoint that your own Trainer wrote.

    A comparison gives the model that it recommends, or its refit after `refit=true`. `arm` names
    a model instead, and that is never the refit.

    Only built-in classes are built. For a run with a cell of your own, pass its class as `cell`;
    for one with a network of your own, pass its class or a `functools.partial` as `network`.
    """
    if not isinstance(run_dir, str | os.PathLike):
        raise UserError(f"load takes the path of a run, not a {type(run_dir).__name__}.")
    folder, name = Path(run_dir).expanduser(), BEST
    if folder.name in (BEST, RESULT, COMPARISON):
        folder = folder.parent
    elif folder.is_file() and folder.suffix not in (".json", ".csv", ".html"):
        folder, name = folder.parent, folder.name
    refit = None
    try:
        if name == BEST and (folder / COMPARISON).is_file():
            folder, refit = _arm_folder(folder, arm)
        elif not (folder / name).is_file():
            raise UserError(
                f"{folder} holds no trained model. Give the folder that `tfbptt train` or "
                f"`tfbptt compare` printed, which has {BEST} or {COMPARISON}, or a checkpoint. For "
                "a sweep, give one run's folder: optimization_results.yaml names a search's best."
            )
        elif arm is not None:
            raise UserError(f"{folder} is a single run, which has no arms. Leave out arm={arm}.")
        record = (
            read_record(folder / RESULT) if name == BEST and (folder / RESULT).is_file() else {}
        )
        if record and record["status"] == "diverged":
            raise UserError(f"The run in {folder} diverged. Use another, or train with a lower lr.")
        saved = load_checkpoint(refit or folder / name)
        if "fit" in saved:
            raise UserError(f"{folder / name} only serves to resume a run. Give the run's folder.")
        saved["data"] = saved["data"] or _unscaled(saved["hyper_parameters"])
        predictor = Predictor(saved, partial(_forecaster, saved, cell, network))
        predictor.record = record
        edited = edited_since(record.get("code", {}), _passed(record, cell, network))
    except UserError:
        raise
    except _DAMAGE as error:
        raise UserError(
            f"The model in {folder} is damaged ({type(error).__name__}). Restore the folder, or "
            "remove it and repeat the command that made it."
        ) from None
    notes = []
    if edited:
        notes.append(
            f"{' and '.join(edited)} has been edited since training, or this is another version "
            "of Python. If it computes something else now, this is not the model that was scored."
        )
    if record.get("status", "finished") != "finished":
        notes.append(
            f"The run in {folder} is unfinished (its status is {record['status']}), so this is "
            "only its best model so far, which was never scored. Repeat its command to finish it."
        )
    for note in notes:
        predictor.notes.append(note)
        warnings.warn(note, PredictionWarning, stacklevel=2)
    return predictor


def _passed(record: Record, cell: type[Recurrent] | None, network: Any) -> dict[str, Any]:
    """The caller's classes, by the paths that they had in training."""
    own = network and recipe_of("network", network)["_target_"]
    paths = classes_in(record.get("config", {}))
    keys = {"model.cell": cell, "model.network._target_": own}
    return {paths[key]: kind for key, kind in keys.items() if kind and key in paths}


def _arm_folder(folder: Path, arm: str | None) -> tuple[Path, Path | None]:
    """The folder of the arm's best run on validation, and the refit to load instead, if any."""
    record = read_record(folder / COMPARISON)
    runs = {each["name"]: each["best_run"] for each in record["arms"]}
    name = arm or record["recommendation"]["arm"]
    if name is None:
        raise UserError(f"Every arm in {folder} diverged, so there is no model to load.")
    check_choice("arm", name, runs)
    # The recommended run may have a shorter unroll length than the arm's best one.
    run = (not arm and record["recommendation"].get("run")) or runs[name]
    if any(Path(each).is_absolute() or ".." in Path(each).parts for each in (run, runs[name])):
        raise UserError(f"{folder / COMPARISON} points outside its folder. Restore it.")
    return folder / str(run), folder / REFIT if "refit" in record and not arm else None


def _unscaled(options: dict[str, Any]) -> dict[str, Any]:
    """The facts of data that came from the user's own loader, and so has no names or scales."""
    columns = options["inputs"], 1 if options["head"] == "categorical" else options["outputs"]
    scalers = {k: {"mean": [0] * n, "std": [1] * n} for k, n in zip("xy", columns, strict=True)}
    return options | {"schema": plain_schema(*columns), "scalers": scalers}


def _forecaster(
    saved: dict[str, Any], cell: type[Recurrent] | None, own: Any, **changes: Any
) -> Forecaster:
    """`changes` replace options of a network. A baseline is always plain torch in float64."""
    if "baseline" in saved:
        return Baseline.restore(saved["baseline"]).forecaster
    # Engines agree, so the one that trained the model need not be the one that runs it.
    options = saved["hyper_parameters"] | {"engine": "auto"} | changes
    if options.get("cell", "tanh") not in CELLS:
        if cell is None:
            raise UserError(
                f"This model has a cell of its own, {options['cell']}, and loading imports "
                "nothing. In Python, pass the class: tfbptt.load(run_dir, cell=TheCell)."
            )
        options["cell"] = cell
    options["loss"] = "mse"  # only training reads it
    if options.get("network"):
        options |= {"engine": "auto", "network": _own_network(options["network"], own)}
    elif own is not None:
        raise UserError("This model has the built-in network. Leave network= out.")
    # The network alone, since Lightning takes longer to load than most predictions take.
    network = build_network(saved["model"], typed := ModuleOptions(**options))
    # torch.compile wraps a module, and adds the wrapper's name to its keys.
    names = {key.replace("_orig_mod.", ""): key for key in network.state_dict()}
    stored = {
        k.removeprefix("network.").replace("_orig_mod.", ""): v
        for k, v in saved["state_dict"].items()
    }
    try:
        network.load_state_dict({names.get(key, key): each for key, each in stored.items()})
    except RuntimeError as error:
        if not (own or cell):
            raise
        raise UserError(
            "The stored weights do not match the class that you passed: "
            f"{' '.join(str(error).split())} Pass it as it was in training."
        ) from None
    return transformed(network.eval().requires_grad_(False), typed)


def _own_network(stored: dict[str, Any], given: Any) -> dict[str, Any]:
    """The caller's class, with the stored arguments where the caller gives none."""
    if given is None:
        return stored  # its class is only a path, so `build_network` will ask for the class
    recipe = recipe_of("network", given)
    for name, each in stored.items():
        if name not in recipe and names_code(each):
            raise UserError(
                f"The network's argument {name} was code, and loading imports nothing. Pass it "
                f"too: network=partial(TheNetwork, {name}=...)."
            )
    return stored | recipe
