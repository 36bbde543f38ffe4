"""Serving's JSON for tensors and examples."""

import base64
from collections.abc import Mapping
from typing import Any

import numpy as np
import rapidjson
import tensorflow as tf

from tf_octet.ir.graph import Array
from tf_octet.serve.api import check_names
from tf_octet.serve.errors import invalid
from tf_octet.serve.tensors import MOST_DIMENSIONS

# What an array of each of NumPy's kinds may be made from.
_TYPES: dict[str, tuple[type, ...]] = {
    "f": (int, float),
    "i": (int,),
    "u": (int,),
    "b": (bool,),
    "O": (str, dict),
}
_NAMES = {int: "whole number", float: "decimal", dict: "object", type(None): "null", str: "string"}


def parse(body: bytes) -> dict[str, Any]:
    try:
        document = rapidjson.loads(body)
    except (RecursionError, ValueError) as error:
        raise invalid(f"JSON Parse error: {error}") from None
    if not isinstance(document, dict):
        raise invalid("The JSON value is not an object.")
    if not isinstance(document.get("signature_name", ""), str):
        raise invalid("signature_name must be a string.")
    return document


def read_inputs(document: Mapping[str, Any], signature: Any) -> dict[str, Array]:
    """From `instances`, which is a list of rows, or from `inputs`, which has whole tensors."""
    if ("instances" in document) == ("inputs" in document):
        raise invalid("The request needs either an 'inputs' or an 'instances' key.")
    values = document["inputs"] if "inputs" in document else _columns(document["instances"])
    if not _has_names(values):
        if len(signature.inputs) != 1:
            raise invalid(f"The values need names: the inputs are {sorted(signature.inputs)}.")
        values = dict.fromkeys(signature.inputs, values)
    elif "inputs" in document:  # Serving ignores other keys here.
        values = {name: values[name] for name in signature.inputs if name in values}
    check_names(values, signature)
    return {n: _array(n, values[n], tf.as_dtype(i.dtype)) for n, i in signature.inputs.items()}


def write_outputs(outputs: Mapping[str, Array], by_row: bool) -> dict[str, Any]:
    columns = {name: to_lists(y, name.endswith("_bytes")) for name, y in outputs.items()}
    whole = columns if len(columns) != 1 else next(iter(columns.values()))
    if not by_row:
        return {"outputs": whole}
    counts = {y.shape[:1] for y in outputs.values()}
    if len(counts) != 1 or () in counts:
        raise invalid("The outputs have no common batch size. Send 'inputs', not 'instances'.")
    if whole is columns:
        rows = zip(*columns.values(), strict=True)
        whole = [dict(zip(columns, row, strict=True)) for row in rows]
    return {"predictions": whole}


def to_lists(array: Array, as_base64: bool = False) -> Any:
    if array.dtype == object:
        array = np.vectorize(_encoded if as_base64 else _text, [object])(array)
    elif array.dtype == np.float32:
        # The fewest digits that give the same float32 again, even by way of a float64.
        short = array.astype(str).astype(np.float64)
        array = np.where(short.astype(np.float32) == array, short, array)
    return array.tolist()


def read_examples(document: Mapping[str, Any], target: Any) -> None:
    """Fills an `Input` message."""
    examples = document.get("examples")
    if not (isinstance(examples, list) and examples):
        raise invalid("'examples' must be a list that is not empty.")
    listed = target.example_list_with_context
    _fill(listed.context, document.get("context", {}))
    for features in examples:
        _fill(listed.examples.add(), features)


def _fill(example: Any, features: Any) -> None:
    if not isinstance(features, dict):
        raise invalid("An example must be an object.")
    fields = {bool: "int64", int: "int64", float: "float", str: "bytes", dict: "bytes"}
    for name, value in features.items():
        values = value if isinstance(value, list) else [value]
        kinds = {fields.get(type(each)) for each in values}
        if len(kinds) > 1 or None in kinds:
            raise invalid(f"Feature {name} must hold whole numbers, decimals or strings alone.")
        try:
            feature = example.features.feature[name]
            for kind in kinds:
                field = getattr(feature, f"{kind}_list").value
                field.extend(_bytes(each) if kind == "bytes" else each + 0 for each in values)
        except ValueError as error:
            raise invalid(f"Feature {name}: {error}") from None


def _columns(rows: Any) -> Any:
    if not (isinstance(rows, list) and rows):
        raise invalid("'instances' must be a list that is not empty.")
    if not _has_names(rows[0]):
        return rows
    if not all(_has_names(row) and row.keys() == rows[0].keys() for row in rows):
        raise invalid("Every instance must be an object with the same keys.")
    return {name: [row[name] for row in rows] for name in rows[0]}


def _has_names(value: Any) -> bool:
    return isinstance(value, dict) and not (len(value) == 1 and isinstance(value.get("b64"), str))


def _array(name: str, value: Any, dtype: tf.DType) -> Array:
    """NumPy alone would read a string as a number, and round a decimal to an integer."""
    allowed = _TYPES.get(np.dtype(dtype.as_numpy_dtype).kind, ())
    try:
        items = np.array(value, object)
        wrong = set(map(type, items.ravel())).difference(allowed)
        if list in wrong or items.ndim > MOST_DIMENSIONS:
            raise ValueError(f"its lists differ in length, or nest over {MOST_DIMENSIONS} deep")
        if wrong:
            kind = wrong.pop()
            raise ValueError(f"it holds a {_NAMES.get(kind, kind.__name__)}")
        if dtype == tf.string:
            return np.asarray(np.vectorize(_bytes, [object])(items))
        with np.errstate(over="ignore"):
            return items.astype(dtype.as_numpy_dtype)
    except (OverflowError, ValueError) as error:
        raise invalid(f"Input {name} is not a tensor of {dtype.name}: {error}.") from None


def _bytes(value: Any) -> bytes:
    if _has_names(value):
        raise ValueError('an object must be {"b64": "..."}')
    if isinstance(value, str):
        return value.encode()
    text = "".join(value["b64"].split()).rstrip("=")
    return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _encoded(value: bytes) -> dict[str, str]:
    return {"b64": base64.b64encode(value).decode()}


def _text(value: bytes) -> Any:
    """JSON has no place for bytes that are not UTF-8."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return _encoded(value)
