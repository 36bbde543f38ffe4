"""Opens the files in `saved/`, and holds the recipes that made them.

A recipe runs once: its file is never written again. It uses only ops whose bits are the same on
every machine. The suffix of its name says whether it gives a SavedModel or a Keras model.
"""

import shutil
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import keras
import numpy as np
import tensorflow as tf
from keras import layers as L
from tensorflow.core.protobuf import saved_model_pb2

import tf_octet as octet
from tf_octet.backend import module
from tf_octet.ir import blocks
from tf_octet.model import folder
from tf_octet.operators import Fused
from tf_octet.ops import Epilogue, library
from tf_octet.ops.operand import build

SAVED = Path(__file__).with_name("saved")
RECIPES = {}


def recipe(name):
    """The function takes a path to save at, and returns an input."""
    return lambda function: RECIPES.setdefault(name, function)


def files():
    return sorted([*SAVED.glob("*.zip"), *SAVED.glob("*.keras")])


def outputs(path, x):
    """What each way of loading and calling the file gives, as one list of arrays for each."""
    with tempfile.TemporaryDirectory() as scratch:
        if path.suffix == ".keras":
            results = [keras.saving.load_model(path)(x)]
        else:
            shutil.unpack_archive(path, scratch)
            plain = tf.saved_model.load(scratch)
            results = [plain.signatures["serving_default"](tf.constant(x))]
            if Path(scratch, folder.METADATA).exists():
                results.append(octet.load(scratch)(x))
    return [[y.numpy() for y in tf.nest.flatten(result)] for result in results]


def ops_in(path):
    with zipfile.ZipFile(path) as archive:
        graphs = [archive.read(n) for n in archive.namelist() if n.endswith("saved_model.pb")]
    return {
        node.op
        for graph in map(saved_model_pb2.SavedModel.FromString, graphs)
        for function in graph.meta_graphs[0].graph_def.library.function
        for node in function.node_def
    }


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def converted():
    """A small network with some of its filters as constants and the others as variables."""
    keras.utils.set_random_seed(0)
    image = keras.Input((None, None, 3), name="image")
    x = L.MaxPooling2D()(L.Conv2D(8, 3, activation="relu")(image))
    x = L.ReLU()(x + L.Conv2D(8, 3, padding="same")(x))
    x = L.DepthwiseConv2D(3, strides=2, activation="swish")(x)
    model = keras.Model(image, L.Dense(5)(L.GlobalAveragePooling2D()(x)))
    x = noise(2, 12, 14, 3)
    with mock.patch.object(module, "_MAX_CONSTANT_BYTES", 128):
        return octet.quantize(model, x, fast=True), x


def save_function(function, x, path):
    root = tf.Module()
    root.serve = tf.function(function, input_signature=[tf.TensorSpec(x.shape)], autograph=False)
    tf.saved_model.save(root, path, root.serve)
    return x


@recipe("converted.zip")
def _(path):
    q, x = converted()
    q.save(path)
    return x


@recipe("transformer.zip")
def _(path):
    """An int8 embedding, layer norms, masked attention and products with per-row scales."""
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32", name="ids")
    x = L.LayerNormalization()(L.Embedding(200, 32)(ids))
    mask = keras.ops.not_equal(ids, 0)[:, None]
    x = L.RMSNormalization()(x + L.MultiHeadAttention(4, 8)(x, x, attention_mask=mask))
    model = keras.Model(ids, x + L.Dense(32)(L.Dense(48, activation="gelu")(x)))
    octet.quantize(model).save(path)
    return np.random.default_rng(0).integers(1, 200, (2, 7), np.int32) * np.tri(2, 7, 5, np.int32)


@recipe("to_keras.keras")
def _(path):
    q, x = converted()
    q.to_keras().save(path)
    return x


@recipe("layers.keras")
def _(path):
    keras.utils.set_random_seed(0)
    x, first = noise(2, 6, 6, 3), L.Conv2D(4, 3, activation="tanh")
    first.build(x.shape)
    image = keras.Input(x.shape[1:])
    conv = octet.layers.QuantizedConv2D.from_float(first, x)
    codes = conv(octet.layers.Quantize(conv.input_range)(image))
    codes = octet.layers.QuantizedReluX(conv.output_range, max_value=0.5)(codes)
    bare = L.Conv2D(4, 2, use_bias=False, activation="relu")
    bare.build(codes.shape)
    sums = octet.layers.QuantizedConv2DAndRelu.from_float(bare, conv.output_range)(codes)
    keras.Model(image, [octet.layers.Dequantize(conv.output_range)(codes), sums]).save(path)
    return x


@recipe("model_ops.zip")
def _(path):
    random = np.random.default_rng(0)

    def weights(*shape):
        return random.integers(-128, 128, shape, np.int8)

    def epilogue(scale, **more):
        per_channel = np.float32(scale * random.uniform(0.5, 1, 4))
        return Epilogue(per_channel, noise(4), output_zero_point=120, **more)

    def function(x):
        ops, zero = octet.Ops.create().int8, {"input_zero_point": 125}
        padded = {"padding": "EXPLICIT", "explicit_paddings": [1, 0, 2, 1], "strides": [2, 1]}
        q = ops.quantize(x, [0.02, 0.03, 0.02, 0.025], zero_point=125).output
        codes = {"residual": q, "residual_scale": 0.3, "residual_zero_point": 125}
        results = [
            ops.dequantize(q, 0.02, zero_point=125),
            ops.lookup(q, random.integers(0, 256, 256, np.uint8)),
            ops.max_pool(q, [2, 3], padding_code=140, **padded),
            ops.conv2d(q, weights(3, 3, 4, 4), epilogue(2e-3, **codes), padding="SAME", **zero),
            ops.conv2d(q, weights(2, 2, 2, 4), epilogue(5e-3), dilations=[2, 1], **zero),
            ops.depthwise_conv2d(q, weights(3, 2, 4, 1), epilogue(5e-3), **padded, **zero),
            ops.matmul(q, weights(4, 4), epilogue(5e-3, output_min=-20, output_max=50), **zero),
            ops.add(q, epilogue(0.7, residual=x[:, :1], residual_scale=9.0), **zero),
            ops.mul(q, q[:, :1, :1], epilogue(0.02), y_zero_point=110, **zero),
            ops.mul(q, x, epilogue(0.5), **zero),
            ops.avg_pool(q, [2, 3], epilogue(2), count_padding=True, **padded, **zero),
            ops.avg_pool(q, [3, 3], epilogue(2), padding="SAME", **zero),
            ops.global_avg_pool(q, epilogue(3), **zero),
        ]
        names = ["leaky_relu", "hard_swish", "hard_sigmoid", "sigmoid", "swish", "tanh", "gelu"]
        for name in [*names, "gelu_tanh"]:
            alpha = 0.2 if name == "leaky_relu" else 0
            ending = Epilogue(
                0.05, activation=name, alpha=alpha, activation_scale=1.5, out_type=tf.float32
            )
            results.append(ops.add(q[:, :1], ending, **zero))
        return [result.output for result in results]

    return save_function(function, noise(1, 5, 6, 4), path)


@recipe("image_ops.zip")
def _(path):
    """Group norm, resizing, PReLU and gated attention."""

    def function(x):
        ops, zero = octet.Ops.create().int8, {"input_zero_point": 125}
        q = ops.quantize(x, 0.02, zero_point=125).output
        prelu = Epilogue(
            0.7, 3.0, activation="prelu", activation_scale=noise(4), output_zero_point=9
        )
        floats = Epilogue(noise(4), 0.5, out_type=tf.float32)
        norm = {"step": np.float32([1, 2, 3, 4]) / 50, "groups": 2, "epsilon": 1e-3}
        terms = {"bias": noise(6, 6), "gate": np.tri(6, dtype=np.float32)}
        results = [
            ops.add(q, prelu, **zero),
            Fused.by_name("GroupNorm", floats, x=q, **norm, **zero),
            *(
                Fused.by_name("ResizeBilinear", floats, x=q, size=[7, 4], **mode, **zero)
                for mode in ({}, {"align_corners": True}, {"half_pixel_centers": True})
            ),
            ops.attention(x[0], x[0], x[0], heads=2, key_size=2, value_size=2, **terms),
        ]
        return [result.output for result in results]

    return save_function(function, noise(1, 5, 6, 4), path)


@recipe("quantized_attention.zip")
def _(path):
    def function(x):
        options = {"heads": 2, "key_size": 3, "value_size": 3, "quantized": True}
        return [octet.Ops.create().int8.attention(x[:, :5], x, x, **options).output]

    return save_function(function, noise(1, 70, 6), path)


@recipe("recurrent.zip")
def _(path):
    """A masked LSTM and a GRU, and a loop that holds int8 products."""
    keras.utils.set_random_seed(0)
    ids = keras.Input((None,), dtype="int32", name="ids")
    x = L.LSTM(5, return_sequences=True)(L.Embedding(9, 6, mask_zero=True)(ids))
    x = L.RNN(L.GRUCell(4, reset_after=False, activation="relu"), return_sequences=True)(x)
    octet.quantize(keras.Model(ids, L.GRU(4)(x))).save(path)
    return np.int32([[3, 1, 8, 0], [2, 0, 5, 7]])


@recipe("decoding_ops.zip")
def _(path):
    """Rotary positions, grouped and cached attention, a product of floats and 4-bit weights."""

    def function(x):
        raw, table = library.load(), noise(1, 3, 4)
        turned = raw.OctetRotary(x=x, cos=table, sin=table[..., ::-1], heads=3)
        heads = {"query": turned, "key": turned, "value": turned, "starts": [0, 8, 12], "bias": []}
        heads |= {"heads": 2, "group_size": 2, "key_size": 4, "value_size": 4}
        stored = blocks.pack(*blocks.fit(30 * noise(40, 5)))
        options = Epilogue(0.1, out_type=tf.float32).as_arguments() | {"weight_bits": 4}
        return [
            raw.OctetAttention(**heads),
            raw.OctetCachedAttention(**heads, cache=noise(1, 3, 9, 4), length=5, slot=1),
            raw.OctetFloatMul(x=x, y=turned),
            build(
                octet.Ops.create().scope,
                "DynamicMatMul",
                x=x,
                weights=stored,
                input_scale=1.0,
                input_bias=0.0,
                **options,
            ),
        ]

    return save_function(function, noise(1, 3, 40), path)


@recipe("shifted_input.zip")
def _(path):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input((5, 5, 3)), L.Rescaling(0.5, -1), L.Conv2D(4, 3, padding="same")]
    )
    octet.quantize(model, noise(16, 5, 5, 3)).save(path)
    return noise(2, 5, 5, 3)


@recipe("fast_activations.zip")
def _(path):
    def function(x):
        ops = octet.Ops.create().int8
        q = ops.quantize(x, 0.02, zero_point=125).output
        endings = (
            Epilogue(0.13, activation=name, out_type=tf.float32)
            for name in ("swish_fast", "gelu_fast")
        )
        return [ops.add(q, ending, input_zero_point=125).output for ending in endings]

    return save_function(function, noise(1, 5, 20), path)


@recipe("stock_ops.zip")
def _(path):
    def function(x):
        ops, whole = octet.Ops.create(), tf.cast(x, tf.int32)
        codes = tf.bitcast(tf.cast(x, tf.uint8), tf.quint8)
        filters = tf.bitcast(np.arange(-12, 12, dtype=np.int8).reshape(2, 2, 2, 3), tf.qint8)
        conv = ops.nn.quantized_conv2d_and_relu(
            codes, filters, -1.0, 3.0, -2.0, 2.0, strides=[1, 1, 1, 1], padding="SAME"
        )
        relu = ops.nn.quantized_relu_x(codes, 2.0, -1.0, 3.0)
        # Two Summary messages, each of one value with a tag and the number 2.
        summaries = [b"\n\x08\n\x01%s\x15\0\0\0@" % tag for tag in (b"a", b"b")]
        return [
            *(tf.bitcast(conv.output, tf.int32), conv.min_output, conv.max_output),
            tf.bitcast(relu.activations, tf.uint8),
            octet.raw_ops.DataFormatVecPermute(x=whole[0, 0, :, 0]),
            tf.io.decode_raw(octet.raw_ops.MergeSummary(inputs=summaries), tf.uint8),
        ]

    x = np.random.default_rng(0).integers(0, 256, (1, 3, 4, 2)).astype(np.float32)
    return save_function(function, x, path)
