import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch

import tfbptt
from tfbptt.baselines import Baseline, baselines_for, fit_baseline
from tfbptt.commands.keywords import request_for
from tfbptt.core.errors import UserError
from tfbptt.data import Arrays, Protocol
from tfbptt.data.array_files import holds_targets
from tfbptt.data.sequences import Rows
from tfbptt.data.windows import Windows
from tfbptt.scoring.accuracy import accuracy_record
from tfbptt.scoring.scores import score
from tfbptt.training.pictures import free_run
from tfbptt.training.settings import Settings, data_config, describe

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def waves(*shape):
    """Random walks [sequences, steps, channels, *grid], whose channels differ in size."""
    walks = np.random.default_rng(0).normal(size=shape).cumsum(1)
    return np.moveaxis(np.moveaxis(walks, 2, -1) * 10.0 ** np.arange(shape[2]) + 1000, -1, 2)


def parts(dataset):
    return dataset.train, dataset.validation, dataset.test


def assert_same(first, second):
    for a, b in zip(parts(first), parts(second), strict=True):
        rows = np.arange(len(a.known))
        np.testing.assert_allclose(a.y[rows], b.y[rows], atol=1e-5)
        np.testing.assert_allclose(a.x[rows], b.x[rows], atol=1e-5)
        assert (a.known.tolist(), a.lengths.tolist()) == (b.known.tolist(), b.lengths.tolist())


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def little_memory(monkeypatch):
    """From when it is called, arrays of over 100 values count as too large to load."""

    def shrink():
        for module in ("sequences", "array_files", "arrays", "fields"):
            monkeypatch.setattr(f"tfbptt.data.{module}.MOST_LOADED", 100)
        monkeypatch.setattr("tfbptt.data.sequences._PIECE", 50)

    return shrink


def test_a_field_is_flat_and_scaled_by_the_channels_of_its_training_sequences():
    y, x = waves(10, 12, 2, 3, 4), waves(10, 12, 1)
    data = Windows(Arrays(x, y))
    dataset = data.dataset
    assert [data.spec[key] for key in ("inputs", "outputs", "grid")] == [12, 24, [3, 4]]
    assert [len(each.lengths) for each in parts(dataset)] == [7, 1, 2]
    np.testing.assert_allclose(dataset.y_scaler.mean, y[:7].mean((0, 1, 3, 4)).repeat(12))
    np.testing.assert_allclose(dataset.y_scaler.std, y[:7].std((0, 1, 3, 4)).repeat(12))
    np.testing.assert_allclose(dataset.y_scaler.unscale(dataset.test.y), y[8:].reshape(24, 24))
    spread = x[8:].reshape(24, 1).repeat(12, 1)
    np.testing.assert_allclose(dataset.x_scaler.unscale(dataset.test.x), spread)
    assert data.batch(0).y.shape == (4, 12, 24)
    assert "grid" not in Windows(Arrays(x, x)).spec


def test_a_single_field_is_split_in_time():
    y = waves(1, 100, 1, 4)
    dataset = Arrays(None, y).build()
    assert [len(each.y) - each.warmup for each in parts(dataset)[1:]] == [15, 15]
    np.testing.assert_allclose(dataset.y_scaler.mean, y[:, :70].mean())


@pytest.mark.parametrize("grid", [(), (3,)])
def test_sequences_of_unequal_length_are_a_list_or_a_file_with_padding(grid):
    y, lengths = waves(10, 30, 1, *grid), list(range(20, 30))
    listed = Arrays(None, [each[:n] for each, n in zip(y, lengths, strict=True)], warmup=2).build()
    assert np.concatenate([each.lengths for each in parts(listed)]).tolist() == lengths
    for each, n in zip(y, lengths, strict=True):
        each[n:] = np.nan
    np.save("y.npy", y)
    assert_same(Arrays(path="y.npy", warmup=2).build(), listed)


def test_a_list_holds_sequences_unless_it_is_the_rows_of_one_series():
    y = waves(5, 40, 1)[..., 0]
    assert Arrays(None, list(y)).y.shape == (5, 40, 1)
    assert Arrays(None, y.T.tolist()).y.shape == (40, 5)
    uneven = np.array([y[0, :30], *y[1:]], object)
    assert Arrays(None, uneven).y.lengths.tolist() == [30, 40, 40, 40, 40]


def test_columns_from_python_keep_the_identity_of_earlier_releases():
    y = np.arange(400).reshape(10, 20, 2)
    assert describe(Arrays(y[..., :1], y), Settings())["data"]["checksum"] == "6dfd239fe8dc89a5"


def test_a_sequence_that_ends_within_the_warmup_is_left_out_with_a_note():
    dataset = Arrays(None, [np.arange(n) for n in (20, 20, 3, 20, 20)]).build()
    assert [len(each.lengths) for each in parts(dataset)] == [2, 1, 1]
    assert "1 of the sequences are left out" in dataset.notes[0]


@pytest.mark.parametrize("shape", [(1, 90, 1), (8, 20, 2), (8, 20, 1, 3)])
def test_a_mask_is_a_missing_value_and_a_tensor_is_an_array(shape):
    y = waves(*shape).round()
    lost = np.random.default_rng(1).random(shape) < 0.05
    masked = np.ma.masked_equal(np.where(lost, -99, y).astype(int), -99)
    expected = Arrays(None, gappy := np.where(lost, np.nan, y)).build()
    assert not expected.train.known.all()
    for given in (masked, list(masked), torch.tensor(gappy, requires_grad=True)):
        assert_same(Arrays(None, given).build(), expected)


@pytest.mark.parametrize("shape", [(8, 20, 1), (8, 20, 2, 3)])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_arrays_that_are_read_in_pieces_give_what_loaded_ones_do(shape, save, little_memory):
    x, y = waves(8, 20, 2), np.asfortranarray(waves(*shape))
    y[1, :2] = y[2, 5:8] = x[3, 0] = x[7, 4] = y[7, 12] = np.nan
    loaded = Arrays(x, y).build()
    save("a.npz", x=x, y=y, t=np.arange(20))
    little_memory()
    mapped = Arrays(path="a.npz").read()
    assert isinstance(mapped.train.y, Rows)
    assert "and not t" in mapped.notes[0]
    assert_same(mapped, loaded)
    assert baselines_for(mapped) == ["mean", "persistence"]
    for form in baselines_for(mapped):
        first, second = (
            score(fit_baseline({"form": form}, each, each.train).forecaster, each, each.test, 3)
            for each in (mapped, loaded)
        )
        assert (first.forced, first.free) == pytest.approx((second.forced, second.free))
    with pytest.raises(UserError, match="needs all of the data in memory"):
        np.roll(mapped.train.y, 1)


def test_a_view_of_a_mapped_file_is_pickled_as_its_place(little_memory):
    np.save("y.npy", waves(8, 40, 3, 200))
    view = np.load("y.npy", mmap_mode="r")[::-1, 5:, 1:]
    little_memory()
    for given in (view, list(view)):
        source = Arrays(None, given)
        dataset = source.build()
        stored = pickle.dumps((source, dataset))
        assert len(stored) < view.nbytes / 20
        again, rebuilt = pickle.loads(stored)
        assert data_config(again) == data_config(Arrays(None, np.array(view)))
        assert_same(rebuilt, dataset)
    assert data_config(Arrays(None, view + 1)) != data_config(source)


def test_a_large_validation_part_is_thinned_with_a_note(monkeypatch):
    monkeypatch.setattr("tfbptt.data.fields.MOST_VALIDATED", 1)
    for shape in ((100, 104, 1, 2), (1, 10_000, 1, 2)):
        dataset = Arrays(None, waves(*shape)).build()
        scored = [(part.steps >= part.warmup).sum() for part in parts(dataset)]
        assert (scored[1] <= 512, scored[2]) == (True, 1500)
        assert "of its 1,500 steps" in dataset.notes[0]


def test_the_defaults_follow_from_what_a_file_holds():
    np.save("field.npy", np.zeros((3, 30, 1, 200, 200), np.int8))
    np.save("columns.npy", waves(4, 30, 1))
    field, columns = (
        request_for("train", "arrays", None, {"path": f"{name}.npy"}).keys
        for name in ("field", "columns")
    )
    table = request_for("train", "table", None, {}).keys
    assert columns | {"data": None, "fixed": None} == table | {"data": None, "fixed": None}
    assert (field["optimizer"]["_target_"], field["condition"]) == ("torch.optim.AdamW", False)
    assert (field["model"]["output_lags"], field["model"]["skip"]) == (1, False)
    windows = [(each["data"].length, each["data"].batch_size) for each in (field, columns)]
    assert windows == [(10, 1), (128, 16)]


def test_a_fields_record_is_small_and_has_its_free_run_over_space_and_time():
    y = waves(4, 140, 2, 130, 3)
    data = Windows(Arrays(None, y))
    fitted = fit_baseline({"form": "persistence"}, data.dataset, data.dataset.train)
    record = accuracy_record(Baseline.restore(fitted.saved()).forecaster, data)
    field = record["field_sample"]
    np.testing.assert_allclose(field["truth"], y[3, 4::2, 0, ::2, 1], atol=0.01)
    np.testing.assert_allclose(field["free"], np.tile(y[3, 3, 0, ::2, 1], (68, 1)), atol=0.01)
    np.testing.assert_allclose(record["sample"]["truth"], y[3, 4:, 0, 65, 1])
    by_target = record["free_by_target"]
    assert by_target["y2"] / by_target["y1"] == pytest.approx(10, rel=0.1)
    assert record["forced"] == pytest.approx(np.sqrt(np.mean(np.diff(y[3, 3:], axis=0) ** 2)))
    assert [len(axes.images) for axes in free_run(record["sample"]).axes] == [1, 1]


def test_classes_are_scored_by_step_and_by_whole_sequence():
    y = [np.zeros(n) for n in range(5, 25)]
    y[-1][7] = 2
    data = Windows(Arrays([np.ones_like(each) for each in y], y, classes=3))
    mean = fit_baseline({"form": "mean"}, data.dataset, data.dataset.train)
    record = accuracy_record(mean.forecaster, data)
    assert record["free"] == pytest.approx(1 - 1 / (22 + 23 + 24))
    assert record["sequence_accuracy"] == pytest.approx({"forced": 2 / 3, "free": 2 / 3})


def test_classes_are_learnt_from_a_file():
    symbols = np.random.default_rng(0).integers(0, 3, (60, 6))
    np.savez("a.npz", x=np.eye(3)[symbols], y=symbols)
    run = tfbptt.train("arrays", path="a.npz", classes=3, steps=60, lr=0.05, validations=1)
    assert run.record["accuracy"]["sequence_accuracy"] == {"forced": 1, "free": 1}


@pytest.mark.parametrize(
    ("x", "y", "keys", "message"),
    [
        (np.ones((4, 9, 1, 5)), np.ones((4, 9, 1, 6)), {}, r"the grid \(5,\) and y \(6,\)"),
        (None, [np.ones((9, 2)), np.ones((8, 3))], {}, "Only the number of steps"),
        ([np.ones(9), np.ones(8)], [np.ones(8), np.ones(9)], {}, "same steps"),
        (None, np.ones((2, 9, 1)), {}, "too few"),
        (None, np.ones((0, 9, 1)), {}, "at least one target"),
        (None, np.ones((4, 9)), {"path": "a.npz"}, "Leave one of them out"),
        (None, None, {}, "No arrays are given"),
        (None, np.full((4, 9), -100), {"classes": 3}, "holds -100"),
        (None, np.full((4, 9), 0.5), {"classes": 3}, "holds 0.5"),
        (None, np.ones((4, 9, 3)), {"classes": 3}, "argmax"),
        (None, np.full((4, 9, 1, 2), np.inf), {}, "infinite"),
        (None, np.ones((4, 9, 1, 2)) * [1, np.nan], {}, "land in a sea"),
        (None, np.broadcast_to(0.0, (4, 2**24, 1, 2)), {}, "steps in all"),
        (None, np.broadcast_to(0.0, (4, 9, 1, 2**22)), {}, "Coarsen the grid"),
    ],
)
def test_arrays_that_cannot_be_data_are_refused(x, y, keys, message):
    with pytest.raises(UserError, match=message):
        Arrays(x, y, **keys).build()


def test_only_a_file_of_targets_is_taken_for_arrays():
    np.savez("y.npz", y=np.ones(9))
    np.savez("u.npz", u=np.ones(9))
    np.save("sequences.npy", np.ones((3, 9, 1)))
    np.save("columns.npy", np.ones((9, 2)))
    names = ("y.npz", "sequences.npy", "u.npz", "columns.npy", "a.csv")
    assert list(map(holds_targets, names)) == [True, True, False, False, False]


def test_a_file_that_holds_no_such_arrays_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("tfbptt.data.array_files.MOST_UNPACKED_BYTES", 1000)
    np.savez("named.npz", u=np.ones(9))
    np.savez("pickled.npz", y=np.array([np.ones(3), np.ones(4)], object))
    np.savez_compressed("packed.npz", y=np.ones(999))
    np.save("cut.npy", np.ones(999))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:500])
    (tmp_path / "table.csv").write_text("y\n1\n")
    for name, message in {
        "named.npz": "no array y, but u",
        "pickled.npz": "^y in .* unsafe to load",
        "packed.npz": r"do not compress\.$",
        "cut.npy": "Cannot read",
        "table.csv": "data=table",
        "absent.npz": "does not exist",
    }.items():
        with pytest.raises(UserError, match=message):
            tfbptt.train("arrays", path=name)


def test_the_metric_mae_is_the_mean_absolute_error():
    y = waves(4, 20, 2)
    dataset = replace(Arrays(None, y).build(), protocol=Protocol(metric="mae"))
    last = fit_baseline({"form": "persistence"}, dataset, dataset.train).forecaster
    errors = np.abs(np.diff(y[3, 9:], axis=0))
    scores = score(last, dataset, dataset.test, 1)
    assert (scores.forced, scores.free) == pytest.approx((errors.mean(), errors.mean()))
    assert scores.free_by_target == pytest.approx(errors.mean(0))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metric": "r2"}, "rmse, mse, mae"),
        ({"metric": "accuracy"}, "cannot score the gaussian head"),
        ({"head": "bernoulli"}, "accuracy, nll"),
        ({"head": "poisson"}, "gaussian"),
        ({"head": "categorical", "metric": "nll"}, "classes=N"),
    ],
)
def test_a_metric_that_does_not_suit_the_head_is_refused(keys, message):
    with pytest.raises(UserError, match=message):
        Protocol(**keys)
