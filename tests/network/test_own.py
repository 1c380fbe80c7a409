"""A user's own module as the network: its passes, its checks, its cost and its loading."""

import copy
import os
from functools import partial
from pathlib import Path

import networks
import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from networks import LSTM, Stepper, Transformer
from running import ending, started, weights_in
from support import loss_and_gradient, plant_table, random_batch
from torch import nn
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset
from torch.utils.flop_counter import FlopCounterMode
from watching import Counter

import tfbptt
from tfbptt import HiddenRecurrent, Hybrid, OutputRecurrent, SequenceData, UserError
from tfbptt.core.batch import Batch, map_carries
from tfbptt.core.classes import path_of
from tfbptt.core.options import Device
from tfbptt.data import Plant
from tfbptt.measure.cost import measure_cost
from tfbptt.training.callbacks import AverageWeights, KeepBest
from tfbptt.training.fit import Fit
from tfbptt.training.settings import Settings

pytestmark = pytest.mark.filterwarnings("ignore")
RULES = ["always", "never", "detached", "scheduled", "sparse", "blend"]
WAYS = ["full", {"name": "truncated", "window": 5}, {"name": "recompute", "window": 5}]
SIZES = {"inputs": 2, "outputs": 2}


class Mlp(nn.Sequential):
    def __init__(self, reads, outputs, width=5, middle=nn.Identity):
        super().__init__(nn.Linear(reads, width), middle(), nn.Tanh(), nn.Linear(width, outputs))


def twins(kind, **keys):
    """A user's network and the built-in one, with the same weights."""
    if kind is OutputRecurrent:
        own, built_in = kind(network=Mlp, **keys), kind(width=5, **keys)
        mine, stack = own.network.module, built_in.network.stack
        pairs = zip(
            mine.parameters(), (*stack.layers[0].parameters(), stack.V, stack.c), strict=True
        )
    else:
        width = keys.pop("width", 5)
        own, built_in = (
            kind(network=partial(LSTM, width=width), **keys),
            kind(width=width, cell="lstm", **keys),
        )
        lstm, stack = own.network.module.lstm, built_in.network.stack
        lstm.bias_hh_l0.data.zero_()
        mine = lstm.weight_ih_l0, lstm.bias_ih_l0, lstm.weight_hh_l0
        mine += tuple(own.network.module.readout.parameters())
        pairs = zip(mine, (*stack.layers[0].parameters(), stack.V, stack.c), strict=True)
    pairs = list(pairs)
    for ours, theirs in pairs:
        ours.data.copy_(theirs)
    return own.double(), built_in.double(), pairs


def padded_batch(inputs=2):
    x, y, mask = random_batch(steps=13, inputs=inputs)
    mask[:, :3], mask[0, -2:], mask[1, 6] = False, False, False
    y[0, -2:] = torch.nan
    return Batch(x, y, mask)


@pytest.mark.parametrize("backprop", WAYS, ids=["full", "truncated", "recompute"])
@pytest.mark.parametrize("inputs", [0, 2])
@pytest.mark.parametrize(
    ("kind", "rule"),
    [(HiddenRecurrent, None), *((k, r) for k in (OutputRecurrent, Hybrid) for r in RULES)],
)
def test_it_has_the_built_in_networks_loss_and_gradient(kind, rule, inputs, backprop):
    keys = {"forcing": rule, "output_lags": 3} if rule else {}
    own, built_in, pairs = twins(
        kind, inputs=inputs, outputs=2, input_lags=1, warmup=3, backprop=backprop, **keys
    )
    losses = [each.differentiate(padded_batch(inputs), 2, 0.3) for each in (own, built_in)]
    assert_close(*losses)
    for ours, theirs in pairs:
        assert_close(ours.grad, theirs.grad)


def test_rows_that_have_begun_and_rows_at_rest_fold_into_one_batch():
    class Learnt(LSTM):
        def forward(self, u, state):
            first = torch.ones(1, len(u), 32), torch.ones(1, len(u), 32)
            o, (h, c) = super().forward(u, first if state is None else (state["h"], *state["c"]))
            return o, {"h": h, "c": [c]}

    network = Hybrid(**SIZES, network=Learnt).network
    x, y = torch.randn(2, 3, 6, 2)
    carries = network.start(3), network.forced(x, y, network.start(3))[1]
    together = network.free(x.repeat(2, 1, 1), map_carries(lambda *t: torch.cat(t), *carries))[0]
    assert_close(together, torch.cat([network.free(x, each)[0] for each in carries]))
    assert network.foldable
    assert not Hybrid(**SIZES, network=Transformer).network.foldable


@pytest.mark.parametrize("rule", ["always", "never"])
def test_a_growing_state_is_recomputed_exactly(rule):
    found = [
        loss_and_gradient(
            Hybrid(**SIZES, network=Transformer, forcing=rule, backprop=way).double(),
            random_batch(),
        )
        for way in ("full", WAYS[2])
    ]
    assert_close(*found)


def test_dropout_follows_the_step_is_recomputed_and_is_off_in_scoring():
    network = partial(Mlp, middle=nn.Dropout)
    module = OutputRecurrent(**SIZES, network=network, forcing="never", backprop=WAYS[2]).double()
    batch, before = random_batch(), torch.get_rng_state()
    loss, _ = loss_and_gradient(module, batch, step=1)
    assert loss == module.loss(batch, step=1) != module.loss(batch, step=2)
    assert torch.equal(before, torch.get_rng_state())
    bias, step = module.network.module[0].bias, 1e-6
    bias.data[0] += step
    assert (module.loss(batch, step=1) - loss).item() / step == pytest.approx(
        bias.grad[0].item(), 1e-4
    )
    assert_close(module(batch.x, batch.y), copy.deepcopy(module).eval()(batch.x, batch.y))
    assert module.network.module[1].training


def test_batch_norm_counts_a_recomputed_window_once_and_no_scored_step():
    network = partial(Mlp, middle=partial(nn.BatchNorm1d, 5))
    norms = []
    for way in WAYS[1:]:
        module = OutputRecurrent(**SIZES, network=network, backprop=way).double()
        module.differentiate(random_batch())
        module(*random_batch()[:2])
        norms.append(module.network.module[1].state_dict())
    assert_close(*norms)
    assert norms[0]["num_batches_tracked"] == 3


def fitted(module, data, *callbacks):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = pl.Trainer(
        max_steps=6,
        val_check_interval=6,
        accelerator="cpu",
        enable_checkpointing=False,
        callbacks=list(callbacks),
        **quiet,
    )
    trainer.fit(module, data)
    return trainer


def test_the_mean_of_the_weights_has_batch_norms_statistics():
    data, best = SequenceData(Plant(length=8)), KeepBest()
    network = partial(Mlp, middle=partial(nn.BatchNorm1d, 5))
    fitted(OutputRecurrent(**data.spec, network=network), data, AverageWeights(0.5), best)
    assert best.state.best_weights["network.module.1.running_mean"].abs().min() > 0


class Bidirectional(nn.Module):
    """Its readout starts at zero, so at first no output depends on anything."""

    def __init__(self, reads, outputs):
        super().__init__()
        self.lstm = nn.LSTM(reads, 4, batch_first=True, bidirectional=True)
        self.readout = nn.Linear(8, outputs)
        nn.init.zeros_(self.readout.weight)

    def forward(self, u, state):
        h, state = self.lstm(u, state)
        return self.readout(h), state


class Attention(nn.Module):
    def __init__(self, reads, outputs, masked="never"):
        super().__init__()
        self.masked, self.readout = masked, nn.Linear(reads, outputs)

    def forward(self, u, state):
        causal = self.masked == "always" or (self.masked == "in eval" and not self.training)
        return self.readout(
            nn.functional.scaled_dot_product_attention(u, u, u, is_causal=causal)
        ), None


class Secretive(LSTM):
    kept = None

    def forward(self, u, state):
        fits = self.kept is not None and self.kept[0].shape[1] == len(u)
        o, self.kept = super().forward(u, self.kept if fits else None)
        return o, None


@pytest.mark.parametrize(
    ("kind", "network", "message"),
    [
        (Hybrid, Bidirectional, "output at step 1 changed with what it reads at step 2"),
        (Hybrid, Attention, "sees the future"),
        (Hybrid, partial(Attention, masked="in eval"), "sees the future"),
        (Hybrid, partial(Attention, masked="always"), "than in calls of 1: at step 2"),
        (Hybrid, partial(nn.LSTM, 2, 4, proj_size=1), "batch_first=True"),
        (Hybrid, Secretive, "when the same call is repeated"),
        (Hybrid, Mlp, r"must take \(u, state\)"),
        (OutputRecurrent, LSTM, "must take u and give o"),
        (OutputRecurrent, partial(nn.Linear, 2, 3), r"gave o as \[48, 3\].* with o as \[48, 1\]"),
        (OutputRecurrent, partial(nn.Linear, 3, 1), r"got u as \[48, 2\] and failed"),
        (
            OutputRecurrent,
            partial(Mlp, middle=partial(nn.BatchNorm1d, 5, track_running_stats=False)),
            "mixes the rows",
        ),
    ],
)
def test_a_network_that_leaks_or_misfits_is_refused_before_it_trains(kind, network, message):
    data = SequenceData(Plant(length=8))
    with pytest.raises(UserError, match=message):
        fitted(kind(**data.spec, network=network), data)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"network": LSTM, "width": 32}, "width is a key of the built-in network"),
        ({"network": LSTM, "engine": "loop"}, "engine is a key of the built-in network"),
        ({"network": LSTM(4, 2)}, "a class or a functools.partial"),
        ({"network": partial(LSTM, widht=3)}, "unexpected keyword argument 'widht'"),
        ({"network": partial(LSTM, reads=9)}, "reads must be 4"),
        ({"network": "networks.LSTM"}, "pass the class"),
        ({"loss": "mae", "head": "bernoulli"}, "loss is only for numeric"),
        ({"loss": "l3"}, "mse, mae, huber"),
    ],
)
def test_bad_arguments_are_refused(keys, message):
    with pytest.raises(UserError, match=message):
        Hybrid(**SIZES, **keys)


def test_a_checkpoint_loads_with_the_callers_class_alone(tmp_path):
    data = SequenceData(Plant(length=8))
    module = OutputRecurrent(
        **data.spec, network=partial(Mlp, width=7, middle=nn.GELU), loss=nn.L1Loss
    )
    fitted(module, data).save_checkpoint(file := tmp_path / "own.ckpt")
    with pytest.raises(UserError, match="pass the class"):
        tfbptt.load(file)
    with pytest.raises(UserError, match="argument middle was code"):
        tfbptt.load(file, network=Mlp)
    with pytest.raises(UserError, match="do not match the class"):
        tfbptt.load(file, network=partial(Mlp, middle=nn.GELU, width=3))
    [step] = tfbptt.load(file, network=partial(Mlp, middle=nn.GELU)).step({"x": 0.5}).values()
    x = torch.tensor(data.dataset.x_scaler.scale([[0.5]])).float()
    scaled = module(x[None], torch.zeros(1, 1, 1)).detach().numpy()
    assert step == pytest.approx(data.dataset.y_scaler.unscale(scaled).item(), abs=1e-5)


def parallelism(module, rows, steps, inputs, outputs):
    x, y, mask = random_batch(rows, steps, inputs, outputs)
    return measure_cost(module.float(), Batch(x.float(), y.float(), mask))["parallelism"]


@pytest.mark.parametrize("rule", ["always", "never"])
def test_torchs_lstm_costs_what_the_built_in_one_does(rule):
    own, built_in, _ = twins(Hybrid, **SIZES, forcing=rule, width=32)
    found, expected = (parallelism(each, 16, 32, 2, 2) for each in (own, built_in))
    for key in ("work", "span"):
        assert found[key] == pytest.approx(expected[key], rel=0.2), key


def test_a_steppers_work_is_what_torch_counts():
    module = OutputRecurrent(inputs=0, outputs=64, grid=[64], network=Stepper)
    with FlopCounterMode(display=False) as counter:
        module.network.module(torch.randn(8 * 16, 1, 64)).square().sum().backward()
    work = parallelism(module, 8, 16, 0, 64)["work"]
    assert 1 <= work / counter.get_total_flops() < 1.2


def test_attention_has_a_flat_span_when_forced_and_a_work_that_is_not_linear():
    def counts(rule, steps):
        module = Hybrid(**SIZES, network=partial(Transformer, width=8, layers=1), forcing=rule)
        return parallelism(module, 2, steps, 2, 2)

    short, long = counts("always", 32), counts("always", 256)
    assert short["span"] == long["span"]
    assert long["work"] > 20 * short["work"]
    assert counts("never", 16)["span"] > 1.8 * counts("never", 8)["span"]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, padding_mode="reflect"), nn.SiLU()),
        lambda: nn.Sequential(nn.BatchNorm2d(4), nn.GroupNorm(2, 4), nn.Dropout(), nn.PReLU()),
        lambda: nn.Sequential(nn.MaxPool2d(2), nn.Upsample(scale_factor=2, mode="bilinear")),
        lambda: nn.Sequential(nn.AvgPool2d(2), nn.ConvTranspose2d(4, 4, 2, 2), nn.LeakyReLU()),
        lambda: nn.Sequential(nn.InstanceNorm2d(4), nn.LayerNorm(4), nn.ELU(), nn.Softplus()),
    ],
)
def test_the_usual_layers_of_a_field_are_counted(layer):
    class Net(nn.Sequential):
        def __init__(self):
            super().__init__(nn.Conv2d(1, 4, 1), layer(), nn.Conv2d(4, 1, 1))

        def forward(self, u):
            return torch.fft.irfft2(torch.fft.rfft2(super().forward(u)) * 1j, u.shape[-2:])

    found = parallelism(
        OutputRecurrent(inputs=0, outputs=16, grid=[4, 4], network=Net), 2, 4, 0, 16
    )
    assert found["work"], found


def test_an_operator_that_cannot_be_counted_gives_null_and_its_name():
    class Solving(nn.Linear):
        def forward(self, u):
            return u[:, :2] @ torch.linalg.matrix_exp(self.weight)

    found = parallelism(OutputRecurrent(**SIZES, network=partial(Solving, 2, 2)), 2, 4, 2, 2)
    assert (found["work"], found["span"]) == (None, None)
    assert "linalg_matrix_exp" in found["reason"]


class MeanOfCubes(nn.Module):
    def forward(self, o, y):
        return (o - y).abs().pow(3).mean()


@pytest.mark.parametrize(
    ("loss", "of_errors"),
    [
        ("mae", lambda e: e.abs().sum(1)),
        (nn.L1Loss, lambda e: e.abs().sum(1)),
        (
            {"name": "huber", "delta": 0.5},
            lambda e: (e.abs() / 2 - 1 / 8).where(e.abs() > 0.5, e**2 / 2).sum(1),
        ),
        (MeanOfCubes, lambda e: e.abs().pow(3).mean(1)),
    ],
)
def test_a_chosen_loss_is_the_one_that_trains(loss, of_errors):
    module, (x, y, mask) = Hybrid(**SIZES, loss=loss).double(), padded_batch()
    expected = of_errors((module(x, y.nan_to_num()) - y)[mask]).mean()
    gradients = torch.autograd.grad(expected, list(module.parameters()))
    assert_close(module.differentiate(Batch(x, y, mask)), expected)
    assert_close([each.grad for each in module.parameters()], list(gradients))


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("model", "network"),
    [("hybrid", LSTM), ("hybrid", Transformer)],
)
def test_on_a_gpu_it_trains_as_on_the_cpu_and_costs_the_same(
    model, network, precision, gpu, tmp_path
):
    keys = {"model": {"name": model, "network": {"_target_": path_of(network)}}, "steps": 4}
    keys |= {"forcing": {"name": "never"}, "lr": 0.001, "validations": 1}
    on_cpu, on_gpu = (
        Fit(tmp_path / each.name, Plant(length=12), Settings(device=each, **keys))()
        for each in (Device("cpu"), Device("gpu", precision=precision))
    )
    assert on_gpu["accuracy"]["free"] == pytest.approx(on_cpu["accuracy"]["free"], rel=0.01)
    assert on_gpu["parallelism"] == on_cpu["parallelism"]
    assert on_gpu["hardware"]["precision"] == ("float32" if network is LSTM else precision)


@pytest.mark.slow
def test_a_class_made_in_a_function_trains_resumes_and_loads_from_python(tmp_path):
    class Local(Mlp):
        def __init__(self, reads, outputs, middle):
            super().__init__(reads, outputs, middle=middle)
            nn.utils.weight_norm(self[0])  # it keeps a result, which torch would not copy

    keys = {"model": "output_recurrent", "network": partial(Local, middle=nn.Dropout), "steps": 12}
    keys |= {"inputs": "valve", "targets": "level", "loss": nn.L1Loss, "validations": 3}
    table = plant_table()
    whole = tfbptt.train(table, folder=tmp_path / "whole", **keys)
    assert not whole.record["config"]["condition"], "a table suggests it to the built-in network"
    stop = {"stop": {"_target_": Counter, "out": str(tmp_path / "seen"), "signal_at": 5}}
    stop["stop"]["changes_weights"] = False
    with pytest.raises(KeyboardInterrupt):
        tfbptt.train(table, folder=tmp_path / "pieces", callbacks=stop, **keys)
    pieces = tfbptt.train(table, folder=tmp_path / "pieces", **keys)
    assert pieces.record["resumed_from_step"] == 5
    assert pieces.model.simulate(table, 50).equals(whole.model.simulate(table, 50))
    with pytest.raises(UserError, match="which a record cannot hold"):
        tfbptt.train(table, **keys | {"network": partial(Local, middle=nn.Dropout())})
    with pytest.raises(UserError, match=r"model\.width is a key of the built-in"):
        tfbptt.train(table, width=32, **keys)


@pytest.mark.slow
def test_ddp_gives_the_weights_of_one_process(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(networks.__file__).parent), prepend=os.pathsep)
    keys = ["data=plant", "data.length=8", "steps=4", "validations=1", "forcing=scheduled"]
    keys += ["model.network._target_=networks.LSTM", "optimizer=sgd", "device=cpu"]
    for count in (1, 2):
        with started("train", *keys, f"device.count={count}", f"hydra.run.dir={count}") as process:
            code, output = ending(process)
        assert code == 0, output
    assert_close(weights_in(tmp_path / "2"), weights_in(tmp_path / "1"))


class Rotating(nn.Module):
    """Its weights and its state are complex."""

    def __init__(self, reads, outputs):
        super().__init__()
        self.turn = nn.Parameter(0.6 * torch.randn(outputs, dtype=torch.cfloat).sgn())
        self.drive = nn.Linear(reads, outputs)

    def forward(self, u, state):
        states = []
        for step in self.drive(u).unbind(1):
            states.append(state := step + self.turn * (0 if state is None else state))
        return torch.stack(states, 1).real, state


def test_a_complex_state_is_recomputed_exactly_and_complex_weights_train():
    full, again = (
        Hybrid(**SIZES, network=Rotating, backprop=way, float64=True, optimizer="soap")
        for way in ("full", WAYS[2])
    )
    assert_close(*(loss_and_gradient(each, random_batch()) for each in (full, again)))
    optimizer, before = full.build_optimizer(), full.loss(random_batch())
    for _ in range(12):
        full.update(optimizer, random_batch())
    assert full.loss(random_batch()) < 0.95 * before


class Placed(nn.Module):
    """It adds a learnt vector for each position to the mean of its past."""

    def __init__(self, reads, outputs):
        super().__init__()
        self.places, self.readout = nn.Embedding(24, reads), nn.Linear(reads, outputs)

    def forward(self, u, past):
        read = u if past is None else torch.cat([past, u], 1)
        steps = torch.arange(read.shape[1])
        h = read.cumsum(1) / (1 + steps[:, None]) + self.places(steps)
        return self.readout(h[:, -u.shape[1] :]), read


def test_a_growing_state_is_scored_on_no_position_past_its_training_window():
    module = HiddenRecurrent(**SIZES, network=Placed).double()
    module.differentiate(random_batch(steps=8))
    network, (x, y, _) = module.network, random_batch(steps=40)
    whole = module(x, y)
    assert_close(whole[:, :8], network.module(x[:, :8], None)[0])
    assert_close(whole[:, 36:], network.module(x[:, 32:], None)[0][:, 4:])
    carry, parts = network.start(3), []
    for part in x.split(3, 1):
        o, carry = network.free(part, carry)
        parts.append(o)
    assert_close(torch.cat(parts, 1), whole)


def test_spectral_norm_and_a_positive_weight_pass_the_checks():
    class Careful(Mlp):
        def __init__(self, reads, outputs):
            super().__init__(reads, outputs)
            nn.utils.parametrizations.spectral_norm(self[0])
            self.variance = nn.Parameter(torch.full([outputs], 0.01))

        def forward(self, u):
            return super().forward(u) * self.variance.sqrt()

    data = SequenceData(Plant(length=8))
    assert fitted(OutputRecurrent(**data.spec, network=Careful), data).global_step == 6


def test_a_users_own_loader_may_give_fields():
    y = torch.randn(4, 6, 1, 8)
    loader = DataLoader(TensorDataset(y[:, :, :0], y), batch_size=2)
    module = OutputRecurrent(inputs=0, outputs=8, grid=[8], network=Stepper)
    pl.Trainer(max_steps=2, accelerator="cpu", barebones=True).fit(module, loader)
    assert module.network.longest_window == 6
    with pytest.raises(UserError, match="the channels × 8"):
        OutputRecurrent(inputs=0, outputs=1, grid=[8], network=Stepper)


class Given(LSTM):
    def __init__(self, reads, outputs, kind, function):
        super().__init__(reads, outputs, width=4)
        assert (kind, function) == (nn.GELU, torch.tanh)


@pytest.mark.slow
def test_classes_and_functions_arrive_unchanged_and_a_state_of_fixed_size_exports(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime", reason="needs the extra `onnx`")
    network, table = partial(Given, kind=nn.GELU, function=torch.tanh), plant_table()
    keys = {"inputs": "valve", "targets": "level", "steps": 2, "folder": tmp_path}
    run = tfbptt.train(table, network=network, **keys)
    run.export(tmp_path / "own.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "own.onnx")
    state = np.zeros(session.get_inputs()[0].shape)
    for valve in table.valve[:3]:
        given = {"inputs": np.array([valve]), "observed": np.array([np.nan]), "state": state}
        [level], state = session.run(None, given)
        assert level == pytest.approx(run.model.step({"valve": valve})["level"], abs=1e-3)
