"""Seeded cases for the stock-compatible ops, and what each must give."""

import dataclasses

import numpy as np
import tensorflow as tf

TYPES = [tf.quint8, tf.qint8, tf.quint16, tf.qint16, tf.qint32]
F32 = np.float32


@dataclasses.dataclass
class Case:
    inputs: dict
    attrs: dict
    expected: list = None


def plain(dtype):
    """The NumPy integer type behind a quantized one."""
    return np.dtype(dtype.name[1:])


def lowest(dtype):
    return np.iinfo(plain(dtype)).min


def highest(dtype):
    return np.iinfo(plain(dtype)).max


def span(dtype):
    return highest(dtype) - lowest(dtype)


def codes(values, dtype):
    return tf.bitcast(np.asarray(values, plain(dtype)), dtype)


def random_codes(rng, shape, dtype):
    return codes(rng.integers(lowest(dtype), highest(dtype), shape, endpoint=True), dtype)


def round_away(x):
    return np.sign(x) * np.floor(np.abs(x) + 0.5)


def affine(dtype, low, high):
    """1 / step and the zero point, in TensorFlow's order of operations."""
    count = span(dtype) + 1.0
    scale = count / (np.float64(F32(high) - F32(low)) * (count / (count - 1)))
    return scale, lowest(dtype) - round_away(np.float64(F32(low)) * scale)


def values(tensor, low, high):
    scale, zero_point = affine(tensor.dtype, low, high)
    return (tensor.numpy().astype(np.float64) - zero_point) / scale


def random_range(rng, shape=()):
    """Mostly around 0, but also symmetric, from 0, and wholly on one side."""
    a, b = (np.exp(rng.uniform(-2, 3, shape)) for _ in range(2))
    kinds = [(-a, b), (-a, b), (-a, b), (-a, a), (0 * a, b), (-a * 128 / 127, a)]
    kinds += [(a, a + b), (-a - b, -a)]
    low, high = kinds[rng.integers(len(kinds))]
    return F32(low), F32(high)


def clamped_codes(features, max_value, low, high):
    dtype = features.dtype
    scale, zero_point = affine(dtype, low, high)
    bounds = round_away(np.array([0, max_value], np.float64) * scale) + zero_point
    return np.clip(
        features.numpy().astype(np.int64), *np.clip(bounds, lowest(dtype), highest(dtype))
    )


def relu_x_case(rng):
    dtype = TYPES[rng.integers(5)]
    features = random_codes(rng, rng.integers(0, 12, rng.integers(4)), dtype)
    low, high = random_range(rng)
    max_value = F32(rng.choice([6, 6, 0, 1e4, np.inf, rng.uniform(0, 8), rng.uniform(0, 8)]))
    ranged = {"features": features, "min_features": low, "max_features": high}
    stock = {6: tf.raw_ops.QuantizedRelu6, 1e4: tf.raw_ops.QuantizedRelu}.get(max_value)
    if stock and dtype in (tf.quint8, tf.qint32):
        expected = list(stock(**ranged, out_type=dtype))
    else:
        expected = [codes(clamped_codes(features, max_value, low, high), dtype), low, high]
    return Case({**ranged, "max_value": max_value}, {"out_type": dtype}, expected)


def conv_inputs(rng, input_type, filter_type):
    groups, depth = rng.choice([1, 1, 2, 5]), rng.choice([1, 3, 8, 17])
    per_group = rng.choice([1, 2, 7, 19])
    kernel, strides, dilations = (rng.choice(c, 2) for c in ([1, 2, 3, 3], [1, 1, 2, 3], [1, 1, 2]))
    size = (kernel - 1) * dilations + 1 + rng.integers(0, 8, 2)
    channels = groups * per_group
    inputs = {
        "input": random_codes(rng, [rng.integers(1, 3), *size, groups * depth], input_type),
        "filter": random_codes(rng, [*kernel, depth, channels], filter_type),
    }
    inputs["min_input"], inputs["max_input"] = random_range(rng)
    inputs["min_filter"], inputs["max_filter"] = random_range(rng, [channels][: rng.integers(2)])
    attrs = {
        "strides": [1, *strides.tolist(), 1],
        "dilations": [1, *dilations.tolist(), 1],
        "padding": str(rng.choice(["SAME", "VALID"])),
    }
    if rng.random() < 0.3:
        attrs["padding_list"] = [0, 0, *rng.integers(0, 4, 4).tolist(), 0, 0]
    return Case(inputs, attrs)


def conv_sums(case):
    """The rectified sums in float64, and the value of 1 in them."""
    centered, unit = [], F32(1)
    for name in ("input", "filter"):
        tensor, low, high = (case.inputs[end + name] for end in ("", "min_", "max_"))
        centered.append(tensor.numpy() - affine(tensor.dtype, low, high)[1])
        unit = unit * ((F32(high) - F32(low)) / F32(span(tensor.dtype)))
    x, w = centered
    padding = np.reshape(case.attrs.get("padding_list", []), [-1, 2]).tolist()
    settings = case.attrs["strides"], padding or case.attrs["padding"], "NHWC"
    groups = x.shape[3] // w.shape[2]
    parts = zip(np.split(x, groups, 3), np.split(w, groups, 3), strict=True)
    sums = [tf.nn.conv2d(*part, *settings, case.attrs.get("dilations")) for part in parts]
    return np.maximum(np.concatenate(sums, 3), 0), unit


def conv_case(rng):
    while True:
        case = conv_inputs(rng, TYPES[rng.integers(2)], TYPES[rng.integers(2)])
        sums, unit = conv_sums(case)
        if sums.max() < 2**31:  # Ranges far from 0 can exceed it; another test covers that.
            case.expected = [codes(sums, tf.qint32), unit * F32(-(2**31)), unit * F32(2**31)]
            return case


def permute_case(rng):
    letters = list(rng.choice(["NHWC", "NDHWC", "ABCD", "abcAB"]))
    spatial = "H" in letters and rng.random() < 0.5
    shape = [len(letters) - 2 * spatial, 2][: rng.integers(1, 3)]
    dtype = [np.int32, np.int64][rng.integers(2)]
    inputs = {
        "x": tf.constant(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype))
    }
    attrs = {name: "".join(rng.permutation(letters)) for name in ("src_format", "dst_format")}
    return Case(inputs, attrs, [tf.raw_ops.DataFormatVecPermute(**inputs, **attrs)])


def summary(tag, **fields):
    return tf.compat.v1.Summary(value=[{"tag": tag, **fields}]).SerializeToString()


def random_value(rng, tag):
    """A serialized summary of one value, often not in protobuf's canonical form."""
    tag_field = b"\x0a" + bytes([len(tag)]) + tag.encode()
    number_field, unknown_field = b"\x15" + F32(rng.normal()).tobytes(), b"\xa0\x06\x07"
    odd = [
        number_field + tag_field,
        b"\x0a\x00" + number_field,
        b"\x0a\x01z" + tag_field,
        tag_field + unknown_field,
    ][rng.integers(4)]
    return [
        b"\x0a" + bytes([len(odd)]) + odd,
        b"\x0a" + bytes([len(odd)]) + odd + unknown_field,
        summary(tag + "é", simple_value=rng.normal(), node_name="same"),
        summary(tag, histo={"bucket": rng.random(3), "bucket_limit": [0, 1, 2]}),
        summary(tag, tensor=tf.make_tensor_proto(rng.random(4))),
    ][rng.integers(5)]


def merge_case(rng):
    tags = (f"t{i}" for i in rng.permutation(200))
    inputs = []
    for _ in range(rng.integers(1, 4)):
        shape = rng.integers(0, 4, rng.integers(3)).tolist()
        elements = [
            b"".join(random_value(rng, next(tags)) for _ in range(rng.integers(3)))
            for _ in range(int(np.prod(shape)))
        ]
        inputs.append(tf.constant(elements, tf.string, shape))
    return Case({"inputs": inputs}, {}, [tf.raw_ops.MergeSummary(inputs=inputs)])


CASE_MAKERS = {
    "QuantizedReluX": relu_x_case,
    "QuantizedConv2DAndRelu": conv_case,
    "DataFormatVecPermute": permute_case,
    "MergeSummary": merge_case,
}
