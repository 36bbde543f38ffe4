"""Times two stacked LSTMs or GRUs in float TensorFlow, tf-octet and ONNX Runtime."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

import tf_octet as octet
from benchmarks.runtimes import FLOAT, RUNTIMES, cores
from benchmarks.tables import cell, print_table
from benchmarks.timing import in_turns

_STEPS, _FEATURES, _UNITS = 100, 128, 384
# Where ONNX's gates lie among Keras's.
_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [0, 1, 2]}


def _model(kind: str) -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = [getattr(keras.layers, kind)(_UNITS, return_sequences=True) for _ in range(2)]
    return keras.Sequential([keras.Input((_STEPS, _FEATURES)), *layers])


def _to_onnx(model: keras.Model, kind: str) -> Any:
    """With ONNX's own recurrent ops, which tf2onnx does not find in Keras 3's loops."""

    def reordered(array: Any) -> Any:
        gates = np.split(array, len(_GATES[kind]), -1)
        return np.concatenate([gates[index] for index in _GATES[kind]], -1)

    arrays = {"axis": np.array([1])}
    nodes = [helper.make_node("Transpose", ["image"], ["x0"], perm=[1, 0, 2])]
    for i, layer in enumerate(model.layers):
        kernel, recurrent, bias = map(reordered, layer.get_weights())
        bias = bias if kind == "GRU" else np.stack([bias, 0 * bias])
        own = {f"w{i}": kernel.T[None], f"r{i}": recurrent.T[None], f"b{i}": bias.reshape(1, -1)}
        arrays |= own
        options: dict[str, Any] = {"linear_before_reset": 1} if kind == "GRU" else {}
        nodes += [
            helper.make_node(kind, [f"x{i}", *own], [f"y{i}"], hidden_size=_UNITS, **options),
            helper.make_node("Squeeze", [f"y{i}", "axis"], [f"x{i + 1}"]),
        ]
    nodes.append(helper.make_node("Transpose", [f"x{len(model.layers)}"], ["y"], perm=[1, 0, 2]))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["batch", _STEPS, width])
        for name, width in (("image", _FEATURES), ("y", _UNITS))
    )
    constants = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, kind, [x], [y], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _measure(kind: str, folder: Path, args: argparse.Namespace) -> list[list[str]]:
    model, random = _model(kind), np.random.default_rng(0)
    data = random.standard_normal((32, _STEPS, _FEATURES), np.float32)
    names = [FLOAT, "octet", "onnxruntime-dynamic"]
    for name in names[:2]:
        RUNTIMES[name].convert(model, data, folder / name)
    (folder / names[2]).mkdir()
    quantization.quantize_dynamic(_to_onnx(model, kind), folder / names[2] / "model.onnx")
    share = octet.load(folder / "octet" / "model").report.int8_fraction
    lines = []
    for batch in args.batch:
        x = random.standard_normal((batch, _STEPS, _FEATURES), np.float32)
        loaded = {name: [RUNTIMES[name].load(folder / name, cores(), x)] for name in names}
        exact, *others = (predict(x) for [predict] in loaded.values())
        sqnr = [10 * np.log10(np.sum(exact**2) / np.sum((exact - y) ** 2)) for y in others]
        ms = list(in_turns(loaded, x, args.rounds).values())
        figures = [cell(value, ".1f") for value in (*ms, ms[0] / ms[1], ms[2] / ms[1], *sqnr)]
        lines.append([kind, str(batch), *figures, cell(share, ".2f")])
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", nargs="+", type=int, default=[1, 32])
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    lines = []
    for kind in _GATES:
        with tempfile.TemporaryDirectory() as folder:
            lines += _measure(kind, Path(folder), args)
    headers = ["Cell", "Batch", "Float, ms", "tf-octet, ms", "ONNX Runtime, ms", "Against float"]
    headers += ["Against ONNX Runtime", "SQNR, dB", "ONNX Runtime's", "int8 fraction"]
    print_table(headers, lines)


if __name__ == "__main__":
    main()
