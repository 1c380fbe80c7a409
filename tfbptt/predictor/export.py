"""One step of a trained model as an ONNX graph, which runs without Python or torch.

Shapes: I inputs, O outputs, S the state's size.
"""

import io
import json
import logging
import warnings
from contextlib import redirect_stderr
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn
from torch._decomp import get_decompositions

from tfbptt.core.batch import Forecaster, flattened, unflattened
from tfbptt.core.errors import UserError
from tfbptt.core.records import write_atomically
from tfbptt.data.scales import Scaler
from tfbptt.predictor import Predictor

# ONNX runtimes have neither hyperbolic functions nor RNNs in float64, so these stand in for them.
_STAND_INS = {
    torch.ops.aten.asinh.default: lambda x: x.sign() * (x.abs() + (x * x + 1).sqrt()).log(),
    torch.ops.aten.sinh.default: lambda x: (x.exp() - (-x).exp()) / 2,
    **get_decompositions([torch.ops.aten.lstm, torch.ops.aten.gru, torch.ops.aten.rnn_tanh]),
}


class Step(nn.Module):
    """Works in float64 and the user's units. Its state holds the last known x and the carry."""

    def __init__(self, model: Forecaster, x_scaler: Scaler, y_scaler: Scaler) -> None:
        super().__init__()
        self.model, self.rest = model, model.start(1)
        self.x_scaler, self.y_scaler = x_scaler.map(torch.tensor), y_scaler.map(torch.tensor)
        # One spare value keeps the state among the graph's inputs if the model remembers nothing.
        self.sizes = [len(x_scaler.mean), len(flattened(self.rest)), 1]

    def example(self) -> dict[str, Tensor]:
        inputs, targets = self.sizes[0], len(self.y_scaler.mean)
        sizes = {"state": sum(self.sizes), "observed": targets, "inputs": inputs}
        return {name: torch.zeros(size).double() for name, size in sizes.items() if size}

    def forward(
        self, state: Tensor, observed: Tensor, inputs: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """state [S], observed [O] and inputs [I] give the targets [O] and the next state.

        NaN is missing. For a missing target the model reads its own output, as in a `Rollout`.
        """
        x, flat, spare = state.split(self.sizes)
        if inputs is not None:
            x = torch.where(inputs.isnan(), x, self.x_scaler.scale(inputs))
        carry, unobserved = unflattened(flat, self.rest), observed.isnan().all()
        o, free = self.model.free(x[None, None], carry)
        y = torch.where(observed.isnan(), o[0, 0], self.y_scaler.scale(observed))
        _, forced = self.model.forced(x[None, None], y[None, None], carry)
        flat = torch.where(unobserved, flattened(free), flattened(forced))
        return self.y_scaler.unscale(o[0, 0]), torch.cat([x, flat, spare])


def write_onnx(model: Predictor, out: Path, series: str | None = None) -> None:
    if out.suffix != ".onnx" or out.is_dir():
        raise UserError(f"out={out} must name a file that ends in .onnx, such as out=model.onnx.")
    write_atomically(out, to_onnx(model, series))


def to_onnx(model: Predictor, series: str | None = None) -> bytes:
    """If each series has its own scale, `series` names the one to export."""
    if not (find_spec("onnxscript") and find_spec("onnxruntime")):
        raise UserError("Exporting needs ONNX. Run: pip install onnx onnxscript onnxruntime")
    scalers = model.scalers(series)
    step = Step(model.traceable, *scalers).eval()
    given = step.example()
    # The exporter reports on operators and libraries that no model here uses.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with (
            torch.no_grad(),
            warnings.catch_warnings(action="ignore"),
            redirect_stderr(io.StringIO()),
        ):
            program = torch.onnx.export(
                torch.export.export(step, (), given, strict=False).run_decompositions(_STAND_INS),
                input_names=list(given),
                output_names=["targets", "next_state"],
                dynamo=True,
                optimize=True,
                verbose=False,
            )
    except RuntimeError as error:  # a user's own network or cell may hold any code
        raise UserError(
            f"torch cannot trace this network for ONNX ({type(error).__name__}), as when its code "
            "branches on a tensor's value. Use the model's `step` or `forecast` in Python."
        ) from error
    assert program
    about = {"inputs": model.features, "targets": model.targets, "warmup": model.warmup}
    program.model.metadata_props.update({key: json.dumps(each) for key, each in about.items()})
    content = bytes(program.model_proto.SerializeToString())
    try:
        import_module("onnxruntime").InferenceSession(content)
    except Exception as error:  # its errors have no common class
        raise UserError(
            f"onnxruntime cannot run this network in float64: {error}. Use the model's `step` or "
            "`forecast` in Python."
        ) from None
    return content
