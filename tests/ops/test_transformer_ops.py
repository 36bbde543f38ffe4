"""The model ops that read floats against docs/internals/arithmetic.md, restated in NumPy."""

# ruff: noqa: C408  (these dicts are keyword arguments)

import re

import numpy as np
import pytest
import tensorflow as tf

from tf_octet.ir import blocks
from tf_octet.ops import Ops, library
from tf_octet.ops.epilogue import Epilogue

raw = library.load()
F = np.float32
PLAIN = dict(scale=1.0, bias=0.0, residual=[], residual_scale=1.0, activation_scale=1.0)
PLAIN_FLOAT = Epilogue(1.0, out_type=tf.float32)


@pytest.fixture(autouse=True)
def on_the_cpu():
    """A GPU has tests of its own, since it cannot refuse NaN."""
    with tf.device("CPU"):
        yield


def matmul(x, weights, epilogue=PLAIN_FLOAT, **options):
    return Ops.create().int8.dynamic_matmul(x, weights, epilogue, **options).output


def layer_norm(x, scale=1.0, bias=0.0, epsilon=1e-3, **options):
    return Ops.create().int8.layer_norm(x, scale, bias, epsilon, **options).output


def attention(query, key, value, bias=None, heads=2, key_size=4, value_size=4, **options):
    sizes = dict(heads=heads, key_size=key_size, value_size=value_size)
    return Ops.create().int8.attention(query, key, value, bias=bias, **sizes, **options).output


def floats(rng, *shape):
    return rng.normal(size=shape).astype(F)


def weights(rng, *shape):
    return rng.integers(-128, 128, shape, dtype=np.int8)


def assert_same(actual, expected):
    np.testing.assert_array_equal(np.asarray(actual), np.asarray(expected), strict=True)


def traced(function, *shapes):
    specs = [tf.TensorSpec(shape) for shape in shapes]
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def check(function, expected, *inputs):
    """Runs eagerly, and traced to check the shape function too."""
    assert_same(function(*inputs), expected)
    assert traced(function, *(x.shape for x in inputs)).output_shapes == expected.shape
    assert_same(traced(function, *(None for _ in inputs))(*map(tf.constant, inputs)), expected)


def row_sums(y, w):
    """The epilogue's `t`."""
    low, high = (bound(y, -1, keepdims=True, initial=0) for bound in (np.min, np.max))
    step = np.maximum((high - low) * (1 / F(255)), F(2**-100))
    zero_point = np.rint(-low * (1 / step))
    centred = np.clip(np.rint(y * (1 / step)) + zero_point, 0, 255) - zero_point
    return (centred.astype(np.int64) @ w.astype(np.int64)).astype(F) * step


def row_mean(x):
    sums = np.zeros((*x.shape[:-1], 16), F)
    for c in range(x.shape[-1]):
        sums[..., c % 16] += x[..., c]
    for half in (8, 4, 2, 1):
        sums = sums[..., :half] + sums[..., half:]
    return sums / F(x.shape[-1])


def fused_matmul(a, b):
    """A float64 holds each product exactly. Rounding twice matters once in about 2^29 sums."""
    sums = F(0)
    for k in range(a.shape[-1]):
        sums = (a[..., k, None].astype(np.float64) * b[..., k, None, :] + sums).astype(F)
    return sums


def softmax_weights(v):
    t = v * F(1.44269504)
    whole = np.rint(np.maximum(t, -60))
    polynomial = F([0.00959272031, 0.0558990426, 0.240238085, 0.693124712, 1])
    fraction = np.polyval(polynomial, np.maximum(t, -60) - whole)
    return np.where(t < -60, F(0), np.ldexp(fraction, whole.astype(int)))


def split_heads(x, heads, size, start=0):
    return x[..., start : start + heads * size].reshape(*x.shape[:2], heads, size).swapaxes(1, 2)


def join_heads(x):
    return x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1)


@pytest.mark.parametrize("shape", [(1,), (33,), (5, 33), (2, 3, 4, 70)])
@pytest.mark.parametrize("out_type", [tf.float32, tf.uint8])
def test_dynamic_matmul(shape, out_type):
    rng = np.random.default_rng(len(shape))
    x, w, bias = floats(rng, *shape), weights(rng, shape[-1], 21), floats(rng, 21)
    shift = dict(input_scale=floats(rng, shape[-1]), input_bias=floats(rng, shape[-1]))
    residual = floats(rng, *shape[:-1], 21)
    expected = row_sums(x * shift["input_scale"] + shift["input_bias"], w) * F(0.1) + bias
    expected = np.maximum(expected + residual * F(3), F(-60))
    if out_type == tf.uint8:
        expected = np.clip(np.rint(expected) + 77, 0, 255).astype(np.uint8)
    epilogue = Epilogue(
        0.1, bias, residual, 3.0, output_min=-60.0, output_zero_point=77, out_type=out_type
    )
    check(lambda x: matmul(x, w, epilogue, **shift), expected, x)


def test_each_row_is_within_half_of_its_own_step():
    x = floats(np.random.default_rng(0), 6, 40) * F([[0], [1e-20], [1], [1], [1], [1e30]])
    x[2], x[3] = np.abs(x[2]), -np.abs(x[3])
    step = (x.max(1, initial=0) - x.min(1, initial=0)) / 255
    assert (np.abs(matmul(x, np.eye(40, dtype=np.int8)) - x).max(1) <= 0.501 * step).all()


def test_a_tiny_row_has_the_least_step():
    x = F([[2**-101, 3 * 2**-101, -(2**-99), 1e-41]])
    assert_same(matmul(x, np.eye(4, dtype=np.int8)), F([[0, 2**-99, -(2**-99), 0]]))


@pytest.mark.parametrize("shape", [(1,), (3, 15), (2, 3, 16), (4, 389)])
@pytest.mark.parametrize("center", [True, False])
def test_layer_norm(shape, center):
    rng = np.random.default_rng(shape[-1])
    x, scale, bias = floats(rng, *shape) + F(3), floats(rng, shape[-1]), floats(rng, shape[-1])
    centred = x - row_mean(x) * center
    expected = centred * (1 / np.sqrt(row_mean(centred * centred) + F(1e-3))) * scale + bias
    check(lambda x: layer_norm(x, scale, bias, center=center), expected, x)

    exact = x - x.mean(-1, np.float64, keepdims=True) * center
    exact = exact / np.sqrt((exact**2).mean(-1, keepdims=True) + 1e-3) * scale + bias
    np.testing.assert_allclose(expected, exact, atol=1e-5)


@pytest.mark.parametrize(
    ("batches", "keys", "key_size", "value_size", "bias_shape"),
    [
        ((1, 1, 1), 1, 1, 1, None),
        ((2, 2, 2), 70, 32, 32, (2, 1, 1, 70)),
        ((2, 1, 1), 9, 5, 19, (3, 7, 9)),
        ((1, 2, 1), 17, 65, 3, (7, 1)),
        ((1, 1, 1), 9, 8, 8, (2, 3, 7, 9)),
        ((1, 1, 2), 9, 8, 8, ()),
    ],
)
def test_attention(batches, keys, key_size, value_size, bias_shape):
    rng, starts = np.random.default_rng(keys), (0, 5, 2)
    parts = list(
        zip(batches, (7, keys, keys), (key_size, key_size, value_size), starts, strict=True)
    )
    inputs = [
        floats(rng, batch, count, start + 3 * size + 1) for batch, count, size, start in parts
    ]
    q, k, v = (split_heads(x, 3, *part[2:]) for x, part in zip(inputs, parts, strict=True))
    bias = [] if bias_shape is None else [floats(rng, *bias_shape)]
    scores = fused_matmul(q, k.swapaxes(2, 3)) * F(0.3) + sum(bias)
    p = softmax_weights(scores - scores.max(-1, keepdims=True))
    expected = join_heads(fused_matmul(p, v) * (1 / p.cumsum(-1)[..., -1:]))
    options = dict(heads=3, key_size=key_size, value_size=value_size, scale=0.3, starts=starts)
    check(lambda *x: attention(*x, **options), expected, *inputs, *bias)

    p = np.exp(q.astype(np.float64) @ k.swapaxes(2, 3) * 0.3 + sum(bias))
    np.testing.assert_allclose(expected, join_heads(p @ v / p.sum(-1, keepdims=True)), atol=2e-5)


def coded(x, largest):
    peak = np.maximum(np.abs(x).max(-1, keepdims=True), F(2**-60))
    return np.rint(x * (largest / peak)), peak * (1 / F(largest))


@pytest.mark.parametrize(("keys", "size"), [(1, 4), (64, 64), (150, 7)])
def test_quantized_attention(keys, size):
    rng = np.random.default_rng(keys)
    inputs = [floats(rng, 2, count, 2 * size) for count in (5, keys, keys)]
    (q, q_step), (k, k_step), (v, v_step) = (coded(split_heads(x, 2, size), 127) for x in inputs)
    scores = q @ k.swapaxes(2, 3) * k_step.swapaxes(2, 3) * (q_step * F(0.2))
    p, sums = softmax_weights(scores - scores.max(-1, keepdims=True)), F(0)
    for block in (slice(first, first + 64) for first in range(0, keys, 64)):
        codes, step = coded(p[..., block] * v_step.swapaxes(2, 3)[..., block], 255)
        sums = sums + codes @ v[..., block, :] * step
    expected = join_heads(sums * (1 / p.cumsum(-1)[..., -1:]))
    options = dict(key_size=size, value_size=size, scale=0.2)
    check(lambda *x: attention(*x, quantized=True, **options), expected, *inputs)
    np.testing.assert_allclose(expected, attention(*inputs, **options), atol=0.04)


def test_masked_keys_at_the_end_leave_quantized_attention_as_it_is():
    x = floats(np.random.default_rng(0), 1, 140, 8)
    x[:, 70:] *= 1000
    mask = np.where(np.arange(140) < 70, F(0), -np.inf)
    alone = attention(*[x[:, :70]] * 3, quantized=True)
    assert_same(attention(x, x, x, mask, quantized=True)[:, :70], alone)


def test_quantized_attention_refuses_keys_whose_sums_could_round():
    x = np.ones((1, 1, 1025), F)
    with pytest.raises(tf.errors.InvalidArgumentError, match="key_size is at most 1024"):
        attention(x, x, x, heads=1, key_size=1025, quantized=True)


@pytest.mark.parametrize(
    ("function", "shapes", "expected"),
    [
        (lambda x: matmul(x, np.ones((8, 5), np.int8)), [(None, 3, None)], [None, 3, 5]),
        (layer_norm, [(None, 3, 8)], [None, 3, 8]),
        (attention, [None, None, None], [None, None, 8]),
        (attention, [(None, 3, 8), (2, None, 8), (None, None, 8)], [2, 3, 8]),
        (attention, [(1, 3, 8), (None, 5, 8), (1, 5, 8)], [None, 3, 8]),
        (attention, [(1, 3, 8), (0, 5, 8), (1, 5, 8)], [0, 3, 8]),
        (attention, [(1, 3, 8), (1, 5, 8), (1, 5, 8), None], [None, 3, 8]),
        (attention, [(1, 3, 8), (1, 5, 8), (1, 5, 8), (2, 3, 5)], [1, 3, 8]),
    ],
)
def test_partly_known_shapes(function, shapes, expected):
    assert traced(function, *shapes).output_shapes.as_list() == expected


@pytest.mark.parametrize(
    ("function", "shapes", "cause"),
    [
        (lambda x: matmul(x, np.ones((8, 5), np.int8)), [(None, 7)], "7 and 8"),
        (attention, [(3, 8), None, None], "rank 3"),
        (attention, [(2, 3, 8), None, (3, 5, 8)], "batch sizes 2 and 3"),
    ],
)
def test_bad_shapes_are_refused_while_tracing(function, shapes, cause):
    with pytest.raises(ValueError, match=cause):
        traced(function, *shapes)


@pytest.mark.parametrize("shape", [(0, 5, 8), (2, 0, 8)])
def test_an_empty_batch_gives_an_empty_result(shape):
    x = np.zeros(shape, F)
    assert matmul(x, np.ones((8, 3), np.int8)).shape == (*shape[:2], 3)
    assert layer_norm(x).shape == shape
    assert layer_norm(x[..., :0]).shape == (*shape[:2], 0)
    assert attention(x, x, x, np.zeros((shape[0], 1, 1, shape[1]), F)).shape == shape


def test_a_query_with_no_key_to_see_gives_zeros():
    x = floats(np.random.default_rng(0), 2, 3, 8)
    assert_same(attention(x, x[:, :0], x[:, :0]), np.zeros_like(x))
    assert_same(attention(x, x, x, -np.inf), np.zeros_like(x))


MEMORY = floats(np.random.default_rng(1), 1, 11, 8)
ROW_OPS = {
    "matmul": lambda x: matmul(x, weights(np.random.default_rng(1), 8, 21)),
    "layer_norm": layer_norm,
    "attention": lambda x: attention(x, MEMORY, MEMORY, heads=1, key_size=8),
}


@pytest.mark.parametrize("op", ROW_OPS)
def test_a_row_has_the_same_bits_alone(op):
    x = floats(np.random.default_rng(0), 3, 70, 8) * np.geomspace(1e-3, 1e3, 70, dtype=F)[:, None]
    together = ROW_OPS[op](x).numpy()
    for batch, token in ((0, 0), (1, 33), (2, 69)):
        assert_same(ROW_OPS[op](x[batch, token][None, None])[0, 0], together[batch, token])


@pytest.mark.parametrize("op", ROW_OPS)
@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf])
def test_a_row_that_is_not_finite_gives_nan_and_spares_the_others(op, odd):
    x = floats(np.random.default_rng(0), 2, 20, 8)
    expected = ROW_OPS[op](x).numpy()
    x[1, 7, 3], expected[1, 7] = odd, np.nan
    assert_same(ROW_OPS[op](x), expected)


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(F).min, -1e9, -1e4])
def test_masked_keys_change_no_bit(mask):
    rng = np.random.default_rng(0)
    x, seen = floats(rng, 1, 90, 8), rng.random(90) < 0.3
    x[:, ~seen] *= 100
    padded = attention(x, x, x, np.where(seen, 0, mask).astype(F)).numpy()
    assert_same(padded[:, seen], attention(*[x[:, seen]] * 3))


@pytest.mark.parametrize("rows", [1, 3, 40])
def test_four_bit_weights_give_the_bits_of_the_int8_weights_that_they_stand_for(rows):
    rng = np.random.default_rng(0)
    matrix, levels = blocks.fit(weights(rng, 70, 83).astype(F))
    x, stored = floats(rng, rows, 70), blocks.pack(matrix, levels)
    options = PLAIN | dict(input_scale=1.0, input_bias=0.0, out_type=tf.float32, weight_bits=4)
    expected = matmul(x, matrix).numpy()
    check(lambda x: raw.OctetDynamicMatMul(x=x, weights=stored, **options), expected, x)


def test_rotary_turns_the_first_heads():
    rng = np.random.default_rng(0)
    x, cos, sin = floats(rng, 2, 5, 15), floats(rng, 1, 5, 6), floats(rng, 1, 5, 6)
    heads = [
        h * cos + np.dstack([-h[..., 3:], h[..., :3]]) * sin for h in np.dsplit(x, [6, 12])[:2]
    ]
    expected = np.dstack([*heads, x[..., 12:]])
    check(lambda x: raw.OctetRotary(x=x, cos=cos, sin=sin, heads=2), expected, x)


@pytest.mark.parametrize("new", [1, 2, 9])
def test_cached_keys_of_grouped_heads_give_the_bits_of_plain_attention(new):
    rng, past, sizes = np.random.default_rng(0), 21, dict(heads=6, key_size=4, value_size=4)
    query, tokens = floats(rng, 2, new, 24), floats(rng, 2, 2, past + new, 2, 4)
    bias = floats(rng, new, 40)
    repeated = np.repeat(tokens, 3, 3).reshape(2, 2, -1, 24)
    expected = attention(query, *repeated, bias[:, : past + new], **sizes).numpy()
    cache = np.full((2, 5, 40, 4), np.nan, F)
    cache[:, 1:, :past] = np.concatenate(tokens[:, :, :past], 2).swapaxes(1, 2)
    key, value = tokens[:, :, past:].reshape(2, 2, new, 8)
    inputs = dict(key=key, value=value, cache=cache, length=past, bias=[bias], slot=1, group_size=3)
    check(lambda x: raw.OctetCachedAttention(query=x, **inputs, **sizes), expected, query)


X = np.ones((2, 3, 8), F)
GOOD = {
    "OctetDynamicMatMul": PLAIN
    | dict(x=X, weights=np.ones((8, 4), np.int8), input_scale=1.0, input_bias=0.0),
    "OctetLayerNorm": dict(x=X, scale=1.0, bias=0.0, epsilon=0.0),
    "OctetAttention": dict(query=X, key=X, value=X, bias=[], heads=2, key_size=4, value_size=4),
    "OctetRotary": dict(x=X, cos=X[..., :4], sin=X[..., :4], heads=2),
    "OctetFloatMul": dict(x=X, y=X),
}
CACHE = np.ones((2, 4, 5, 4), F)
GOOD["OctetCachedAttention"] = GOOD["OctetAttention"] | dict(cache=CACHE, length=2)
DEEP = 65794
BIG = 2**24
BAD = {
    "OctetDynamicMatMul": [
        (dict(x=F(1)), "at least one axis"),
        (dict(x=X[..., :7]), "last axis of x has size 7"),
        (dict(x=X * np.nan), "NaN"),
        (dict(x=X * np.inf), "infinite range"),
        (dict(x=F([3e38, -3e38] * 4)), "infinite range"),
        (dict(weights=np.ones((8, 0), np.int8)), "weights must not be empty"),
        (dict(weights=np.ones((1, 8, 4), np.int8)), "weights must have rank 2"),
        (dict(x=np.ones(DEEP, F), weights=np.full((DEEP, 1), -128, np.int8)), "overflow int32"),
        (dict(input_scale=np.ones(4, F)), "input_scale .* 8 channels"),
        (dict(input_bias=np.ones((1, 8), F)), "input_bias .* 8 channels"),
        (dict(input_scale=np.inf, out_type=tf.float32), "input_scale must be finite"),
        (dict(input_bias=F([0] * 7 + [np.nan]), out_type=tf.float32), "input_bias must be finite"),
        (dict(scale=np.ones(8, F)), "scale .* 4 channels"),
        (dict(bias=np.nan), "bias must be finite"),
        (dict(residual=[X]), "residual must have the output's shape"),
        (dict(residual=[X, X]), "at most 1"),
        (dict(output_zero_point=256), "output_zero_point"),
        (dict(weight_bits=5), "weight_bits"),
        (dict(weight_bits=4), "weights"),
        (dict(weight_bits=4, weights=np.ones((4, 2, 18), np.int8)), "weights"),
        (dict(weight_bits=4, weights=np.full((4, 1, 18), 100, np.int8)), "block"),
    ],
    "OctetRotary": [
        (dict(x=X[0]), "x must have rank 3"),
        (dict(sin=X), "must both be"),
        (dict(cos=X[..., :3], sin=X[..., :3]), "an even size"),
        (dict(heads=3), "must hold 3 heads"),
    ],
    "OctetFloatMul": [(dict(y=X[0]), "same shape")],
    "OctetCachedAttention": [
        (dict(length=-1), "length must be at least 0"),
        (dict(length=3), "leave room in the cache"),
        (dict(length=[1]), "length must have rank 0"),
        (dict(slot=1), "needs 4 slots from 1 on"),
        (dict(cache=CACHE[..., :3]), "cache has shape"),
        (dict(query=X[:, :2]), "2 queries but 3 keys"),
        (dict(group_size=3), "multiple of group_size"),
    ],
    "OctetLayerNorm": [
        (dict(x=F(1)), "at least one axis"),
        (dict(x=np.ones((0, BIG + 1), F)), "channels; the limit"),
        (dict(scale=np.ones(3, F)), "scale .* 8 channels"),
        (dict(bias=np.ones((3, 8), F)), "bias .* 8 channels"),
        (dict(scale=F([1] * 7 + [np.inf])), "scale must be finite"),
        (dict(bias=np.nan), "bias must be finite"),
        (dict(epsilon=-1e-3), "epsilon"),
        (dict(epsilon=np.nan), "epsilon"),
    ],
    "OctetAttention": [
        (dict(query=X[0]), "query must have rank 3"),
        (dict(value=X[None]), "value must have rank 3"),
        (dict(key=X[..., :7]), "key has 7 channels, but its heads end at 8"),
        (dict(key=np.ones((3, 3, 8), F)), "batch sizes 2 and 3"),
        (dict(value=X[:, :2]), "3 keys but 2 values"),
        (dict(query=np.ones((0, BIG + 1, 8), F)), "query .* the limit"),
        (dict(bias=[np.ones((3, 1, 1, 3), F)]), "batch sizes 2 and 3"),
        (dict(bias=[np.ones((2, 3), F)]), "bias .* does not broadcast"),
        (dict(bias=[np.ones(0, F)]), "bias .* does not broadcast"),
        (dict(bias=[np.ones((1,) * 5, F)]), "bias .* does not broadcast"),
        (dict(bias=[F(0), F(0)]), "at most 1"),
        (dict(heads=0), "heads"),
        (dict(key_size=-1), "key_size"),
        (dict(heads=2**62), "exceeds the limit"),
        (dict(scale=np.inf), "scale must be finite"),
        (dict(starts=[0, 0]), "starts"),
        (dict(starts=[0, -1, 0]), "starts"),
        (dict(starts=[0, 0, 1]), "value has 8 channels, but its heads end at 9"),
    ],
}


@pytest.mark.parametrize(("op", "change", "cause"), [(op, *c) for op in BAD for c in BAD[op]])
def test_bad_input_is_refused_by_name(op, change, cause):
    getattr(raw, op)(**GOOD[op])
    with pytest.raises(tf.errors.InvalidArgumentError) as error:
        getattr(raw, op)(**GOOD[op] | change)
    # What follows the cause may list every input and attribute.
    assert re.search(cause, error.value.message.split("NodeDef")[0].split("[[")[0])
