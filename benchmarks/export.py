"""Times an exported step in onnxruntime against `Predictor.step`, on one thread."""

import tempfile
import time
from functools import partial

import numpy as np
import onnxruntime
import pandas as pd
import torch

import tfbptt
from tfbptt.cells import CELLS
from tfbptt.predictor import Predictor
from tfbptt.predictor.export import to_onnx

STEPS, ROUNDS = 500, 7


def seconds(step: partial) -> float:
    began = time.perf_counter()
    for _ in range(STEPS):
        step()
    return (time.perf_counter() - began) / STEPS


def time_both(name: str, model: Predictor) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(to_onnx(model), options)
    given = {each.name: np.zeros(each.shape) for each in session.get_inputs()}
    given["observed"][:] = np.nan
    steps = (
        partial(model.step, dict.fromkeys(model.inputs, 50.0)),
        partial(session.run, None, given),
    )
    own, exported = np.median([list(map(seconds, steps)) for _ in range(ROUNDS)], 0)
    print(f"{name:<28}{own * 1e6:6.0f} µs {exported * 1e6:6.1f} µs {own / exported:6.1f} times")


def main() -> None:
    torch.set_num_threads(1)
    table = pd.read_csv("examples/plant.csv")
    keys = {"inputs": "valve", "targets": "level", "steps": 2, "validations": 1}
    with tempfile.TemporaryDirectory() as folder:
        arms = ["output_recurrent"]
        tfbptt.compare(table, folder=folder, arms=arms, seeds=1, trials=1, **keys)
        for arm in ("linear", *arms):
            time_both(arm, tfbptt.load(folder, arm))
        for model in ("hidden_recurrent", "hybrid"):
            for cell in CELLS:
                place = f"{folder}/{model}-{cell}"
                run = tfbptt.train(table, folder=place, model=model, cell=cell, **keys)
                time_both(f"{model} {cell}", run.model)


if __name__ == "__main__":
    main()
