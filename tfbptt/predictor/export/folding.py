"""Shortens a graph of fixed shapes. In one small step each operator costs more than its arithmetic.

Most operators only move values about. Run on the values' serial numbers, they show where each
operand of the other operators comes from, and one Gather then fetches it from there.
"""

from collections.abc import Iterable, Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

_MOVES = {"Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split"}
_MOVES |= {"Squeeze", "Transpose", "Unsqueeze"}


def fold(model: onnx.ModelProto, example: Mapping[str, np.ndarray]) -> None:
    graph, versions = model.graph, {each.domain: each.version for each in model.opset_import}
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    values = ReferenceEvaluator(model).run(None, dict(example), intermediate=True)
    assert isinstance(values, dict)
    new = _Graph(values)
    for node in graph.node:
        data = node.input if node.op_type == "Concat" else node.input[:1]
        if node.op_type in _MOVES and {*node.input} - {*data, ""} <= constants.keys():
            given = {n: new.numbers(n) if n in data else constants[n] for n in node.input if n}
            moved = ReferenceEvaluator(node, opsets=versions).run(None, given)
            new.moved.update(zip(node.output, map(np.asarray, moved), strict=True))
        else:
            new.compute(node)
    for output in graph.output:
        new.nodes.append(helper.make_node("Identity", [new.fetch(output.name)], [output.name]))
    used = {name for node in new.nodes for name in node.input}
    kept = [each for each in (*graph.initializer, *new.constants) if each.name in used]
    graph.CopyFrom(helper.make_graph(new.nodes, "step", graph.input, graph.output, kept))


class _Graph:
    """The new graph. A source is an input, a constant or a computed result."""

    def __init__(self, values: Mapping[str, np.ndarray]) -> None:
        self.values = values  # of the old graph by name, for their shapes
        self.moved: dict[str, np.ndarray] = {}  # each old value's serial numbers
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []
        self._sources: list[tuple[str, np.ndarray]] = []
        self._starts = [0]  # each source's first serial number
        self._made: dict[object, list[str]] = {}

    def numbers(self, name: str) -> np.ndarray:
        if name not in self.moved:
            self.moved[name] = self._source(name, np.shape(self.values[name]))
        return self.moved[name]

    def _source(self, name: str, shape: tuple[int, ...]) -> np.ndarray:
        if name not in (known := dict(self._sources)):
            known[name] = self._starts[-1] + np.arange(np.prod(shape, dtype=int)).reshape(shape)
            self._sources.append((name, known[name]))
            self._starts.append(self._starts[-1] + known[name].size)
        return known[name]

    def compute(self, node: onnx.NodeProto) -> None:
        operands = [name and self.fetch(name) for name in node.input]
        results = self._add(node.op_type, operands, node.attribute, len(node.output))
        for old, name in zip(node.output, results, strict=True):
            self.moved[old] = self._source(name, np.shape(self.values[old]))

    def fetch(self, name: str) -> str:
        """The new graph's name for an old value."""
        wanted = self.numbers(name)
        if not wanted.size:
            return self._constant(self.values[name])
        owners = np.unique(np.searchsorted(self._starts, wanted, "right") - 1)
        sources = [self._sources[each] for each in owners]
        if np.array_equal(sources[0][1], wanted):
            return sources[0][0]
        line = self._constant(np.array([-1]))
        flat = [n if own.ndim == 1 else self._add("Reshape", [n, line])[0] for n, own in sources]
        if len(flat) > 1:
            flat = self._add("Concat", flat, [helper.make_attribute("axis", 0)])
        pool = np.concatenate([own.ravel() for _, own in sources])
        if np.array_equal(pool, wanted):
            return flat[0]
        indices = self._constant(np.array(pool.searchsorted(wanted)))
        return self._add("Gather", [flat[0], indices])[0]

    def _add(
        self, kind: str, operands: list[str], options: Iterable = (), results: int = 1
    ) -> list[str]:
        """What is computed twice, as in the forced and the free step, is added once."""
        key = kind, *operands, *(each.SerializeToString() for each in options)
        if key not in self._made:
            self._made[key] = [f"{kind}.{len(self.nodes)}.{n}" for n in range(results)]
            self.nodes.append(helper.make_node(kind, operands, self._made[key]))
            self.nodes[-1].attribute.extend(options)
        return self._made[key]

    def _constant(self, values: np.ndarray) -> str:
        key = values.dtype, values.shape, values.tobytes()
        if key not in self._made:
            self._made[key] = [f"constant.{len(self.constants)}"]
            self.constants.append(numpy_helper.from_array(values, self._made[key][0]))
        return self._made[key][0]
