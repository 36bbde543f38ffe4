"""The stock-compatible ops against their oracles."""

import functools
import inspect
import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import stock_oracles as oracles
import tensorflow as tf
from stock_oracles import CASE_MAKERS, TYPES, Case, codes, highest, lowest, values

import tf_octet as octet

conv = octet.raw_ops.QuantizedConv2DAndRelu
UNIT_RANGES = {"min_input": 0.0, "max_input": 255.0, "min_filter": -128.0, "max_filter": 127.0}
PLAIN = {"strides": [1, 1, 1, 1], "padding": "VALID"}


@functools.cache
def cases_of(op):
    return [CASE_MAKERS[op](np.random.default_rng(seed)) for seed in range(500)]


def check(cases, results):
    for seed, (case, result) in enumerate(zip(cases, results, strict=True)):
        for got, want in zip(tf.nest.flatten(result), case.expected, strict=True):
            want = tf.convert_to_tensor(want)
            message = f"seed {seed}, {case.attrs}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), message
            assert np.array_equal(got.numpy(), want.numpy()), message


@pytest.mark.parametrize("op", CASE_MAKERS)
def test_eager(op):
    cases = cases_of(op)
    check(cases, [getattr(octet.raw_ops, op)(**case.inputs, **case.attrs) for case in cases])


@pytest.mark.parametrize("mode", ["known shapes", "unknown shapes", "saved model"])
@pytest.mark.parametrize("op", CASE_MAKERS)
def test_graph(op, mode, request, tmp_path):
    cases = cases_of(op)[: request.config.getoption("graph_cases")]
    inputs = tf.nest.map_structure(tf.convert_to_tensor, [case.inputs for case in cases])
    known = mode != "unknown shapes"
    specs = tf.nest.map_structure(
        lambda t: tf.TensorSpec(t.shape if known else None, t.dtype), inputs
    )

    @tf.function(input_signature=[specs], autograph=False)
    def run(inputs):
        pairs = zip(cases, inputs, strict=True)
        return [tf.nest.flatten(getattr(octet.raw_ops, op)(**x, **c.attrs)) for c, x in pairs]

    if mode == "saved model":
        module = tf.Module()
        module.run = run
        tf.saved_model.save(module, str(tmp_path), signatures={})
        run = tf.saved_model.load(str(tmp_path)).run
    results = run(inputs)
    check(cases, results)
    if mode == "known shapes":
        inferred = tf.nest.flatten(run.get_concrete_function().structured_outputs)
        assert [spec.shape for spec in inferred] == [t.shape for t in tf.nest.flatten(results)]


@pytest.mark.parametrize("op", CASE_MAKERS)
def test_signatures_are_those_of_stock(op):
    ours, stock = getattr(octet.raw_ops, op), getattr(tf.raw_ops, op)
    assert inspect.signature(ours) == inspect.signature(stock)
    case = cases_of(op)[0]
    with tf.Graph().as_default():
        inputs = tf.nest.map_structure(
            lambda x: tf.compat.v1.placeholder(tf.as_dtype(x.dtype)), case.inputs
        )
        a, b = (tf.nest.flatten(f(**inputs, **case.attrs))[0].op.op_def for f in (ours, stock))
    for field in ("input_arg", "output_arg"):
        assert [arg.name for arg in getattr(a, field)] == [arg.name for arg in getattr(b, field)]
    assert [(x.name, x.default_value) for x in a.attr] == [
        (x.name, x.default_value) for x in b.attr
    ]


@pytest.mark.parametrize(("source", "target"), [*itertools.permutations(TYPES, 2)], ids=repr)
def test_relu_x_keeps_values_across_types(source, target):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        low, high = oracles.random_range(rng)
        max_value = np.float32(rng.choice([np.inf, rng.uniform(0, 8)]))
        some = oracles.random_codes(rng, [67], source).numpy()
        features = codes([lowest(source), highest(source), *some], source)
        y, y_low, y_high = octet.raw_ops.QuantizedReluX(
            features=features,
            max_value=max_value,
            min_features=low,
            max_features=high,
            out_type=target,
        )
        clamped = codes(oracles.clamped_codes(features, max_value, low, high), source)
        error = np.abs(values(y, y_low, y_high) - values(clamped, low, high)).max()
        assert y.dtype == target
        assert error <= (y_high - y_low).numpy() / oracles.span(target), seed
        if target.size <= source.size:
            assert (y_low, y_high) == (low, high)


@pytest.mark.parametrize("target", [tf.quint8, tf.qint16])
def test_relu_x_on_a_range_of_no_width(target):
    y, low, high = octet.raw_ops.QuantizedReluX(
        features=codes([0, 9], tf.quint8),
        max_value=np.inf,
        min_features=2,
        max_features=2,
        out_type=target,
    )
    assert (y.numpy().tolist(), low, high) == ([lowest(target)] * 2, 2, 2)


def test_relu_x_across_threads():
    features = oracles.random_codes(np.random.default_rng(0), [300_007], tf.quint8)
    ranged = {"features": features, "min_features": -3.0, "max_features": 9.0}
    ours = octet.raw_ops.QuantizedReluX(**ranged, max_value=6.0).activations
    np.testing.assert_array_equal(ours, tf.raw_ops.QuantizedRelu6(**ranged).activations)


def test_conv_equals_stock_quantized_conv2d():
    for seed in range(50):
        rng = np.random.default_rng(seed)
        stride, (a, b, c, d) = seed % 2 + 1, rng.uniform(0.1, 9, 4)
        arguments = {
            "input": oracles.random_codes(rng, [2, 9, 8, 16], tf.quint8),
            "filter": oracles.random_codes(rng, [3, 3, 16, 24], tf.quint8),
            **dict(zip(UNIT_RANGES, [-a, b, -c, c if seed % 3 else d], strict=True)),
            "strides": [1, stride, stride, 1],
            "padding": ["SAME", "VALID"][seed // 2 % 2],
        }
        ours, stock = conv(**arguments), tf.raw_ops.QuantizedConv2D(**arguments)
        np.testing.assert_array_equal(ours.output, np.maximum(stock.output, 0))
        assert (ours.min_output, ours.max_output) == (stock.min_output, stock.max_output)


@pytest.mark.parametrize("out_type", TYPES, ids=repr)
def test_conv_of_all_types(out_type):
    for seed, types in enumerate(list(itertools.product(TYPES, TYPES)) * 2):
        case = oracles.conv_inputs(np.random.default_rng(seed), *types)
        sums, unit = oracles.conv_sums(case)
        y, low, high = (t.numpy() for t in conv(**case.inputs, **case.attrs, out_type=out_type))
        peak = sums.max(axis=(0, 1, 2) if unit.ndim else None)
        if out_type == tf.qint32:
            ratio = 2 ** np.ceil(np.log2(np.maximum(peak / (2**31 - 1), 1)))
            assert np.array_equal(high, unit * ratio * 2**31) and np.array_equal(low, -high), seed
            steps = y
        else:
            ratio = np.maximum(peak, 1) / oracles.span(out_type)
            np.testing.assert_allclose(high, np.maximum(peak, 1) * unit, rtol=1e-6)
            assert not low.any()
            steps = y.astype(np.int64) - lowest(out_type)
        assert np.abs(steps - sums / ratio).max() <= 0.501, seed


@pytest.mark.parametrize(("taps", "halvings"), [(33025, 0), (33026, 1), (66052, 2)])
def test_conv_sums_never_wrap(taps, halvings):
    x, w = (codes(np.full(s, 255), tf.quint8) for s in ([1, 1, 1, taps], [1, 1, taps, 1]))
    ranges = {**UNIT_RANGES, "min_filter": 0.0, "max_filter": 255.0}
    y, _, high = conv(input=x, filter=w, **ranges, **PLAIN)
    assert y.numpy().item() == taps * 255 * 255 / 2**halvings
    assert high == 2.0 ** (31 + halvings)


@pytest.mark.parametrize(
    ("shape", "attrs", "expected"),
    [
        ([0, 4, 4, 2], {}, [0, 2, 2, 5]),
        ([1, 0, 4, 2], {"padding": "SAME"}, [1, 0, 4, 5]),
        ([1, 0, 4, 2], {"padding_list": [0, 0, 2, 1, 0, 0, 0, 0]}, [1, 1, 2, 5]),
    ],
)
def test_conv_of_empty_images(shape, attrs, expected):
    x, w = codes(np.ones(shape), tf.quint8), codes(np.ones([3, 3, 2, 5]), tf.qint8)
    y = conv(input=x, filter=w, **UNIT_RANGES, **{**PLAIN, **attrs}).output
    assert y.shape == expected
    assert not y.numpy().any()


def test_conv_with_a_dead_channel():
    x, w = codes([[[[3]]]], tf.quint8), codes([[[[-128, 2]]]], tf.qint8)
    ranges = {**UNIT_RANGES, "min_filter": [0, -128], "max_filter": [0, 127]}
    y, _, high = conv(input=x, filter=w, **ranges, **PLAIN)
    assert (y.numpy() * high.numpy() / 2**31).ravel().tolist() == [0, 6]


def test_conv_sees_a_variable_changed_in_place():
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        w = tf.raw_ops.VariableV2(shape=[1, 1, 4, 1], dtype=tf.qint8)
        new = tf.compat.v1.placeholder(tf.int8, [1, 1, 4, 1])
        assign = tf.raw_ops.Assign(ref=w, value=tf.bitcast(new, tf.qint8)).op
        x = codes(np.ones([1, 1, 1, 4]), tf.quint8)
        y = tf.bitcast(conv(input=x, filter=w, **UNIT_RANGES, **PLAIN).output, tf.int32)
        for last in (1, 1, 5, 9):
            session.run(assign, {new: np.reshape([1, 1, 1, last], new.shape)})
            assert session.run(y).item() == 3 + last


def test_conv_from_many_threads_with_different_filters():
    @tf.function(input_signature=[tf.TensorSpec(None, t) for t in TYPES[:2]], autograph=False)
    def run(x, w):
        return conv(input=x, filter=w, **UNIT_RANGES, **PLAIN).output

    rng = np.random.default_rng(0)
    pairs = [
        (oracles.random_codes(rng, [1, 9, 9, 8], tf.quint8), oracles.random_codes(rng, w, tf.qint8))
        for w in [[3, 3, 8, 8], [3, 3, 4, 16], [9, 1, 8, 8]] * 8
    ]
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(run, *zip(*pairs, strict=True)))
    for (x, w), y in zip(pairs, results, strict=True):
        sums, _ = oracles.conv_sums(Case({"input": x, "filter": w, **UNIT_RANGES}, PLAIN))
        np.testing.assert_array_equal(y, sums)


def quantize(values, dtype, mode):
    """With oneDNN, MIN_FIRST counts steps from the minimum and not from 0. A minimum of a whole
    number of steps gives the same codes either way."""
    low, high = values.min(), values.max()
    step = (high - low) / 255
    shift = np.round(low / step) * step - low if mode == "MIN_FIRST" else 0
    return tf.quantization.quantize(values, low + shift, high + shift, dtype, mode)


@pytest.mark.parametrize(("mode", "dtype"), [("MIN_FIRST", tf.quint8), ("SCALED", tf.qint8)])
def test_pipeline_with_stock_ops_ends_within_two_steps(mode, dtype):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.uniform(-1, 3, [1, 8, 8, 3]).astype(np.float32)
        w = rng.uniform(-1, 1.2, [3, 3, 3, 4]).astype(np.float32)
        qx, *x_range = quantize(x, tf.quint8, "MIN_FIRST")
        qw, *w_range = quantize(w, dtype, mode)
        nn = octet.Ops.create().nn
        y, low, high = nn.quantized_conv2d_and_relu(qx, qw, *x_range, *w_range, [1] * 4, "SAME")
        sums = {"input": y, "input_min": low, "input_max": high}
        low, high = tf.raw_ops.RequantizationRange(**sums)
        y, low, high = tf.raw_ops.Requantize(
            **sums, requested_output_min=low, requested_output_max=high, out_type=tf.quint8
        )
        result = tf.quantization.dequantize(*nn.quantized_relu_x(y, 6.0, low, high), "MIN_FIRST")
        error = np.abs(result - tf.nn.relu6(tf.nn.conv2d(x, w, 1, "SAME"))).max()
        assert error <= 2 * (high - low) / 255, seed
