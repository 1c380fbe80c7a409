"""An option has one home, and a cell needs no W."""

import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from running import SMALL, ending, record_in, started
from support import loss_and_gradient, random_batch, small
from torch.testing import assert_close

import tfbptt
from tfbptt import HiddenRecurrent, Hybrid, UserError
from tfbptt.cells import Recurrent
from tfbptt.data import Delay


class MinGRU(Recurrent):
    gates = 2

    def step(self, drive, state):
        gate, candidate = drive.chunk(2, -1)
        h = torch.lerp(state[0], candidate, gate.sigmoid())
        return h, (h,)


@pytest.mark.parametrize("kind", [HiddenRecurrent, Hybrid])
def test_a_cell_without_W_carries_its_state_and_has_no_idle_parameter(kind):
    module, batch = small(kind, {"cell": MinGRU, "depth": 2}), random_batch()
    expected = loss_and_gradient(module, batch)
    assert all(each.grad.abs().max() > 0 for each in module.parameters())
    assert not [name for name in module.state_dict() if name.endswith("W")]
    windowed = small(
        kind, {"cell": MinGRU, "depth": 2}, backprop={"name": "recompute", "window": 5}
    )
    assert_close(loss_and_gradient(windowed, batch), expected)
    with pytest.raises(UserError, match="has no W"):
        small(kind, {"cell": MinGRU, "recurrent_dropout": 0.1})


@pytest.mark.parametrize("value", ["8", None, 0, float("nan")])
def test_a_module_refuses_a_value_outside_its_options_range(value):
    with pytest.raises(UserError, match=r"model\.width=.* from 1 to 8,192"):
        Hybrid(inputs=1, outputs=1, width=value)


def test_a_field_keeps_its_range_under_another_default():
    with pytest.raises(UserError, match=r"data\.length=2000000 is out of range"):
        Delay(length=2_000_000)


@pytest.mark.slow
def test_one_new_field_is_a_checked_key_that_reaches_the_module_and_no_stored_identity(
    cli, tmp_path
):
    copy = shutil.copytree(Path(tfbptt.__file__).parent, tmp_path / "site/tfbptt")
    line = "    gate_bias: float"
    text = (copy / "core/options.py").read_text()
    (copy / "core/options.py").write_text(
        text.replace(line, f"    leak: float = option(0.0, 0, 1)\n{line}")
    )

    def changed(*keys):
        environment = os.environ | {"PYTHONPATH": str(copy.parent)}
        command = [sys.executable, "-m", "tfbptt", "train", *SMALL, "steps=2"]
        with started(*keys, command=command, env=environment, cwd=tmp_path) as process:
            return ending(process)

    assert changed("model.leak=0.5", "hydra.run.dir=leaky")[0] == 0
    saved = torch.load(tmp_path / "leaky/best.ckpt", weights_only=True)
    assert saved["hyper_parameters"]["leak"] == 0.5
    assert "model.leak=2.0 is out of range" in changed("model.leak=2")[1]
    assert "has no key model.leak" in changed("model=output_recurrent", "model.leak=0.5")[1]
    assert cli("train", *SMALL, "steps=2", "hydra.run.dir=before").code == 0
    assert changed("hydra.run.dir=before")[0] == 0
    assert record_in(tmp_path / "before")["attempts"] == 1
