"""The model ops against docs/internals/arithmetic.md, restated in NumPy and stock TensorFlow."""

# ruff: noqa: C408  (these dicts are keyword arguments)

import math

import numpy as np
import pytest
import tensorflow as tf

from tf_octet.operators.activation import ACTIVATIONS, FAST_FORMS
from tf_octet.ops import library

raw = library.load()
F = np.float32
PLAIN = dict(scale=1.0, bias=0.0, residual=[], residual_scale=1.0, activation_scale=1.0)
PLAIN_FLOAT = PLAIN | dict(out_type=tf.float32)


@pytest.fixture(autouse=True)
def on_the_cpu():
    """A GPU has tests of its own, since it cannot refuse NaN."""
    with tf.device("CPU"):
        yield


def codes(rng, *shape):
    return rng.integers(0, 256, shape, dtype=np.uint8)


def weights(rng, *shape):
    return rng.integers(-128, 128, shape, dtype=np.int8)


def random_epilogue(rng, t, zero_point, residual_shape=None):
    """Keyword arguments for an op whose integer stage gives `t`, and the expected output."""
    t = np.asarray(t, F)
    shape = t.shape if residual_shape is None else residual_shape
    channels = np.broadcast_shapes(t.shape, shape)[-1]
    spread = 100 / max(t.std(), 1)
    args = PLAIN | dict(
        scale=rng.uniform(-spread, spread, channels).astype(F),
        bias=rng.uniform(-50, 50, channels).astype(F),
        residual_scale=rng.uniform(0, 1, channels).astype(F),
        input_zero_point=zero_point,
        output_zero_point=int(rng.integers(256)),
        output_min=float(rng.choice([-np.inf, 0, -20.5])),
        output_max=float(rng.choice([np.inf, 90.25])),
        out_type=[tf.uint8, tf.float32][rng.integers(2)],
    )
    v = t * args["scale"] + args["bias"]
    kind = rng.integers(3) if residual_shape is None else rng.integers(1, 3)
    if kind:
        residual = codes(rng, *shape)
        centred = residual.astype(F) - F(7)
        args |= dict(residual=[residual if kind == 1 else centred], residual_zero_point=7)
        v = v + centred * args["residual_scale"]
    v = np.clip(v, F(args["output_min"]), F(args["output_max"]))
    if args["out_type"] == tf.uint8:
        v = np.clip(np.rint(v) + args["output_zero_point"], 0, 255).astype(np.uint8)
    return args, v


def check(op, expected, x, **args):
    """Runs eagerly, and traced to check the shape function too."""
    np.testing.assert_array_equal(op(x=x, **args).numpy(), expected, strict=True)
    traced = tf.function(lambda x: op(x=x, **args), autograph=False)
    known = traced.get_concrete_function(tf.TensorSpec(x.shape, x.dtype))
    assert known.output_shapes == expected.shape
    unknown = traced.get_concrete_function(tf.TensorSpec(None, x.dtype))
    np.testing.assert_array_equal(unknown(tf.constant(x)).numpy(), expected, strict=True)


def random_window(rng, x, kernel, dilations=(1, 1)):
    """The window attributes, and the amounts by which they pad `x`."""
    strides = rng.integers(1, 4, 2).tolist()
    padding = str(rng.choice(["VALID", "SAME", "EXPLICIT"]))
    pads = rng.integers(0, 2, (2, 2)) * (padding == "EXPLICIT")
    if padding == "SAME":
        for i, size in enumerate(x.shape[1:3]):
            span = (kernel[i] - 1) * dilations[i] + 1
            total = max((math.ceil(size / strides[i]) - 1) * strides[i] + span - size, 0)
            pads[i] = total // 2, total - total // 2
    explicit = pads.ravel().tolist() if padding == "EXPLICIT" else []
    attrs = dict(strides=strides, padding=padding, explicit_paddings=explicit)
    return attrs, [(0, 0), *pads, (0, 0)]


def patches(x, pads, fill, kernel, strides, dilations=(1, 1)):
    """Has the axes [batch, y, x, channel, kernel row, kernel column]."""
    span = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
    padded = np.pad(x.astype(np.int64), pads, constant_values=fill)
    view = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(1, 2))
    return view[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]


@pytest.mark.parametrize("seed", range(24))
def test_convolutions(seed):
    rng = np.random.default_rng(seed)
    depthwise = seed % 3 == 0
    groups, inputs = (19, 1) if depthwise else (rng.choice([1, 1, 3]), rng.choice([3, 16]))
    kernel, dilations = rng.integers(1, 4, 2), rng.integers(1, 3, 2).tolist()
    x, zero_point = codes(rng, 2, 9, 11, groups * inputs), int(rng.integers(256))
    w = weights(rng, *kernel, inputs, groups, rng.choice([1, 2] if depthwise else [5, 16]))
    window, pads = random_window(rng, x, kernel, dilations)
    cells = patches(x, pads, zero_point, kernel, window["strides"], dilations) - zero_point
    cells = cells.reshape(*cells.shape[:3], groups, inputs, *kernel)
    sums = np.einsum("nyxgihw,hwigo->nyxgo", cells, w).reshape(*cells.shape[:3], -1)
    args, expected = random_epilogue(rng, sums, zero_point)
    op = raw.OctetDepthwiseConv2D if depthwise else raw.OctetConv2D
    stored = w.reshape(*kernel, groups if depthwise else inputs, -1)
    check(op, expected, x, filter=stored, dilations=dilations, **window, **args)


def test_same_padding_is_tensorflows():
    rng = np.random.default_rng(0)
    x, w = codes(rng, 1, 8, 7, 4), weights(rng, 4, 3, 4, 5)
    expected = tf.nn.conv2d(x.astype(F) - 9, w.astype(F), [3, 2], "SAME").numpy()
    window = dict(strides=[3, 2], padding="SAME")
    check(raw.OctetConv2D, expected, x, filter=w, input_zero_point=9, **window, **PLAIN_FLOAT)


@pytest.mark.parametrize("shape", [(33,), (5, 33), (2, 3, 4, 33)])
def test_matmul(shape):
    rng = np.random.default_rng(len(shape))
    x, w = codes(rng, *shape), weights(rng, 33, 21)
    args, expected = random_epilogue(rng, (x.astype(int) - 100) @ w.astype(int), 100)
    check(raw.OctetMatMul, expected, x, weights=w, **args)


@pytest.mark.parametrize("seed", range(8))
def test_pooling(seed):
    rng = np.random.default_rng(seed)
    x, ksize = codes(rng, 2, 7, 8, 21), rng.integers(2, 4, 2).tolist()
    window, pads = random_window(rng, x, ksize)

    def cells(image, fill):
        return patches(image, pads, fill, ksize, window["strides"])

    largest = cells(x, 200).max((4, 5)).astype(np.uint8)
    check(raw.OctetMaxPool, largest, x, ksize=ksize, padding_code=200, **window)
    counts = cells(np.ones_like(x), seed % 2).sum((4, 5))
    means = (cells(x, 30) - 30).sum((4, 5)).astype(F) / counts.astype(F)
    args, expected = random_epilogue(rng, means, 30)
    check(raw.OctetAvgPool, expected, x, ksize=ksize, count_padding=seed % 2 == 1, **window, **args)
    args, expected = random_epilogue(rng, (x.astype(F) - 30).sum((1, 2)) / F(56), 30)
    check(raw.OctetGlobalAvgPool, expected, x, **args)


@pytest.mark.parametrize(
    ("left", "right"),
    [((2, 5, 19), (2, 5, 19)), ((2, 4, 5, 3), (2, 1, 1, 3)), ((4, 1), (3, 1, 7)), ((6, 20), ())],
)
def test_add_and_mul_broadcast(left, right):
    rng = np.random.default_rng(len(right))
    x, y = codes(rng, *left), codes(rng, *right)
    args, expected = random_epilogue(rng, x.astype(F) - 11, 11, right)
    check(raw.OctetAdd, expected, x, **args)
    args, expected = random_epilogue(rng, (x.astype(F) - 11) * (y.astype(F) - 99), 11)
    check(raw.OctetMul, expected, x, y=y, y_zero_point=99, **args)
    check(raw.OctetMul, expected, x, y=y.astype(F) - F(99), **args)


def test_quantize_dequantize_and_lookup():
    rng = np.random.default_rng(0)
    step, x = F([0.5, 0.013, 2]), rng.normal(0, 3, (4, 50, 3)).astype(F)
    x[0, :6, 0] = [0.25, 0.75, -0.25, np.inf, -np.inf, 1e30]
    q = np.clip(np.rint(x * (1 / step)) + 101, 0, 255).astype(np.uint8)
    assert q[0, :6, 0].tolist() == [101, 103, 101, 255, 0, 255]
    check(raw.OctetQuantize, q, x, step=step, zero_point=101)
    check(raw.OctetDequantize, (q.astype(F) - 101) * step, q, step=step, zero_point=101)
    table = codes(rng, 256)
    check(raw.OctetLookup, table[q], q, table=table)


@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("leaky_relu", lambda v: tf.where(v > 0, v, 0.25 * v)),
        ("hard_sigmoid", lambda v: tf.nn.relu6(v + 3) / 6),
        ("hard_swish", lambda v: v * tf.nn.relu6(v + 3) / 6),
        ("sigmoid", tf.sigmoid),
        ("swish", tf.nn.silu),
        ("tanh", tf.tanh),
        ("gelu", tf.nn.gelu),
        ("gelu_tanh", lambda v: tf.nn.gelu(v, approximate=True)),
    ],
)
def test_activations_are_within_the_documented_bound(name, function):
    v = np.concatenate([np.linspace(-12, 12, 20001), [-1e30, -500, -90, 90, 500, 1e30]]).astype(F)
    args = PLAIN_FLOAT | dict(bias=v, activation=name, alpha=0.25, activation_scale=2.0)
    actual = raw.OctetAdd(x=np.zeros(v.shape, np.uint8), **args).numpy() / 2
    error = np.abs(actual - function(tf.constant(v, tf.float64)).numpy())
    assert (error <= 2e-5 * np.maximum(1, np.abs(v))).all()


@pytest.mark.parametrize("name", FAST_FORMS)
def test_fast_forms_are_within_the_error_that_the_converter_counts_on(name):
    v = np.concatenate([np.linspace(-20, 20, 80001), [-1e30, -500, 500, 1e30, np.nan]]).astype(F)
    form = FAST_FORMS[name]
    args = PLAIN_FLOAT | dict(residual=[v], activation=form.name)
    actual = raw.OctetAdd(x=np.zeros(v.shape, np.uint8), **args).numpy()
    expected = ACTIVATIONS[name](tf.constant(v, tf.float64)).numpy()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=form.error)
    np.testing.assert_allclose(actual[abs(v) < 0.5], expected[abs(v) < 0.5], rtol=4e-3)


def test_subnormals_survive_tensorflows_flush_to_zero():
    tiny = np.array([1, 2, 300], np.uint32).view(F)
    out = raw.OctetAdd(x=np.full(3, 3, np.uint8), **PLAIN_FLOAT | dict(scale=tiny))
    assert out.numpy().view(np.uint32).tolist() == [3, 6, 900]


def test_an_empty_batch_gives_an_empty_result():
    x, w = np.zeros((0, 5, 5, 2), np.uint8), np.ones((3, 3, 2, 4), np.int8)
    assert raw.OctetConv2D(x=x, filter=w, **PLAIN).shape == (0, 3, 3, 4)
    assert raw.OctetMatMul(x=x, weights=w[0, 0], **PLAIN).shape == (0, 5, 5, 4)
    assert raw.OctetGlobalAvgPool(x=x, **PLAIN).shape == (0, 2)
    assert raw.OctetAdd(x=x, **PLAIN).shape == x.shape


def test_packed_weights_follow_their_tensor():
    """Fresh tensors tend to reuse an address, and a variable is updated under the same node."""
    x = np.ones((1, 64), np.uint8)
    variable = tf.Variable(np.zeros((64, 1), np.int8))
    traced = tf.function(lambda: raw.OctetMatMul(x=x, weights=variable, **PLAIN_FLOAT))
    for value in range(100):
        w = np.full((64, 1), value, np.int8)
        assert raw.OctetMatMul(x=x, weights=w, **PLAIN_FLOAT) == 64 * value
        variable.assign(w)
        assert traced() == 64 * value


IMAGE = np.zeros((1, 4, 4, 6), np.uint8)
GOOD = {
    "OctetQuantize": dict(x=IMAGE.astype(F), step=1.0),
    "OctetDequantize": dict(x=IMAGE, step=1.0),
    "OctetLookup": dict(x=IMAGE, table=np.zeros(256, np.uint8)),
    "OctetMaxPool": dict(x=IMAGE, ksize=[2, 2]),
    "OctetConv2D": PLAIN | dict(x=IMAGE, filter=np.ones((3, 3, 6, 4), np.int8)),
    "OctetDepthwiseConv2D": PLAIN | dict(x=IMAGE, filter=np.ones((3, 3, 6, 1), np.int8)),
    "OctetMatMul": PLAIN | dict(x=IMAGE, weights=np.ones((6, 4), np.int8)),
    "OctetAdd": PLAIN | dict(x=IMAGE),
    "OctetMul": PLAIN | dict(x=IMAGE, y=IMAGE),
    "OctetAvgPool": PLAIN | dict(x=IMAGE, ksize=[2, 2]),
    "OctetGlobalAvgPool": PLAIN | dict(x=IMAGE),
}
DEEP = 65794
BIG = 2**24


@pytest.mark.parametrize(
    ("op", "change", "cause"),
    [
        ("OctetQuantize", dict(x=F([1, np.nan])), "NaN"),
        ("OctetQuantize", dict(step=0.0), "step must be positive"),
        ("OctetQuantize", dict(step=np.nan), "step must be positive"),
        ("OctetQuantize", dict(zero_point=256), "zero_point"),
        ("OctetDequantize", dict(step=F([1, 2])), "6 channels"),
        ("OctetDequantize", dict(step=F([])), "6 channels"),
        ("OctetLookup", dict(table=np.zeros(255, np.uint8)), "table"),
        ("OctetMaxPool", dict(ksize=[0, 1]), "ksize"),
        ("OctetMaxPool", dict(ksize=[5, 1]), "does not fit"),
        ("OctetMaxPool", dict(ksize=[BIG, BIG], padding="SAME"), "exceed the limit"),
        ("OctetMaxPool", dict(x=IMAGE[0]), "rank 4"),
        ("OctetMaxPool", dict(padding_code=-1), "padding_code"),
        ("OctetConv2D", dict(filter=np.ones((3, 3, 4, 4), np.int8)), "6 channels"),
        ("OctetConv2D", dict(filter=np.ones((3, 3, 2, 4), np.int8)), "3 groups"),
        ("OctetConv2D", dict(filter=np.ones((3, 0, 6, 4), np.int8)), "empty"),
        ("OctetConv2D", dict(filter=np.ones((6, 4), np.int8)), "rank 4"),
        ("OctetConv2D", dict(x=IMAGE[..., :0]), "0 channels"),
        ("OctetConv2D", dict(strides=[0, 1]), "strides"),
        ("OctetConv2D", dict(strides=[1, 1, 1, 1]), "strides"),
        ("OctetConv2D", dict(dilations=[2**62, 1]), "dilations"),
        ("OctetConv2D", dict(dilations=[2, 1]), "does not fit"),
        ("OctetConv2D", dict(explicit_paddings=[1, 1, 1, 1]), "explicit_paddings"),
        ("OctetConv2D", dict(padding="EXPLICIT", explicit_paddings=[0, -1, 0, 0]), "explicit_pad"),
        ("OctetConv2D", dict(scale=np.inf), "scale must be finite"),
        ("OctetConv2D", dict(bias=F([0, 0, 0, np.nan])), "bias must be finite"),
        ("OctetConv2D", dict(bias=np.zeros((1, 4), F)), "bias"),
        ("OctetConv2D", dict(residual=[IMAGE]), "residual must have the output's shape"),
        ("OctetConv2D", dict(residual=[IMAGE, IMAGE]), "at most 1"),
        ("OctetConv2D", dict(output_min=1.0, output_max=0.0), "output_min"),
        ("OctetConv2D", dict(output_max=np.nan), "output_min"),
        ("OctetConv2D", dict(alpha=np.inf), "alpha"),
        ("OctetDepthwiseConv2D", dict(filter=np.ones((3, 3, 3, 2), np.int8)), "6 channels"),
        ("OctetMatMul", dict(weights=np.ones((5, 4), np.int8)), "last axis"),
        ("OctetMatMul", dict(x=np.uint8(1)), "at least one axis"),
        (
            "OctetMatMul",
            dict(x=np.zeros(DEEP, np.uint8), weights=np.full((DEEP, 1), -128, np.int8)),
            "overflow int32",
        ),
        ("OctetAdd", dict(residual=[IMAGE[..., :5]]), "do not broadcast"),
        ("OctetAdd", dict(x=np.zeros((1,) * 9, np.uint8)), "limit is 8"),
        ("OctetMul", dict(y=IMAGE[:, :3]), "do not broadcast"),
        ("OctetMul", dict(y_zero_point=300), "y_zero_point"),
        ("OctetAvgPool", dict(input_zero_point=-1), "input_zero_point"),
        ("OctetGlobalAvgPool", dict(x=IMAGE[:, :0]), "at least 1"),
    ],
)
def test_bad_input_is_refused_by_name(op, change, cause):
    getattr(raw, op)(**GOOD[op])
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause):
        getattr(raw, op)(**GOOD[op] | change)


def test_an_output_beyond_memory_is_an_error():
    args = GOOD["OctetMaxPool"] | dict(padding="EXPLICIT", explicit_paddings=[BIG] * 4)
    with pytest.raises(tf.errors.ResourceExhaustedError):
        raw.OctetMaxPool(**args)


def test_large_outputs_that_are_alive_never_share_memory():
    codes = tf.ones([2**20], tf.uint8)
    alive = {}
    for step in range(1, 50):
        alive[step] = raw.OctetDequantize(x=codes[: 2**19 * (1 + step % 2)], step=float(step))
        alive.pop(step // 2, None)
    assert len(alive) > 10
    for step, values in alive.items():
        assert np.unique(values) == [step]
