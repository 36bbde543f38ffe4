"""Each kind of layer: simplifying keeps its function, and it runs in int8 with no round trip."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import (
    FIXED_SCALES,
    chain,
    convert,
    functional,
    noise,
    seeded,
    simplified,
    sqnr,
    traced,
)
from keras import layers as L
from keras import ops

# Float32 rounding alone stays above this, and any wrong fold falls far below it.
EXACT_DB = 90
# One rounding of normal values to 8 bits leaves about 40 dB. These models make up to ten.
CLOSE_DB = 26
FIRST = {"data_format": "channels_first"}


def conv(filters=8, size=3, **options):
    return L.Conv2D(filters, size, **{"padding": "same", **options})


def norm(**options):
    return L.BatchNormalization(**options)


def residual_block(x):
    x = L.ReLU()(norm()(conv(padding="valid")(L.ZeroPadding2D(1)(x))))
    x = L.MaxPooling2D(3, 2)(L.ZeroPadding2D(1)(x))
    x = L.ReLU()(L.Add()([x, norm()(conv()(x))]))
    return L.Dense(5)(L.GlobalAveragePooling2D()(x))


def preactivation_block(x, **layout):
    axis = 1 if layout else -1
    x = conv(**layout)(x)
    for _ in range(2):
        x = L.Concatenate(axis)([x, conv(4, **layout)(L.ReLU()(norm(axis=axis)(x)))])
    x = L.AveragePooling2D(3, 2, "same", **layout)(x)
    return L.Dense(5)(L.GlobalAveragePooling2D(**layout)(x))


def squeeze_and_excite(x):
    gate = L.Dense(4, "swish")(L.GlobalAveragePooling2D()(x))
    return x * L.Reshape((1, 1, -1))(L.Dense(x.shape[-1], "sigmoid")(gate))


def broadcast_sum(x):
    x = conv()(x)
    return conv()(conv(size=1)(L.GlobalAveragePooling2D(keepdims=True)(x)) - x)


def shuffle(x):
    a, b = ops.split(conv()(x), [3], axis=-1)
    x = ops.concatenate([conv(5)(a) * b, ops.flip(a, 1)], -1)
    x = L.Reshape((9, 9, 8))(L.Permute((1, 2, 4, 3))(L.Reshape((9, 9, 2, 4))(x)))
    return conv()(L.Cropping2D(1)(x))


IMAGE, FREE, SOUND = (9, 9, 4), (None, None, 4), (21, 4)
# name: (input shape, a list of layers or a function of the input, model ops with weights)
CASES = {
    "residual": (IMAGE, lambda: residual_block, 3),
    "residual, free size": (FREE, lambda: residual_block, 3),
    "pre-activation": (IMAGE, lambda: preactivation_block, 4),
    "pre-activation, channels first": (
        (4, 9, 9),
        lambda: lambda x: preactivation_block(x, **FIRST),
        4,
    ),
    "squeeze-and-excite": (IMAGE, lambda: lambda x: conv()(squeeze_and_excite(conv()(x))), 4),
    "broadcast sum": (FREE, lambda: broadcast_sum, 3),
    "split, shuffle and crop": (IMAGE, lambda: shuffle, 3),
    "separable": (IMAGE, lambda: [L.SeparableConv2D(6, 3, 2, depth_multiplier=2), norm()], 2),
    "depthwise": (IMAGE, lambda: [conv(), L.DepthwiseConv2D(3, depth_multiplier=3), norm()], 2),
    "grouped": (IMAGE, lambda: [conv(32), conv(8, groups=4), conv(16, groups=8)], 3),
    "dilated": (
        IMAGE,
        lambda: [conv(dilation_rate=(2, 3)), L.DepthwiseConv2D(2, dilation_rate=2)],
        2,
    ),
    "dilated, free size": (
        FREE,
        lambda: [conv(dilation_rate=2), conv(dilation_rate=3, padding="valid")],
        2,
    ),
    "dilated, channels first": (
        (4, 9, 9),
        lambda: [conv(dilation_rate=2, **FIRST), conv(**FIRST)],
        2,
    ),
    "1-D": (
        SOUND,
        lambda: [
            L.Conv1D(8, 3, 2),
            norm(),
            L.ReLU(),
            L.MaxPooling1D(),
            L.SeparableConv1D(6, 3),
            L.GlobalAveragePooling1D(),
        ],
        3,
    ),
    "1-D, causal": (
        (None, 4),
        lambda: [
            L.Conv1D(8, 3, padding="causal", dilation_rate=d, activation="relu") for d in (1, 4)
        ],
        2,
    ),
    "1-D, channels first": (
        (4, 21),
        lambda: [L.Conv1D(8, 3, **FIRST), norm(axis=1), L.ReLU(), L.Conv1D(8, 3, **FIRST)],
        2,
    ),
    "transposed, 8 to 3": (IMAGE, lambda: [conv(), L.Conv2DTranspose(3, 4, 2, "same")], 2),
    "transposed, 8 to 8": (
        IMAGE,
        lambda: [conv(), L.Conv2DTranspose(8, 4, 2), norm(), L.ReLU(), conv()],
        3,
    ),
    "transposed, free size": (
        FREE,
        lambda: [L.Conv2DTranspose(5, 3, 2, "same"), L.Conv2DTranspose(3, 2, 3)],
        2,
    ),
    "transposed, uneven": (
        IMAGE,
        lambda: [
            L.Conv2DTranspose(5, (5, 2), (3, 2), output_padding=1),
            L.Conv2DTranspose(3, 3, 1, "same"),
        ],
        2,
    ),
    "transposed, 1-D": (
        SOUND,
        lambda: [L.Conv1DTranspose(5, 4, 2, "same", activation="relu"), L.Conv1D(3, 3)],
        2,
    ),
    "transposed, channels first": (
        (4, None, None),
        lambda: [conv(**FIRST), L.Conv2DTranspose(3, 3, 2, "same", **FIRST)],
        2,
    ),
    "transposed, dilated": (IMAGE, lambda: [L.Conv2DTranspose(5, 3, dilation_rate=2)], 1),
    "dense, rank 4": (FREE, lambda: [L.Dense(8, "gelu"), L.Dense(5)], 2),
    "flatten": (IMAGE, lambda: [conv(), L.ReLU(), L.Flatten(), L.Dropout(0.5), L.Dense(5)], 2),
    "upsampling": (FREE, lambda: [conv(), L.UpSampling2D(), L.ZeroPadding2D(1), conv()], 2),
    "global max": (IMAGE, lambda: [conv(), L.GlobalMaxPooling2D(), L.Dense(5)], 2),
    "batch norm after ReLU": (IMAGE, lambda: [conv(activation="relu"), norm(), conv()], 2),
    "PReLU": (IMAGE, lambda: [conv(), L.PReLU(shared_axes=[1, 2]), conv()], 2),
    "rescaled input": (IMAGE, lambda: [L.Rescaling(1 / 255), conv(use_bias=False)], 1),
}


def build(shape, body):
    return chain(shape, *body) if isinstance(body, list) else functional(shape, body)


@pytest.mark.parametrize("name", CASES)
def test_layer_runs_in_int8(name):
    shape, make, weighted = CASES[name]
    model = build(shape, make())
    x = noise(16, *(n or 10 + axis for axis, n in enumerate(shape)))
    q = convert(model, x, FIXED_SCALES)
    # On a CPU, only XLA runs these in float.
    if "channels first" in name or name == "transposed, dilated":
        model = tf.function(model, jit_compile=True)
    assert sqnr(model(x), q.simplified(x)) > EXACT_DB
    assert len(q.plan.weights) == weighted
    assert (q.round_trips, q.count("FloatLayer")) == (0, 0)
    assert sqnr(model(x), q(x)) > CLOSE_DB
    if None in shape:
        other = noise(3, *(n or 17 - 4 * axis for axis, n in enumerate(shape)))
        assert sqnr(model(other), q.simplified(other)) > EXACT_DB
        assert (
            sqnr(model(other), q(other)) > CLOSE_DB - 8
        )  # Some values now lie outside the ranges.


def test_a_residual_block_is_one_op_for_each_layer():
    q = convert(functional(IMAGE, residual_block), noise(8, *IMAGE))
    assert [getattr(node, "layer", node).kind for node in q.lowered.nodes] == [
        *("Quantize", "Conv", "MaxPool", "Conv", "GlobalAvgPool", "MatMul")
    ]


def test_channels_first_transposes_only_its_input():
    model = functional((4, 9, 9), lambda x: preactivation_block(x, **FIRST))
    assert convert(model, noise(8, 4, 9, 9)).count("Transpose") == 1


def test_channels_first_permutes_dynamic_shapes_and_paddings():
    first, second = conv(**FIRST), conv(**FIRST)

    first.build((None, 4, None, None))
    second.build((None, 8, None, None))

    @tf.function(input_signature=[tf.TensorSpec([None, 4, None, None])], jit_compile=True)
    def model(x):
        y = first(x)
        extra = -tf.shape(y) % [1, 1, 4, 4]
        y = tf.pad(y, tf.stack([extra * 0, extra], 1))
        y.set_shape([None, 8, None, None])
        return second(y)

    x = noise(8, 4, 9, 10)
    expected = model(x)
    q = convert(model, x)
    assert (q.count("PermuteVector"), q.count("Transpose"), q.round_trips) == (2, 2, 0)
    assert sqnr(expected, q(x)) > CLOSE_DB


ACTIVATIONS = [
    ("swish", lambda x: ops.sigmoid(x) * x),
    ("swish", lambda x: x / (1 + ops.exp(-x))),
    ("hard_swish", lambda x: x * (L.ReLU(6.0)(x + 3.0) * (1 / 6))),
    ("hard_swish", ops.hard_swish),
    ("hard_sigmoid", ops.hard_sigmoid),
    ("gelu", lambda x: 0.5 * x * (1 + ops.erf(x / 2**0.5))),
    ("gelu_tanh", lambda x: ops.gelu(x, approximate=True)),
    ("sigmoid", lambda x: ops.sigmoid(1.7 * x + 1)),
    ("tanh", ops.tanh),
    ("leaky_relu", lambda x: ops.maximum(x, 0.1 * x)),
    ("leaky_relu", L.ReLU(1.0, 0.2)),
    ("none", lambda x: ops.clip(x, 0.25, 1.0)),
    ("table", ops.elu),
    ("table", L.Activation("mish")),
    ("table", lambda x: ops.sqrt(ops.abs(x) + 0.1)),
]


@pytest.mark.parametrize(("name", "function"), ACTIVATIONS)
def test_an_activation_is_rounded_once_however_it_is_spelled(name, function):
    model = functional((12,), lambda x: L.Dense(8)(function(L.Dense(16)(x))))
    x = noise(16, 12)
    q = convert(model, x, FIXED_SCALES)
    assert len(q.lowered.nodes) == (4 if name == "table" else 3)
    assert q.graph.nodes[0].activation.name == name.replace("table", "none")
    assert sqnr(model(x), q.simplified(x)) > EXACT_DB
    assert sqnr(model(x), q(x)) > CLOSE_DB


def test_a_clamp_holds_in_every_channel_when_scales_differ():
    def body(x):
        wide = L.Dense(4)(x) * np.array([1, 3, 9, 27], np.float32)
        return L.Dense(6)(ops.concatenate([ops.clip(wide, -0.5, 4.0), L.Dense(4)(x) - 9], -1))

    model, x = functional((8,), body), noise(32, 8)
    assert sqnr(model(x), convert(model, x)(x)) > CLOSE_DB


def test_a_sum_that_broadcasts_along_free_dimensions_is_not_taken_for_a_residual():
    image, bias = keras.Input(FREE), keras.Input(FREE)
    model = seeded(keras.Model([image, bias], conv()(image) + conv()(bias)))
    x = [noise(8, 6, 6, 4), noise(8, 1, 1, 4)]
    assert sqnr(model(x), convert(model, x)(*x)) > CLOSE_DB


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_keeps_its_dtypes(policy):
    layers = [conv(dtype=policy), norm(dtype=policy), L.Activation("swish", dtype=policy)]
    model, x = chain(IMAGE, *layers, conv(dtype=policy)), noise(8, *IMAGE)
    q = convert(model, x)
    assert [node.kind for node in q.lowered.nodes] == ["Quantize", "Conv", "Conv", "Cast"]
    assert q(x)[0].dtype == model(x).dtype
    assert sqnr(model(x), q(x)) > CLOSE_DB


def test_fused_batch_norm_and_explicit_paddings_of_plain_tensorflow():
    weights, vectors = noise(3, 3, 4, 8), np.abs(noise(4, 8)) + 0.5

    @tf.function(input_signature=[tf.TensorSpec([None, *IMAGE])])
    def model(x):
        y = tf.nn.conv2d(x, weights, 2, [[0, 0], [2, 0], [1, 3], [0, 0]])
        y = tf.compat.v1.nn.fused_batch_norm(y, *vectors, is_training=False)[0]
        y = tf.image.resize(y, [7, 9], "nearest")
        y = tf.nn.avg_pool2d(tf.pad(y, [[0, 0], [1, 1], [1, 1], [0, 0]]), 3, 2, "VALID")
        return tf.add_n([y, y * y, tf.nn.relu(y)])

    x = noise(8, *IMAGE)
    q = convert(model, x)
    assert sqnr(model(x), q.simplified(x)) > EXACT_DB
    assert q.round_trips == 0
    assert sqnr(model(x), q(x)) > CLOSE_DB


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda: chain((64,), L.Dense(1)), "cost more"),
        (lambda: chain((70_000,), L.Dense(3)), "overflow"),
        (lambda: chain((8,), L.Dense(4, dtype="float64")), "float64"),
        (lambda: chain((4, 4, 4, 2), L.Conv3DTranspose(4, 2)), "Conv3DBackprop"),
        (lambda: chain((4, 4, 4, 4), L.Conv3D(4, 2, groups=2)), "compiled call"),
    ],
)
def test_a_layer_that_int8_does_not_suit_stays_float(model, reason):
    model = model()
    x = noise(2, *model.input_shape[1:])
    q = convert(model, x)
    assert not q.plan.placement.int8
    assert any(reason in text for text in q.plan.placement.reasons.values())
    assert sqnr(model(x), q(x)) > EXACT_DB


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: L.Conv2D(4, 3, padding="same")(x),
        lambda x: L.AveragePooling2D(3, 1, "same")(x),
        lambda x: L.MaxPooling2D(3, 1)(L.ZeroPadding2D(1)(x - 9)),
        lambda x: L.MaxPooling2D(3, 1)(
            ops.pad(x - 9, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=-1e9)
        ),
    ],
)
def test_padding_leaves_the_border_right(layer):
    model = functional((4, 4, 4), lambda x: L.Conv2D(4, 1)(layer(L.Conv2D(4, 1)(x))))
    x = np.random.default_rng(0).uniform(-1, 5, (32, 4, 4, 4)).astype(np.float32)
    q = convert(model, x)
    assert q.round_trips == 0
    assert sqnr(model(x)[:, 0], q(x)[0][:, 0]) > 26  # A wrong border leaves under 10 dB.


def test_mixed_sizes_calibrate_and_every_free_dimension_stays_free():
    model = chain((None, None, 3), L.Conv2D(8, 3, 2, activation="relu"), L.Conv2D(4, 3))
    q = convert(model, [noise(1, 32, 32, 3), noise(2, 48, 40, 3)])
    x = noise(5, 57, 91, 3, seed=1)
    assert sqnr(model(x), q(x)) > 26


@pytest.mark.parametrize("fill", [0.0, -2.0, 0.5, 40.0, -np.inf])
def test_a_max_pool_sees_the_value_that_pads_its_input(fill):
    def pool(x):
        x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], constant_values=fill)
        return tf.nn.max_pool2d(x, 3, 2, "VALID")

    function = traced(pool, (None, 5, 5, 2))
    for shift in (0, -1e3):
        simplified(function, noise(2, 5, 5, 2) + shift)
