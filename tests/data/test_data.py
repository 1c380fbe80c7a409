"""Built-in tasks, text, piano rolls, and the windows cut from them."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from support import scored

from tfbptt import SequenceData, UserError
from tfbptt.data import Adding, Delay, Lorenz, Parity, PianoRoll, Plant, Table, Text


def sequences(dataset, name):
    """A part's x and y as [N, T, C], in the task's own units."""
    part = getattr(dataset, name)
    pairs = (dataset.x_scaler, part.x), (dataset.y_scaler, part.y)
    return [
        s.unscale(values).reshape(len(part.lengths), part.lengths[0], -1) for s, values in pairs
    ]


@pytest.mark.parametrize("task", [Parity, Delay, Adding, Plant])
@pytest.mark.parametrize("length", [6, 24])
def test_a_tasks_parts_are_seeded_and_disjoint(task, length):
    dataset = task(length=length).build()
    train, validation, test = (
        {each.tobytes() for each in sequences(dataset, name)[0]}
        for name in ("train", "validation", "test")
    )
    assert not (train & validation or train & test or validation & test)
    assert np.array_equal(dataset.test.x, task(length=length).build().test.x)
    assert not np.array_equal(dataset.test.x, task(length=length, seed=1).build().test.x)


def test_the_tasks_follow_their_rules():
    x, y = sequences(Parity().build(), "test")
    assert np.array_equal(y[:, 1:], np.logical_xor(y[:, :-1], x[:, 1:].round()))
    dataset = Delay(delay=3).build()
    x, y = sequences(dataset, "test")
    assert np.array_equal(y[:, 3:], x[:, :-3].round())
    assert np.array_equal(scored(dataset.test), dataset.test.steps >= 3)
    x, y = sequences(Adding().build(), "test")
    assert (x[..., 1].round().sum(1) == 2).all()
    assert y[:, -1, 0] == pytest.approx((x[..., 0] * x[..., 1]).sum(1), abs=1e-5)


@pytest.mark.parametrize("noise", ["sensor", "process"])
def test_the_plants_ceiling_is_what_its_own_equation_scores(noise):
    dataset = Plant(noise=noise, noise_std=0.5).build()
    x, y = sequences(dataset, "train")
    state = x.copy()
    for t in range(1, x.shape[1]):
        state[:, t] += 0.9 * state[:, t - 1]
    assert np.sqrt(np.mean((y - state) ** 2)) == pytest.approx(
        dataset.protocol.ceiling["free"], rel=0.02
    )


def test_lorenz_stays_on_its_attractor():
    scaler = Lorenz(rows=5000).build().y_scaler
    assert scaler.mean[2] == pytest.approx(23.55, abs=0.3)
    assert scaler.std == pytest.approx([7.92, 9.01, 8.62], abs=0.3)


def test_a_training_window_holds_training_rows_alone():
    data = SequenceData(Table(path=pd.DataFrame({"y": np.arange(400.0) ** 2}), length=50, warmup=5))
    rows = np.sqrt(
        np.abs([data.dataset.y_scaler.unscale(data.batch(n).y.numpy()) for n in range(40)])
    )
    assert (rows.min().round(), rows.max().round()) == (0, 279)
    assert (np.diff(rows.round(), axis=2) == 1).all()
    assert data.batch(0).mask[0].tolist() == [False] * 5 + [True] * 45


def test_a_batch_depends_on_its_seed_and_step_alone():
    data, same, other = (SequenceData(Parity(), seed) for seed in (0, 0, 1))
    data.batch(3)
    assert torch.equal(data.batch(7).x, same.batch(7).x)
    assert not torch.equal(data.batch(7).x, other.batch(7).x)
    assert not torch.equal(data.batch(7).x, data.batch(8).x)


@pytest.mark.parametrize(("mark", "line"), [("", "aé😀\n"), ("\ufeff", "ae\u0301😀\r\n")])
def test_a_texts_alphabet_comes_from_its_training_part(tmp_path, mark, line):
    (tmp_path / "a.txt").write_bytes((mark + line * 99 + "zzzz").encode())
    dataset = Text(path=str(tmp_path / "a.txt")).build()
    alphabet = dataset.schema["alphabet"]
    assert set(alphabet) == {"\n", "a", "é", "😀", "\ufffd"}
    assert "".join(alphabet[n] for n in dataset.test.y[-6:, 0]) == "😀\n" + "\ufffd" * 4
    assert scored(dataset.test).sum() == 60


def test_pieces_of_unequal_length_are_masked(tmp_path):
    pieces = [[[21, 108], [], [60.0]], [[60]] * 5]
    (tmp_path / "a.json").write_text(json.dumps(dict.fromkeys(("train", "valid", "test"), pieces)))
    data = SequenceData(PianoRoll(path=str(tmp_path / "a.json")))
    assert np.argwhere(data.dataset.train.y[:3]).tolist() == [[0, 0], [0, 87], [2, 39]]
    assert {tuple(each) for each in data.batch(0).mask.int().tolist()} == {
        (0, 1, 1, 0, 0),
        (0, 1, 1, 1, 1),
    }


@pytest.mark.parametrize(
    ("source", "content", "message"),
    [
        (Text, b"", "is empty"),
        (Text, b"short", "too few"),
        (Text, "é".encode("latin-1") * 300, "not UTF-8"),
        (Text, "text ".encode("utf-16-le") * 300, "NUL bytes"),
        (PianoRoll, b"{", "not valid JSON"),
        (PianoRoll, b"[" * 100_000, "not valid JSON"),
        (PianoRoll, b"7", "no pieces for the train part"),
        (PianoRoll, b'{"train": [[[60]]]}', "no pieces for the valid part"),
        (PianoRoll, b'{"train": [[60]]}', "train piece 1 is not a list of frames"),
        (PianoRoll, b'{"train": [[[60], [200]]]}', "frame 2: 200 is not a piano key"),
        (PianoRoll, b'{"train": [[[60]]], "valid": [[]], "test": [[]]}', "no step to score"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, source, content, message):
    (tmp_path / "file").write_bytes(content)
    with pytest.raises(UserError, match=message):
        source(path=str(tmp_path / "file")).build()


@pytest.mark.parametrize(("keys", "notes"), [({}, 0), ({"split": [0.5, 0.25, 0.25]}, 1)])
def test_a_split_that_a_piano_roll_does_not_use_gets_a_note(tmp_path, keys, notes):
    pieces = [[[60], [62], [64], [60]]]
    (tmp_path / "a.json").write_text(json.dumps(dict.fromkeys(("train", "valid", "test"), pieces)))
    assert len(PianoRoll(path=str(tmp_path / "a.json"), **keys).build().notes) == notes
