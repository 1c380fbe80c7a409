"""A class's fingerprint follows what its code does, and not how it is written down."""

import sys
import types

import pytest

from tfbptt.core.errors import UserError
from tfbptt.core.fingerprints import fingerprints, running

CODE = """
import functools
import math
from dataclasses import dataclass

import numpy as np
import torch

GAIN = 2.0
POLES = {"slow": [0.9]}
TAPS = np.array([1.0, 0.5])
CACHE = {}
UNUSED = 1

@functools.cache
def helper(x, power=2):
    return math.sin(x) ** power

def scale(x, by):
    return x * by

halved = functools.partial(scale, by=0.5)

class Base:
    offset = 1
    @property
    def size(self):
        return 3
    @staticmethod
    @torch.no_grad()
    def squash(x):
        return torch.tanh(x)

@dataclass
class Mine(Base):
    width: int = 4
    def __call__(self, x):
        from own_helpers import shift
        CACHE[x] = total = 0
        for each in POLES["slow"]:
            if x and each or GAIN > 1: total += helper(x)
            total -= 1
        return [halved(each) + shift(total) for each in TAPS]
"""
CONFIG = {"model": {"network": {"_target_": "own.Mine"}}}


@pytest.fixture
def define(monkeypatch):
    """As a notebook does, with no file."""

    def define(code=CODE, shift="x + 1"):
        for name, text in (("own_helpers", f"def shift(x): return {shift}"), ("own", code)):
            monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
            exec(text, vars(sys.modules[name]))
        return fingerprints(CONFIG)

    return define


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("GAIN = 2.0", "GAIN = 3.0"),
        ("[0.9]", "[0.8]"),
        ("1.0, 0.5", "1.0, 0.6"),
        ("math.sin", "math.cos"),
        ("power=2", "power=3"),
        ("by=0.5", "by=0.25"),
        ("x * by", "x / by"),
        ("offset = 1", "offset = 2"),
        ("return 3", "return 4"),
        ("torch.tanh", "torch.relu"),
        ("            total -= 1", "        total -= 1"),
        ("halved(each) +", "halved(each) -"),
    ],
)
def test_an_edit_changes_the_fingerprint(define, old, new):
    assert define() != define(CODE.replace(old, new))


LIBRARIES = "import argparse, logging, pathlib, random, types\nimport scipy.stats\n"


@pytest.mark.parametrize(
    ("value", "old", "new"),
    [
        ("types.SimpleNamespace(gain={})", 1, 2),
        ("argparse.Namespace(gain={})", 1, 2),
        ("pathlib.Path('{}.npy')", "a", "b"),
        ("scipy.stats.norm(0, {})", 1, 2),
        ("torch.nn.LeakyReLU({})", 0.1, 0.5),
        ("torch.nn.Sequential(torch.nn.{}())", "Tanh", "ReLU"),
        ("torch.{}", "float32", "float64"),
    ],
)
def test_so_does_an_edit_of_a_value_inside_a_librarys_object(define, value, old, new):
    code = LIBRARIES + CODE.replace("GAIN = 2.0", f"GAIN = {value}")
    before, after = (code.replace(value, value.format(each)) for each in (old, new))
    assert define(before) == define(before) != define(after)


def test_what_differs_between_processes_is_no_edit(define):
    unsteady = "random.Random(), np.random.default_rng(), logging.getLogger('a'), torch.device({})"
    here, there = (
        LIBRARIES + CODE.replace("GAIN = 2.0", f"GAIN = {unsteady.format(each)}")
        for each in ("'cpu'", "'cuda'")
    )
    assert define(here) == define(there)


def test_so_does_an_edit_of_another_module_that_it_uses(define):
    assert define() != define(shift="x + 2")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("import math", "# A comment.\n\n\nimport math"),
        ("UNUSED = 1", "UNUSED = 2\ndef other(): pass"),
        ("Base):\n", 'Base):\n    """Mine."""\n'),
        ("power=2):\n", 'power: int = 2) -> float:\n    """A helper."""\n'),
        (
            "if x and each or GAIN > 1: ",
            "if (\nx\nand each\nor GAIN > 1\n):  # why\n                ",
        ),
    ],
)
def test_comments_layout_and_unused_code_do_not(define, old, new):
    assert old in CODE
    assert define() == define(CODE.replace(old, new)) != {}


def test_a_long_chain_of_helpers_and_an_odd_object_are_no_obstacle(define):
    chain = "".join(f"def f{n}(): return f{n + 1}()\n" for n in range(600))
    odd = "from unittest.mock import Mock\nODD = Mock(), torch.ones(1, dtype=torch.bfloat16)\n"
    code = CODE.replace("return 3", "return f0(), ODD") + odd + chain
    assert define(code + "f600 = 1") == define(code + "f600 = 1") != define(code + "f600 = 2")


def test_what_the_code_changes_as_it_runs_is_no_edit(define):
    before = define()
    with running(before):
        sys.modules["own"].Mine()(1.0)
        assert fingerprints(CONFIG) == before
    assert sys.modules["own"].CACHE
    assert fingerprints(CONFIG) == before


def test_a_job_refuses_code_that_was_edited_while_it_waited(define):
    planned = define()
    define(shift="x + 2")
    with pytest.raises(UserError, match=r"own\.Mine has changed"), running(planned):
        pytest.fail("It ran.")


def test_the_libraries_classes_have_none():
    config = {
        "data": {"_target_": "tfbptt.data.tasks.Plant"},
        "optimizer": {"_target_": "torch.optim.AdamW"},
        "callbacks": {"stop": {"_target_": "pytorch_lightning.callbacks.EarlyStopping"}},
        "model": {"cell": "gru"},
    }
    assert fingerprints(config) == {}
