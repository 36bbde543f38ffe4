"""The ops under TensorFlow on a GPU. Without one, only the kernel registry is checked."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from stock_oracles import CASE_MAKERS
from tensorflow.python.framework import kernels

import tf_octet as octet
from tf_octet.backend import module
from tf_octet.ops import library

raw = library.load()
OPS = [name for name in dir(raw) if name.startswith("Octet")]
PLAIN = {"scale": 1.0, "bias": 0.0, "residual": [], "residual_scale": 1.0, "activation_scale": 1.0}

pytestmark = pytest.mark.usefixtures("cuda_build")


def gpu_kernels(op):
    registered = kernels.get_registered_kernels_for_op(op).kernel
    return [k for k in registered if k.device_type in ("GPU", "DEFAULT") and not k.label]


def admits(kernel, node):
    return all(node.attr[c.name].type in c.allowed_values.list.type for c in kernel.constraint)


@pytest.fixture
def resnet(monkeypatch):
    """Like a full-size one, it keeps some filters as constants and the others as variables."""
    monkeypatch.setattr(module, "_MAX_CONSTANT_BYTES", 2048)
    keras.utils.set_random_seed(0)

    def conv(x, filters, size, strides=1):
        x = keras.layers.Conv2D(filters, size, strides, "same")(x)
        return keras.layers.BatchNormalization()(x)

    image = keras.Input((16, 16, 3))
    x = keras.layers.ReLU()(conv(keras.layers.ZeroPadding2D(3)(image), 16, 7, 2))
    x = keras.layers.MaxPooling2D(3, 2)(keras.layers.ZeroPadding2D(1)(x))
    for shortcut in (lambda x: conv(x, 32, 1), lambda x: x):
        x = keras.layers.ReLU()(shortcut(x) + conv(keras.layers.ReLU()(conv(x, 16, 1)), 32, 3))
    x = keras.layers.Dense(10)(keras.layers.GlobalAveragePooling2D()(x))
    data = np.random.default_rng(0).normal(size=(8, 16, 16, 3)).astype(np.float32)
    return keras.Model(image, x), data


@pytest.fixture
def encoder():
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(200, 32)(ids)
    x = keras.layers.LayerNormalization()(x + keras.layers.MultiHeadAttention(2, 16)(x, x))
    x = keras.layers.Dense(32)(keras.layers.Dense(64, "gelu")(x))
    return keras.Model(ids, x), np.random.default_rng(0).integers(0, 200, (8, 70), np.int32)


@pytest.fixture
def gpu():
    """The device's name. An op with no kernel there is an error, not a silent move to the CPU."""
    if not tf.config.list_physical_devices("GPU"):
        pytest.skip("needs a GPU that TensorFlow can use")
    soft = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(False)
    yield "/GPU:0"
    tf.config.set_soft_device_placement(soft)


def test_every_op_has_a_gpu_kernel_that_keeps_tensors_on_the_gpu():
    assert len(OPS) >= 18
    for op in OPS:
        assert gpu_kernels(op), op
        on_host = {name for kernel in gpu_kernels(op) for name in kernel.host_memory_arg}
        if op not in ("OctetDataFormatVecPermute", "OctetMergeSummary"):
            assert all(name.startswith(("min_", "max_", "size", "length")) for name in on_host), op


def converted_nodes(*arguments, **options):
    if not tf.test.is_built_with_cuda():
        pytest.skip("needs a TensorFlow built for CUDA")
    graph = (
        octet.quantize(*arguments, fast=True, **options)
        .signatures["serving_default"]
        .graph.as_graph_def()
    )
    return [node for function in graph.library.function for node in function.node_def]


@pytest.mark.parametrize("bits", [8, 4])
def test_every_node_of_an_encoder_has_a_gpu_kernel(encoder, bits):
    nodes = converted_nodes(encoder[0], weight_bits=bits)
    assert {"OctetDynamicMatMul", "OctetAttention", "GatherV2"} <= {n.op for n in nodes}
    assert [n.op for n in nodes if not any(admits(k, n) for k in gpu_kernels(n.op))] == []


def test_every_node_of_a_resnet_has_a_gpu_kernel(resnet):
    nodes = converted_nodes(*resnet)
    ops = {node.op for node in nodes}
    assert {"OctetConv2D", "OctetMaxPool", "ReadVariableOp"} <= ops
    assert {"OctetMatMul", "OctetDynamicMatMul"} & ops
    for node in nodes:
        usable = [kernel for kernel in gpu_kernels(node.op) if admits(kernel, node)]
        assert usable, node.op
        if node.op != "Const" or node.attr["dtype"].type != tf.int32:  # a shape or paddings
            assert set(usable[0].host_memory_arg) <= {"resource", "shape", "paddings"}, node.op


def model_op_calls(rng):
    x = rng.integers(0, 256, (2, 9, 9, 32), np.uint8)

    def weights(*shape):
        return rng.integers(-128, 128, shape, np.int8)

    def floats(scale):
        return rng.uniform(scale / 2, scale, 32).astype(np.float32)

    e = PLAIN | {"x": x, "scale": floats(1e-3), "bias": floats(50), "input_zero_point": 9}
    wide = e | {"scale": floats(1), "out_type": tf.float32, "activation": "gelu"}
    tokens = rng.normal(size=(2, 70, 32)).astype(np.float32)
    rows = {"x": tokens, "scale": floats(1), "bias": floats(1)}
    dynamic = PLAIN | rows | {"input_scale": floats(1), "input_bias": -0.1, "out_type": tf.float32}
    joined = {"query": tokens, "key": tokens, "value": tokens, "starts": [0, 10, 20]}
    mask = np.where(rng.random((2, 1, 1, 70)) < 0.3, -np.inf, 0).astype(np.float32)
    cached = {"cache": rng.normal(size=(2, 4, 99, 5)).astype(np.float32), "length": 9, "bias": []}
    cell = {
        "scale": 1e-3,
        "bias": 0.1,
        "h": tokens[0, :, :8],
        "mask": [x.ravel()[:140].reshape(2, 70) % 3],
    }
    return {
        "OctetLSTM": cell | {"x": tokens, "weights": weights(8, 32), "c": tokens[1, :, :8]},
        "OctetGRU": cell | {"x": tokens[..., :24], "weights": weights(8, 24)},
        "OctetQuantize": {"x": x.astype(np.float32), "step": floats(3)},
        "OctetDequantize": {"x": x, "step": floats(3)},
        "OctetLookup": {"x": x, "table": rng.permutation(256).astype(np.uint8)},
        "OctetMaxPool": {"x": x, "ksize": [3, 3]},
        "OctetConv2D": e | {"filter": weights(3, 3, 32, 32), "padding": "SAME", "residual": [x]},
        "OctetDepthwiseConv2D": e | {"filter": weights(3, 3, 32, 1)},
        "OctetMatMul": wide | {"weights": weights(32, 32)},
        "OctetAdd": wide | {"residual": [x[0]]},
        "OctetAffine": PLAIN | rows,
        "OctetMul": e | {"y": x[1]},
        "OctetAvgPool": wide | {"ksize": [2, 2]},
        "OctetGlobalAvgPool": wide,
        "OctetGroupNorm": wide | {"step": floats(0.1), "groups": 4, "epsilon": 1e-3},
        "OctetResizeBilinear": wide | {"size": [13, 5], "half_pixel_centers": True},
        "OctetDynamicMatMul": dynamic | {"weights": weights(32, 32), "residual": [tokens]},
        "OctetRotary": {"x": tokens, "cos": tokens[..., :6], "sin": tokens[..., 6:12], "heads": 3},
        "OctetFloatMul": {"x": tokens, "y": tokens[::-1]},
        "OctetCachedAttention": joined | cached | {"heads": 2, "key_size": 5, "value_size": 5},
        "OctetLayerNorm": rows | {"epsilon": 1e-3},
        "OctetAttention": joined | {"bias": [mask], "heads": 2, "key_size": 5, "value_size": 6},
    }


def assert_same_on(gpu, function):
    with tf.device("/CPU:0"):
        expected = tf.nest.flatten(function())
    with tf.device(gpu):
        actual = tf.nest.flatten(function())
    for got, want in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got.numpy(), want.numpy(), strict=True)


def test_model_ops_give_the_cpus_bits(gpu):
    for seed in range(3):
        for op, arguments in model_op_calls(np.random.default_rng(seed)).items():
            assert_same_on(gpu, lambda op=op, arguments=arguments: getattr(raw, op)(**arguments))


@pytest.mark.parametrize("op", CASE_MAKERS)
def test_stock_ops_give_the_cpus_bits(gpu, op):
    for seed in range(50):
        with tf.device("/CPU:0"):
            case = CASE_MAKERS[op](np.random.default_rng(seed))
        assert_same_on(gpu, lambda c=case: getattr(octet.raw_ops, op)(**c.inputs, **c.attrs))


@pytest.mark.parametrize("network", ["resnet", "encoder"])
def test_a_saved_model_gives_the_cpus_bits(network, gpu, tmp_path, request):
    original, data = request.getfixturevalue(network)
    tf.config.set_soft_device_placement(True)  # Saving and loading have ops for the CPU alone.
    octet.quantize(original, data, fast=True).save(tmp_path / "model")

    def run():
        model = octet.load(tmp_path / "model")
        return [model(data[:batch]) for batch in (8, 1)]

    assert_same_on(gpu, run)
    with tf.device(gpu):
        assert run()[0].backing_device.endswith(gpu[1:])


def test_bad_values_are_refused_and_nan_becomes_code_0(gpu):
    x, deep = np.zeros((1, 2), np.uint8), np.full((65794, 1), -128, np.int8)
    with tf.device(gpu):
        for _ in range(2):
            with pytest.raises(tf.errors.InvalidArgumentError, match="step must be positive"):
                raw.OctetDequantize(x=x, step=[1.0, 0.0])
            with pytest.raises(tf.errors.InvalidArgumentError, match="bias must be finite"):
                raw.OctetAdd(x=x, **PLAIN | {"bias": [0.0, np.inf]})
            with pytest.raises(tf.errors.InvalidArgumentError, match="could overflow"):
                raw.OctetMatMul(x=deep.T.astype(np.uint8), weights=deep, **PLAIN)
            with pytest.raises(tf.errors.InvalidArgumentError, match="scale must be finite"):
                raw.OctetLayerNorm(x=[1.0, 2.0], scale=[1.0, np.nan], bias=0.0, epsilon=0.0)
        codes = raw.OctetQuantize(x=[np.nan, 1.0], step=1.0, zero_point=5)
        row = PLAIN | {"weights": np.ones((1, 1), np.int8), "input_scale": 1.0, "input_bias": 0.0}
        products = raw.OctetDynamicMatMul(x=[[np.nan], [1.0]], output_zero_point=5, **row)
    assert codes.numpy().tolist() == products.numpy()[:, 0].tolist() == [0, 6]
