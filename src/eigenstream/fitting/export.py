"""A linear fit's scores for use outside this package: as a matrix, or as an ONNX graph."""

import os
from typing import Any

import numpy as np

from eigenstream.blocks import Array, Indices, Matrix, Vector
from eigenstream.errors import InputError, as_flag, in_bytes, require
from eigenstream.fitting.fit import Fit
from eigenstream.io.atomic import require_same_kind, staged
from eigenstream.io.location import Location

_OPSET, _IR_VERSION = 13, 7
_MOST_BYTES = 2**31 - 2**20
_SINGLE = np.finfo(np.float32)


def affine(fit: Fit) -> tuple[Matrix, Vector]:
    """Return W and b such that the scores of input rows X are X @ W + b."""
    centre, matrix = _of_used_columns(fit, "affine()", l2=False)
    whole = np.zeros((fit.preprocessor.width_in, matrix.shape[1]))
    whole[fit.preprocessor.used] = matrix
    return whole, -centre @ matrix


def export(
    fit: Fit,
    path: str | os.PathLike[str],
    overwrite: bool,
    storage_options: dict[str, Any] | None = None,
) -> None:
    """Store the scores as an ONNX graph, in operators that every runtime has."""
    target = Location.of(path, storage_options)
    centre, matrix = _of_used_columns(fit, "ONNX graph", l2=True)
    if target.suffix != ".onnx":
        raise InputError(f"{target.name} does not end in .onnx, the format that export writes.")
    require_same_kind(target, as_flag("overwrite", overwrite), "export", _is_export)
    graph = _onnx_bytes(fit, centre, matrix)
    with staged(target, overwrite) as draft:
        draft.write_bytes(graph)


def _of_used_columns(fit: Fit, what: str, l2: bool) -> tuple[Vector, Matrix]:
    """Return c and M for which the used columns x of an input row score (x − c) @ M.

    Steps that are not linear are refused. With `l2`, x may be the row at unit length.
    """
    solution, preprocessor = fit.solution, fit.preprocessor
    steps: Any = preprocessor.prepare
    names = preprocessor.nonlinear_steps()
    if l2 and steps is not None and steps.normalize == "l2":
        names.remove("normalize")
    if names:
        given = " and ".join(f"{name}={getattr(steps, name)!r}" for name in names)
        raise InputError(
            f"This {fit.method.name} has {given} in its Prepare, which is not linear, so it has no "
            f"{what}. Use transform, or apply that step to the data yourself and fit without it."
        )
    (shift, factors), mean = preprocessor.linear_steps(), solution.mean
    centre = shift + np.divide(mean, factors, out=np.zeros_like(mean), where=factors != 0)
    return centre, solution.affine.matrix * factors[:, None]


def _onnx_bytes(fit: Fit, centre: Vector, matrix: Matrix) -> bytes:
    """Return the file of a graph from float32 rows "X" to float32 "scores"."""
    onnx, graph = require("onnx", "onnx"), _Graph()
    preprocessor, needed = fit.preprocessor, fit.preprocessor.needed
    rows = graph.columns("X", needed, preprocessor.width_in)
    if preprocessor.fill is not None:
        rows = graph.add("Where", graph.add("IsNaN", rows), preprocessor.fill[needed], rows)
    if preprocessor.prepare is not None and preprocessor.prepare.normalize == "l2":
        rows = graph.columns(
            _at_unit_length(graph, rows), np.searchsorted(needed, preprocessor.used), len(needed)
        )
    # In single precision a large mean must go before the product. What it rounds to goes after.
    rounded = _single(centre)
    scores = graph.add("MatMul", graph.add("Sub", rows, rounded), matrix)
    graph.add("Add", scores, (rounded - centre) @ matrix, output="scores")

    size = sum(values.nbytes for values in graph.constants.values())
    if size > _MOST_BYTES:
        raise InputError(
            f"The graph takes {in_bytes(size)}, and an ONNX file holds 2 GB. Keep fewer "
            "components, or use affine()."
        )
    helper, widths = onnx.helper, {"X": preprocessor.width_in, "scores": matrix.shape[1]}
    ends = (
        [helper.make_tensor_value_info(end, onnx.TensorProto.FLOAT, ["rows", width])]
        for end, width in widths.items()
    )
    nodes = [helper.make_node(op, inputs, [out], **attrs) for op, inputs, out, attrs in graph.nodes]
    constants = [onnx.numpy_helper.from_array(v, key) for key, v in graph.constants.items()]
    model = helper.make_model(
        helper.make_graph(nodes, fit.method.name, *ends, constants),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="eigenstream",
    )
    return model.SerializeToString()


def _is_export(file: Location) -> bool:
    """Return whether a file starts as a graph of ours: the IR version, then the producer's name."""
    return file.head(15)[2:] == b"\x12\x0beigenstream"


def _at_unit_length(graph: "_Graph", rows: str) -> str:
    """Divide by the largest entry first, so that no square leaves the range of float32."""
    for size, of in (("ReduceMax", "Abs"), ("ReduceL2", None)):
        sizes = graph.add(size, graph.add(of, rows) if of else rows, axes=[1])
        rows = graph.add("Div", rows, graph.add("Max", sizes, np.array([_SINGLE.tiny])))
    return rows


class _Graph:
    """Nodes in order, and their constants. A value goes by its name."""

    def __init__(self) -> None:
        self.nodes: list[tuple[str, list[str], str, dict[str, Any]]] = []
        self.constants: dict[str, Array] = {}

    def add(self, operator: str, *inputs: str | Array, output: str = "", **attrs: Any) -> str:
        output = output or f"{operator.lower()}_{len(self.nodes)}"
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        self.nodes.append((operator, names, output, attrs))
        return output

    def columns(self, rows: str, numbers: Indices, width: int) -> str:
        if np.array_equal(numbers, np.arange(width)):
            return rows
        return self.add("Gather", rows, numbers, axis=1)

    def _constant(self, values: Array) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants[name] = _single(values) if values.dtype.kind == "f" else values.astype("i8")
        return name


def _single(values: Array) -> Array:
    largest = np.abs(values).max(initial=0)
    if largest > _SINGLE.max:
        raise InputError(
            f"The model holds {largest:.3g}, which is past the range of float32. Scale the data "
            "and fit again, or use affine()."
        )
    return values.astype(np.float32)
