"""surface.txt lists what the manual shows, and no more. An entry leaves it only by the changelog.

`python tests/project/test_surface.py` prints the present one.
"""

import inspect
import re
from importlib import import_module
from pathlib import Path

import hydra
from omegaconf import OmegaConf

import tfbptt
import tfbptt.data
from tfbptt.cli.main import COMMANDS
from tfbptt.commands.config import register_configs
from tfbptt.core.options import ModuleOptions, model_options
from tfbptt.core.records import flatten
from tfbptt.models import SequenceModule

ROOT = Path(__file__).parents[2]
GROUPS = ("model", "data", "forcing", "backprop", "optimizer", "device", "experiment")
GROUPS += ("callbacks", "logger", "trainer")
NAMES = {
    "tfbptt": tfbptt.__all__,
    "tfbptt.data": tfbptt.data.__all__,
    "tfbptt.cells": ["Cell", "Cell.step", "Recurrent", "LinearCell", "LinearCell.terms"],
    "tfbptt.training.callbacks": ["StepTimer", "AverageWeights", "KeepBest"],
    "tfbptt.claims.base": ["Claim", "scores", "Setup.fits", "Setup.measurement"],
    "tfbptt.claims.verdicts": ["estimated", "exact", "differences"],
    "tfbptt.claims.account": ["Account", "Panel", "Series", "mean", "over"],
    "tfbptt.commands.results": ["Trained.export"],
    "tfbptt.predictor.predictor": [
        f"Predictor.{name}"
        for name in (
            *("simulate", "forecast", "reset", "step", "continue_text", "rounded"),
            *("coefficients", "jacobians"),
        )
    ],
}
# Arguments that the commands work out and pass on.
INTERNAL = {"self", "change_size", "first_bias", "dataset", "condition", "float64", "grid"}


def choices(group):
    return sorted(each.stem for each in (ROOT / "tfbptt/conf" / group).glob("[!_]*.yaml"))


def keys(command, *overrides):
    flat = flatten(OmegaConf.to_container(hydra.compose(command, list(overrides))))
    return {
        key for key in flat if not re.search(r"suggested|\.name$|(?<!optimizer)\._target_", key)
    }


def config_surface():
    register_configs()
    with hydra.initialize_config_module("tfbptt.conf", version_base="1.3"):
        found = {f"tfbptt {command}": keys(command) for command in COMMANDS}
        for group in GROUPS:
            for choice in choices(group):
                own = [] if group == "experiment" else keys("train", f"{group}={choice}")
                found[f"{group}={choice}"] = {key for key in own if key.startswith(f"{group}.")}
        search = hydra.compose("train", ["hydra/sweeper=optuna"], return_hydra_config=True)
        flat = flatten(OmegaConf.to_container(search.hydra.sweeper), "hydra.sweeper.")
        found["hydra/sweeper=optuna"] = {key for key in flat if not key.endswith("_")}
    return {name: sorted(each) for name, each in found.items()}


def arguments(thing):
    if thing is tfbptt.UserError:
        return []
    given = list(inspect.signature(thing).parameters.values())
    if isinstance(thing, type) and issubclass(thing, SequenceModule):
        foreign = model_options("hybrid") - model_options(thing.name)
        given = [
            p for p in inspect.signature(ModuleOptions).parameters.values() if p.name not in foreign
        ]
    hidden = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.POSITIONAL_ONLY)
    named = [each for each in given if each.kind not in hidden and each.name not in INTERNAL]
    # A positional argument's place is a promise too.
    return [
        each.name if each.kind == each.KEYWORD_ONLY else f"{each.name}@{place}"
        for place, each in enumerate(named)
    ]


def python_surface():
    found = {}
    for module, names in NAMES.items():
        for name in names:
            thing = import_module(module)
            for part in name.split("."):
                thing = getattr(thing, part)
            # Users are handed these, and need not know where their classes lie.
            handed = name.startswith(("Predictor.", "Setup.", "Trained."))
            found[name if handed else f"{module}.{name}"] = arguments(thing)
    return found


def items(surface):
    return {(name, each) for name, members in surface.items() for each in ["", *members]}


def listed():
    lines = (ROOT / "tests/surface.txt").read_text().splitlines()
    return {name: rest.split() for name, _, rest in (line.partition(":") for line in lines)}


def shown(surface):
    """Its part that the manual's code spans and blocks name."""
    manual = "".join(each.read_text() for each in (ROOT / "README.md", *ROOT.glob("docs/*.md")))
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", manual, re.DOTALL))
    words = {*re.findall(r"[\w.]*\w", code), *re.findall(r"\w+", code)}
    words |= {f"data.{each}" for each in words}  # as tables.md has them
    # The manual gives a first argument by its place, and not by its name.
    return {
        name: [each for each in members if each.partition("@")[0] in words or each.endswith("@0")]
        for name, members in surface.items()
        if re.split(r"[ =.]", name)[-1] in words
    }


def test_the_list_is_what_the_manual_shows_and_all_of_it_exists():
    present, promised = config_surface() | python_surface(), items(listed())
    assert not promised - items(present), "programs that follow a release's manual would break"
    assert promised == items(shown(present))


def test_the_manual_names_every_command_choice_and_key_of_a_fit():
    fits = ("tfbptt train", "tfbptt compare")
    keys = {name: each for name, each in config_surface().items() if "=" in name or name in fits}
    assert not items(keys) - items(shown(keys))


if __name__ == "__main__":
    for name, members in shown(config_surface() | python_surface()).items():
        print(f"{name}:", *members)
