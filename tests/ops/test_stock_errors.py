"""Bad input to the stock-compatible ops is refused by name, whichever way the op is run."""

import numpy as np
import pytest
import tensorflow as tf
from stock_oracles import codes, summary

import tf_octet as octet

RELU, CONV = "QuantizedReluX", "QuantizedConv2DAndRelu"
PERMUTE, MERGE = "DataFormatVecPermute", "MergeSummary"


def ones(*shape):
    return codes(np.ones(shape), tf.quint8)


INPUTS = {
    RELU: {"features": ones(3), "max_value": 6.0, "min_features": -1.0, "max_features": 1.0},
    CONV: {"input": ones(1, 4, 4, 2), "filter": ones(3, 3, 2, 3)}
    | {"min_input": -1.0, "max_input": 1.0, "min_filter": -1.0, "max_filter": 1.0},
    PERMUTE: {"x": [1, 2, 3, 4]},
    MERGE: {"inputs": ()},
}
FIVE = {"src_format": "NDHWC", "dst_format": "NCDHW"}


def filter_range(low, high):
    return {"min_filter": -np.ones(low, np.float32), "max_filter": np.ones(high, np.float32)}


SCALARS = {RELU: ["max_value", "min_features", "max_features"], CONV: ["min_input", "max_input"]}

# These show in shapes and attributes, so tracing already fails.
BAD_SHAPES = [
    *(
        (op, {name: np.ones(shape, np.float32)}, f"{name} must be a scalar")
        for op, names in SCALARS.items()
        for name in names
        for shape in (0, 1, 2)
    ),
    *(
        (CONV, filter_range(low, high), "one value per output channel")
        for low, high in [(0, 0), (1, 1), (4, 4), (3, ()), ((), 3), (3, 2), ((1, 3), (1, 3))]
    ),
    *((CONV, {"filter": ones(*np.roll([0, 1, 1, 1], i))}, "zero dimension") for i in range(4)),
    (CONV, {"input": ones(1, 4, 4, 0)}, "depth must not be 0"),
    (CONV, {"input": ones(4, 4, 2)}, "input must have rank 4"),
    (CONV, {"filter": ones(3, 3, 2, 3, 1)}, "filter must have rank 4"),
    (CONV, {"input": ones(1, 4, 4, 3)}, "not a multiple of filter depth"),
    (CONV, {"input": ones(1, 4, 4, 4)}, "2 groups"),
    (CONV, {"input": ones(1, 2, 4, 2)}, "larger than the padded"),
    (CONV, {"input": ones(0, 2**25, 4, 2)}, "dimension above"),
    (CONV, {"dilations": [1, 1, 2, 1]}, "larger than the padded"),
    *(
        (CONV, {name: value}, name)
        for name in ("strides", "dilations")
        for value in (
            [1, 1],
            [1, 0, 1, 1],
            [1, 1, -1, 1],
            [2, 1, 1, 1],
            [1, 1, 1, 2],
            [1, 2**62, 1, 1],
        )
    ),
    *(
        (CONV, {"padding_list": value}, "padding_list")
        for value in (
            [1, 1, 1, 1],
            [0, 0, -1, 0, 0, 0, 0, 0],
            [1, 0, 0, 0, 0, 0, 0, 0],
            [0, 0, 0, 0, 0, 0, 0, 1],
            [0, 0, 2**62, 2**62, 0, 0, 0, 0],
        )
    ),
    (PERMUTE, {"src_format": "NCHW_VECT_C"}, "4 or 5 letters"),
    (PERMUTE, {"src_format": "HWC", "dst_format": "CHW"}, "4 or 5 letters"),
    (PERMUTE, {"dst_format": "NCDHW"}, "same letters"),
    (PERMUTE, {"dst_format": "nchw"}, "same letters"),
    (PERMUTE, {"src_format": "NHHC", "dst_format": "NCHH"}, "each once"),
    *(
        (PERMUTE, {"x": np.ones(shape, np.int32), **formats}, "x must have shape")
        for formats, shapes in [({}, [(), 0, 3, (4, 1), (2, 3), (4, 2, 1)]), (FIVE, [2, 4])]
        for shape in shapes
    ),
    (PERMUTE, {"x": [1, 2], "src_format": "NHXC", "dst_format": "NCHX"}, "letters HW"),
]

# These show only when the op runs.
BAD_VALUES = [
    *(
        (op, {f"min_{name}": low, f"max_{name}": high}, f"min_{name}")
        for op, name in [(RELU, "features"), (CONV, "input"), (CONV, "filter")]
        for low, high in [(np.nan, 1.0), (0.0, np.inf), (1.0, -1.0), (-3e38, 3e38)]
    ),
    (RELU, {"max_value": -1.0}, "max_value"),
    (RELU, {"max_value": np.nan}, "max_value"),
    (CONV, {"min_input": 1.0}, "have a width"),
    (CONV, {"min_filter": [-1.0, 2.0, -1.0], "max_filter": [1.0] * 3}, "min_filter"),
    (CONV, {"max_input": 1e30, "max_filter": 1e30}, "overflows float32"),
    (CONV, {"padding_list": [0, 0, *[2**24] * 4, 0, 0]}, "too large"),
    (MERGE, {"inputs": (summary("loss"), summary("Loss"), summary("loss"))}, "tag loss"),
    (MERGE, {"inputs": (summary("a") * 2, b"\xff")}, "tag a"),
    *(
        (MERGE, {"inputs": ([b"", element], summary("a") * 2)}, "element 1 of input 0")
        for element in (b"\xff", summary("abc")[:-1], b"\x0a\x02\x0a\x05", b"\x0a\x03\x0a\x01\xff")
    ),
]


def call(op, changes, convert=tf.convert_to_tensor):
    arguments = {"strides": [1, 1, 1, 1], "padding": "VALID"} if op == CONV else {}
    arguments |= INPUTS[op] | changes
    for name in INPUTS[op]:
        value = arguments[name]
        arguments[name] = [*map(convert, value)] if op == MERGE else convert(value)
    return getattr(octet.raw_ops, op)(**arguments)


def hide_shape(value):
    return tf.compat.v1.placeholder_with_default(tf.convert_to_tensor(value), None)


@pytest.mark.parametrize(("op", "changes", "message"), BAD_SHAPES + BAD_VALUES)
def test_kernel_refuses(op, changes, message):
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        call(op, changes)


@pytest.mark.parametrize(("op", "changes", "message"), BAD_SHAPES)
def test_tracing_refuses(op, changes, message):
    traced = tf.function(lambda: call(op, changes), autograph=False)
    with pytest.raises(ValueError, match=message):
        traced.get_concrete_function()


@pytest.mark.parametrize(
    ("op", "changes", "message"), [bad for bad in BAD_SHAPES if bad[1].keys() & INPUTS[bad[0]]]
)
def test_unknown_shapes_are_checked_when_run(op, changes, message):
    traced = tf.function(lambda: call(op, changes, hide_shape), autograph=False)
    concrete = traced.get_concrete_function()
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        concrete()


def test_merging_nothing():
    with pytest.raises(tf.errors.InvalidArgumentError, match="at least minimum 1"):
        call(MERGE, {})
    with tf.Graph().as_default(), pytest.raises(ValueError, match="minimum length 1"):
        call(MERGE, {})


def test_partly_known_shapes():
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.quint8, [None, 9, None, None])
        w = tf.compat.v1.placeholder(tf.quint8, [3, 3, None, 3])
        changes = {"input": x, "filter": w, "strides": [1, 2, 2, 1], **filter_range(3, 3)}
        shapes = [output.shape.as_list() for output in call(CONV, changes)]
    assert shapes == [[None, 4, None, 3], [3], [3]]
