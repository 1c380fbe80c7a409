"""One step of a trained model as an ONNX graph, which runs without Python or torch."""

import json
import logging
import warnings
from importlib.util import find_spec
from pathlib import Path

import torch

from tfbptt.core.errors import UserError
from tfbptt.core.records import write_atomically
from tfbptt.predictor import Predictor
from tfbptt.predictor.export.step import Step


def write_onnx(model: Predictor, out: Path, series: str | None = None) -> None:
    if out.suffix != ".onnx" or out.is_dir():
        raise UserError(f"out={out} is no ONNX file. Name one, such as out=model.onnx.")
    write_atomically(out, to_onnx(model, series))


def to_onnx(model: Predictor, series: str | None = None) -> bytes:
    """`series` names the one whose scale applies, where each has its own."""
    if not find_spec("onnxscript"):
        raise UserError("Exporting needs ONNX. Run: pip install onnx onnxscript onnxruntime")
    from onnx import helper

    from tfbptt.predictor.export.folding import fold

    step = Step(model.at_rest(series)).eval()
    given = step.example()
    # The exporter reports on operators and libraries that no model here uses.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            step,
            kwargs=given,
            input_names=list(given),
            output_names=["targets", "next_state"],
            dynamo=True,
            verbose=False,
        )
    assert program
    graph = program.model_proto
    fold(graph, {name: each.numpy() for name, each in given.items()})
    about = {"inputs": model.features, "targets": model.targets, "warmup": model.warmup}
    helper.set_model_props(graph, {key: json.dumps(each) for key, each in about.items()})
    return bytes(graph.SerializeToString())
