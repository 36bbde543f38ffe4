"""A portable model loads without the plugin, and follows the plugin's arithmetic."""

import gc
import itertools
import json

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import functional, noise, seeded, sqnr

import tf_octet as octet
from tf_octet import cli, operators
from tf_octet.backend import module, portable
from tf_octet.ir import blocks
from tf_octet.ir.stock import decode_attr
from tf_octet.operators import Fused
from tf_octet.operators.activation import FAST_FORMS
from tf_octet.ops import Epilogue, library
from tf_octet.ops.operand import Operand, build

L = keras.layers
OPS = octet.Ops.create().int8
X = noise(2, 8, 9, 4)
Q = np.random.default_rng(0).integers(0, 256, X.shape, np.uint8)
ZERO = {"input_zero_point": 125}
WINDOWS = [
    {"padding": padding, "explicit_paddings": pads, "strides": strides}
    for padding, pads in (("VALID", []), ("SAME", []), ("EXPLICIT", [3, 0, 2, 1]))
    for strides in ([1, 1], [2, 2], [3, 2])
]


def weights(*shape):
    return np.random.default_rng(1).integers(-128, 128, shape, np.int8)


def floats(scale=1.0, **more):
    return Epilogue(scale, 0.25, out_type=tf.float32, **more)


def codes(scale, **more):
    return Epilogue(np.float32([1, 2, 3, 4]) * scale, noise(4), output_zero_point=120, **more)


def windowed(q):
    for window, dilations in itertools.product(WINDOWS, ([1, 1], [2, 3])):
        inputs = 4 if window["padding"] == "SAME" else 2
        both = {"dilations": dilations, **window, **ZERO}
        yield OPS.conv2d(q, weights(3, 2, inputs, 4), floats(), **both)
        yield OPS.depthwise_conv2d(q, weights(3, 2, 4, 2), floats(), **both)
    for window, flag in itertools.product(WINDOWS, (False, True)):
        yield OPS.max_pool(q, [3, 2], padding_code=200 * flag, **window)
        yield OPS.avg_pool(q, [3, 2], floats(), count_padding=flag, **window, **ZERO)


def others(q, x):
    wild = tf.where(x > 1.5, np.inf, tf.where(x < -1.5, -np.inf, x))
    holed = tf.where(x > 1.5, np.nan, x)
    clamped = {"output_min": -20.5, "output_max": 50.4}
    residual = {"residual": q, "residual_scale": 0.3, "residual_zero_point": 99}
    yield OPS.quantize(wild, [0.01, 0.03, 0.02, 0.025], zero_point=125)
    yield OPS.quantize(tf.round(x * 4), 2.0, zero_point=4)  # Ties.
    yield OPS.dequantize(q, 0.02, zero_point=125)
    yield OPS.lookup(q, Q.ravel()[:256])
    yield OPS.conv2d(q, weights(3, 3, 4, 4), codes(1e-3, **residual), padding="SAME", **ZERO)
    yield OPS.matmul(q, weights(4, 4), codes(2e-3, **clamped), **ZERO)
    yield OPS.matmul(q[0, 0, 0], weights(4, 4), floats(1e-2, **clamped), **ZERO)
    yield OPS.add(q, codes(0.4, residual=wild[:, :1], residual_scale=9.0, **clamped), **ZERO)
    yield OPS.mul(q, q[:, :1, :1], codes(0.01), y_zero_point=110, **ZERO)
    yield OPS.mul(q, x, codes(0.3, **clamped), **ZERO)
    yield OPS.global_avg_pool(q, floats(), **ZERO)
    yield Fused.by_name("GroupNorm", floats(), x=q, step=0.1, groups=2, epsilon=1e-3, **ZERO)
    for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        yield Fused.by_name("ResizeBilinear", floats(), x=q, size=[5, 13], **mode, **ZERO)
    tokens, sizes = x[0], {"heads": 2, "key_size": 2, "value_size": 2}
    gate = np.tri(9, dtype=np.float32)
    yield OPS.attention(tokens, tokens, tokens, bias=noise(9, 9), gate=gate, **sizes)
    [allowed] = [a.allowed_values for a in op_def("OctetAdd").attr if a.name == "activation"]
    for name in decode_attr(allowed):
        alpha = 0.2 * (name == "leaky_relu")
        yield OPS.add(q, floats(0.05, activation=name, alpha=alpha, activation_scale=1.5), **ZERO)
    for rows in (x, tf.abs(x), 0 * x, holed):
        yield OPS.dynamic_matmul(rows, weights(4, 5), floats(0.01))
    yield OPS.dynamic_matmul(x, weights(4, 4), codes(0.1), input_scale=noise(4), input_bias=0.3)
    for center in (True, False):
        yield OPS.layer_norm(x, noise(4), 0.5, 0.1, center=center)
    tokens = tf.reshape(x, (2, 6, -1))
    sizes = {"heads": 2, "key_size": 5, "value_size": 3, "scale": 0.4, "starts": [1, 11, 30]}
    mask = np.where(np.tri(6, k=-1), noise(2, 6, 6), -np.inf)  # The first query sees no key.
    for bias in (None, mask, 2.0):
        yield OPS.attention(tokens, tokens[:1], tokens, bias=bias, **sizes)
    cell = {"scale": 0.01, "bias": 0.1, "h": noise(1, 2), "mask": [np.uint8([[1], [0], [2]])]}
    scope = octet.Ops.create().scope
    lstm = build(scope, "LSTM", x=noise(3, 2, 8), weights=weights(2, 8), c=noise(2, 2), **cell)
    yield Operand(lstm)
    yield Operand(build(scope, "Affine", x=x, **Epilogue(-30.0, 99.0).as_arguments()))
    yield Operand(build(scope, "GRU", x=noise(3, 2, 6), weights=weights(2, 6), **cell))
    yield Operand(build(scope, "Rotary", x=x[0], cos=noise(1, 1, 2), sin=X[:1, :1, 0, :2], heads=1))
    yield Operand(build(scope, "FloatMul", x=x, y=holed))
    scaled = {"input_scale": 1.0, "input_bias": 0.0, **floats(0.01).as_arguments()}
    stored = blocks.pack(*blocks.fit(weights(4, 5).astype(np.float32)))
    yield Operand(build(scope, "DynamicMatMul", x=x, weights=stored, weight_bits=4, **scaled))
    heads = {"query": tokens, "key": tokens, "value": tokens, "group_size": 2} | sizes
    yield Operand(build(scope, "Attention", bias=[], **heads))
    cached = {"cache": noise(2, 3, 12, 5), "length": 4, "slot": 1, "bias": [noise(6, 12)]}
    yield Operand(build(scope, "CachedAttention", **heads | {"value_size": 5}, **cached))
    yield OPS.attention(tokens, tokens[:, :0], tokens[:, :0], **sizes)
    yield OPS.attention(tokens, tokens[:, :0], tokens[:, :0], quantized=True, **sizes)


def op_def(name):
    return tf.Graph().op_def_for_type(name)


def rewritten(function, path, *specs):
    root = tf.Module()
    root.run = tf.function(function, input_signature=specs, autograph=False)
    tf.saved_model.save(root, path)
    portable.make_portable(path)
    assert not any(op.encode() in graph_of(path) for op in operators.FORMS)
    return root.run, tf.saved_model.load(path).run


def graph_of(path):
    return (path / "saved_model.pb").read_bytes()


def test_every_model_op_has_a_form_that_follows_it(tmp_path):
    def function(q, x):
        return [result.output for result in (*windowed(q), *others(q, x))]

    specs = [tf.TensorSpec([2, None, None, 4], dtype) for dtype in (tf.uint8, tf.float32)]
    plugin, stock = rewritten(function, tmp_path, *specs)
    ops = [op for op in plugin.get_concrete_function().graph.get_operations() if "Octet" in op.type]
    registered = {name for name in dir(library.load()) if name.startswith("Octet")}
    stock_compatible = {f"Octet{name}" for name in octet.raw_ops.__all__}
    assert {op.type for op in ops} == set(operators.FORMS) == registered - stock_compatible
    with tf.device("CPU"):
        for op, expected, actual in zip(ops, plugin(Q, X), stock(Q, X), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), op
            # A float's last bit can move a code, but no value here is that near to a tie.
            error = 1e-4 * (expected.dtype == tf.float32)
            rounding = 0
            if op.type in (
                "OctetDynamicMatMul",
                "OctetLSTM",
                "OctetGRU",
            ):  # Its form rounds no row.
                rounding = 0.02 * np.nanmax(expected) if error else 1
            if op.type == "OctetAdd" and op.get_attr("activation").endswith(b"_fast"):
                rounding = 1.5 * FAST_FORMS["swish"].error  # Its form is the function itself.
            np.testing.assert_allclose(actual, expected, error, error + rounding, err_msg=str(op))


@pytest.mark.parametrize(
    "op",
    [lambda x: OPS.quantize(x, 0.1), lambda x: OPS.dynamic_matmul(x, weights(40, 4), codes(1))],
)
def test_nan_gets_no_code(op, tmp_path):
    for function in rewritten(lambda x: op(x).output, tmp_path, tf.TensorSpec([40])):
        with pytest.raises(tf.errors.InvalidArgumentError, match="no int8 form"), tf.device("CPU"):
            function([np.nan] + [0.0] * 39)


WITHOUT_THE_PLUGIN = """
import json, sys, numpy as np, tensorflow as tf
model, (image, ids) = tf.saved_model.load(sys.argv[1]), np.load(sys.argv[2]).values()
results = [
    model(image),
    model.signatures["serving_default"](image=tf.constant(image))["output_0"],
    model.signatures["text"](ids=tf.constant(ids))["output_0"],
]
with tf.Graph().as_default(), tf.compat.v1.Session() as session:  # As a server loads it.
    text = tf.compat.v1.saved_model.load(session, ["serve"], sys.argv[1]).signature_def["text"]
    results.append(session.run(text.outputs["output_0"].name, {text.inputs["ids"].name: ids}))
assert "tf_octet" not in open("/proc/self/maps").read()
print(json.dumps([np.asarray(result).tolist() for result in results]))
"""


@pytest.mark.extended
def test_a_loaded_model_becomes_one_that_needs_no_plugin(tmp_path, run_python, monkeypatch):
    monkeypatch.setattr(module, "_MAX_CONSTANT_BYTES", 1024)
    convolutions = [L.Conv2D(16, 3, activation="relu"), L.MaxPooling2D(), L.Conv2D(8, 3)]
    head = [L.GlobalAveragePooling2D(), L.Dense(64, "swish"), L.Dense(10)]
    vision = seeded(keras.Sequential([keras.Input((None, None, 4)), *convolutions, *head]))
    ids = keras.Input((None,), dtype="int32")
    x = L.LayerNormalization()(L.Embedding(200, 32)(ids))
    language = seeded(keras.Model(ids, x + L.MultiHeadAttention(4, 8)(x, x)))
    source = tf.Module()
    source.__call__ = tf.function(vision).get_concrete_function(
        tf.TensorSpec([None] * 3 + [4], name="image")
    )
    text = tf.function(language).get_concrete_function(tf.TensorSpec([None] * 2, tf.int32, "ids"))
    source.signatures = {"serving_default": source.__call__, "text": text}
    ids = Q[0, :, :, 0].astype(np.int32) % 200
    octet.quantize(source, X, fast=True).save(tmp_path / "model")
    q = octet.load(tmp_path / "model")
    expected = [q(X)] * 2 + [q.signatures["text"](ids=tf.constant(ids))["output_0"]] * 2

    q.save(tmp_path / "model", portable=True)
    np.savez(tmp_path / "inputs.npz", X, ids)
    results = json.loads(
        run_python(WITHOUT_THE_PLUGIN, tmp_path / "model", tmp_path / "inputs.npz")
    )
    floats = [vision(X)] * 2 + [language(ids)] * 2
    assert sqnr(floats, list(map(np.array, results))) > sqnr(floats, expected) - 1 > 25
    again = octet.load(tmp_path / "model")
    assert again.report == q.report
    assert np.allclose(again(X), results[0], atol=1e-5)
    for model in (again, tmp_path / "model"):
        with pytest.raises(ValueError, match="quantized already"):
            octet.quantize(model, X)


def test_codes_are_not_rounded_between_ops_or_where_they_only_move(tmp_path):
    def function(x):
        q = OPS.quantize(x, 1.0).output
        padded = tf.pad(tf.concat([q, Q[0, 0, 0]], 0), [(0, 1)], constant_values=np.uint8(3))
        return OPS.dequantize(tf.reshape(padded, tf.shape(padded)), 1.0).output, q + 1

    _, stock = rewritten(function, tmp_path, tf.TensorSpec([3]))
    moved, computed = stock([0.25, 1.75, 300.0])
    assert moved.numpy().tolist() == [0.25, 1.75, 255, *Q[0, 0, 0], 3]
    assert computed.numpy().tolist() == [1, 3, 0]


def test_weights_that_are_an_input_are_not_kept(tmp_path):
    def function(w):
        return OPS.matmul(Q[0, 0], w, floats(), **ZERO).output

    plugin, stock = rewritten(function, tmp_path, tf.TensorSpec([4, 4], tf.int8))
    for w in weights(2, 4, 4):
        np.testing.assert_array_equal(stock(w), plugin(w))


def test_each_loaded_copy_keeps_its_weights_until_it_goes(tmp_path):
    def kept(model):
        library = model._root.__call__.concrete_functions[0].graph.as_graph_def().library
        nodes = [n for f in library.function for n in f.node_def if n.op == "VarHandleOp"]
        [name] = {node.attr["shared_name"].s for node in nodes}
        handle = tf.raw_ops.VarHandleOp(dtype=tf.float32, shape=None, shared_name=name)
        return lambda: bool(tf.raw_ops.VarIsInitializedOp(resource=handle))

    q, x = octet.quantize(functional((4,), L.Dense(8))), X[0, 0]
    q.save(tmp_path / "first", portable=True)
    first = octet.load(tmp_path / "first")
    first.save(tmp_path / "second", portable=True)
    second = octet.load(tmp_path / "second")
    np.testing.assert_array_equal(first(x), second(x))
    assert sqnr(q(x), first(x)) > 35
    states = kept(first), kept(second)
    assert [state() for state in states] == [True, True]
    del second
    gc.collect()
    assert [state() for state in states] == [True, False]


def test_an_op_without_a_form_is_named_and_nothing_is_written(tmp_path, monkeypatch):
    q = octet.quantize(functional((4,), L.Dense(8)))
    monkeypatch.delitem(operators.FORMS, "OctetDynamicMatMul")
    with pytest.raises(ValueError, match="OctetDynamicMatMul, which has no form in stock ops"):
        q.save(tmp_path / "model", portable=True)
    assert not list(tmp_path.iterdir())


def test_shapes_are_still_permuted(tmp_path):
    permute = lambda x: octet.raw_ops.DataFormatVecPermute(x=x)  # noqa: E731
    _, stock = rewritten(permute, tmp_path, tf.TensorSpec([4], tf.int32))
    assert b"\x14DataFormatVecPermute" in graph_of(tmp_path)
    assert stock([1, 2, 3, 4]).numpy().tolist() == [1, 4, 2, 3]


def test_the_command_takes_the_flag(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    functional((4,), L.Dense(8)).save("float.keras")
    assert cli.main(["quantize", "float.keras", "-o", "int8", "--portable"]) == 0
    assert b"Octet" not in graph_of(tmp_path / "int8")
    assert cli.main(["bench", "int8", "--layers", "--seconds", "0.01"]) == 0
