"""A pytest plug-in: Triton's kernels run on the card if there is one, and else in its interpreter.

Triton reads the variable on import, and torch may import Triton, so this comes before any test.
"""

import os
from importlib.metadata import version
from importlib.util import find_spec

import pytest
import torch

CARD = torch.cuda.is_available()
if not CARD:
    os.environ["TRITON_INTERPRET"] = "1"

_RECENT = find_spec("triton") and tuple(map(int, version("triton").split(".")[:2])) >= (3, 6)
TRITON = [
    pytest.mark.skipif(not _RECENT, reason="needs Triton 3.6: pip install -e '.[triton]'"),
    # The interpreter computes with numpy, which warns of the infinities that saturate a gate.
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    *([pytest.mark.gpu] if CARD else []),
]
INTERPRETED = TRITON if CARD else [*TRITON, pytest.mark.slow]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)
