"""Tokens and pixels that nothing reads are not computed."""

import numpy as np
import pytest
import tensorflow as tf
from converting import FIXED_SCALES, convert, functional, layer_norm, noise, sqnr, traced
from keras import layers as L

import tf_octet as octet
from tf_octet.ir import execute
from tf_octet.operators import cost
from tf_octet.rewrite.prepare import prepare

WIDTH = 16
A, B = noise(WIDTH, WIDTH, seed=1) / 4, noise(WIDTH, WIDTH, seed=2) / 4
TOKENS = noise(3, 7, WIDTH)


def work_left(function, *inputs):
    """The share of the multiply-adds that the pass leaves, once it is seen to change no result."""
    prepared = prepare(function, None)
    expected = tf.nest.flatten(function(*inputs))
    assert sqnr(expected, execute.run(prepared.graph, inputs)) > 90
    for visit in execute.walk(prepared.graph, inputs):
        for tensor, value in zip(visit[0].outputs, visit[2], strict=True):
            assert value.shape.is_compatible_with(tensor.shape)
    graphs = prepared.graph, prepared.without(["skip_unread"]).graph
    after, before = (sum(cost.multiply_adds(graph, inputs).values()) for graph in graphs)
    return after / before


def feed_forward(x):
    return layer_norm(x + tf.nn.gelu(x @ A) @ B)


ONE_TOKEN = {
    "first": lambda y: y[:, 0],
    "fourth": lambda y: y[1:, 3, ::2],
    "last": lambda y: y[:, -1, ...],
    "last but one": lambda y: y[..., -2, :],
    "up to 1": lambda y: y[:, :1],
    "from -1": lambda y: y[:, -1:],
    "2 to 3": lambda y: y[:, 2:3],
    "-3 to -2": lambda y: y[:, -3:-2],
    "gather": lambda y: tf.gather(y, 4, axis=1),
    "gather a list": lambda y: tf.gather(y, [4], axis=-2),
    "slice": lambda y: tf.slice(y, [0, 5, 2], [-1, 1, 8]),
    "twice": lambda y: y[:, 2] * tf.gather(y, 2, axis=1),
}
MORE_TOKENS = {
    "two": lambda y: y[:, 0] + y[:, 1],
    "range": lambda y: y[:, 1:3],
    "from -2": lambda y: y[:, -2:],
    "backwards": lambda y: y[:, -1::-1],
    "a sample": lambda y: y[0],
    "an empty ellipsis": lambda y: y[..., 1, :, :],
    "a channel": lambda y: y[..., 0],
    "new axis": lambda y: y[None, 0],
    "samples": lambda y: tf.gather(y, 1),
    "a mean too": lambda y: y[:, 0] + tf.reduce_mean(y, 1),
    "an output too": lambda y: (y[:, 0], y),
}


@pytest.mark.parametrize("name", [*ONE_TOKEN, *MORE_TOKENS])
def test_only_a_single_token_is_computed_alone(name):
    select = (ONE_TOKEN | MORE_TOKENS)[name]
    length = None if len(name) % 2 else 7
    function = traced(lambda x: select(feed_forward(x)), (None, length, WIDTH))
    assert work_left(function, TOKENS) == pytest.approx(1 / 7 if name in ONE_TOKEN else 1)


def test_a_token_past_the_end_is_still_an_error():
    q = convert(traced(lambda x: feed_forward(x)[:, 5], (None, None, WIDTH)), TOKENS)
    with pytest.raises(tf.errors.InvalidArgumentError, match="out of bounds"):
        q(TOKENS[:, :5])


@pytest.mark.parametrize("shape", [(7, WIDTH), (1, 7, 1), (3, 1, WIDTH)])
def test_an_operand_is_cut_unless_it_broadcasts(shape):
    other = noise(*shape, seed=3)
    fixed = traced(lambda x: (tf.maximum(x @ A, other) @ B)[:, 2], (3, 7, WIDTH))
    given = traced(lambda x, y: (tf.maximum(x @ A, y) @ B)[:, 2], (3, 7, WIDTH), shape)
    assert work_left(fixed, TOKENS) == work_left(given, TOKENS, other) == pytest.approx(1 / 7)


@pytest.mark.parametrize("length", [1, 7])
def test_an_operand_that_may_broadcast_stops_the_selection(length):
    free = (None, None, WIDTH)
    function = traced(lambda x, y: ((x @ A * y) @ B)[:, 2], free, free)
    assert work_left(function, TOKENS, noise(3, length, WIDTH)) == pytest.approx(4 / 7)


@pytest.mark.parametrize("length", [None, 7])
@pytest.mark.parametrize(("masking", "place"), [("none", 0), ("keys", 0), ("causal", -2)])
def test_attention_takes_one_query_and_all_keys(masking, place, length):
    layer = L.MultiHeadAttention(2, 8)

    def classify(x, mask):
        masks = {"keys": {"attention_mask": mask[:, None]}, "causal": {"use_causal_mask": True}}
        return feed_forward(x + layer(x, x, **masks.get(masking, {})))[:, place]

    inputs = TOKENS, np.arange(7) < np.array([[2], [5], [7]])
    classify(*map(tf.constant, inputs))
    layer.set_weights([noise(*w.shape, seed=i) / 4 for i, w in enumerate(layer.weights)])
    function = traced(classify, (None, length, WIDTH), tf.TensorSpec((None, length), tf.bool))
    keys_and_values, rest = 2 * WIDTH**2, 4 * WIDTH**2 + 2 * 7 * WIDTH
    left = (keys_and_values + rest / 7) / (keys_and_values + rest)
    assert work_left(function, *inputs) == pytest.approx(left)
    assert sqnr(function(*inputs), convert(function, [inputs])(*inputs)[0]) > 30


def random_stage(random):
    """A residual block, and then 1 x 1 convolutions with strides, as between a ResNet's stages."""

    def pick(*options):
        return options[random.integers(len(options))]

    size, strides = pick(1, 2, 3, (1, 3), (4, 2)), pick(2, 2, 3, (1, 2))
    first, padding = pick(1, 1, 2), pick("same", "valid")
    dilation = pick(1, 1, 2) if first == 1 else 1
    kind = pick(L.DepthwiseConv2D, lambda *args, **more: L.Conv2D(8, *args, **more))

    def body(x):
        x = L.Conv2D(8, 1, activation="relu")(x)
        y = kind(size, first, padding, dilation_rate=dilation, activation="relu")(x)
        y = L.BatchNormalization()(L.Conv2D(8, 1)(y))
        y = L.ReLU()(y + x if (first, padding) == (1, "same") else y)
        return L.Conv2D(4, 1, strides)(y) + L.Conv2D(4, 1, strides, "same")(y)

    return body


@pytest.mark.parametrize("seed", range(16))
def test_strides_move_up_a_residual_block(seed):
    random = np.random.default_rng(seed)
    x = noise(2, *random.integers(11, 17, 2), 3)
    shape = (None, None, 3) if seed % 2 else x.shape[1:]
    model = functional(shape, random_stage(random))
    assert work_left(traced(model, (None, *shape)), x) < 0.95


def bottleneck(x):
    x = L.Conv2D(16, 3, activation="relu")(x)
    y = L.Conv2D(8, 3, padding="same", activation="relu")(L.Conv2D(8, 1, activation="relu")(x))
    return L.ReLU()(L.Conv2D(16, 1)(y) + x)


def test_a_shortcut_is_thinned_on_codes():
    model = functional((13, 14, 3), lambda x: L.Conv2D(8, 1, 2)(bottleneck(x)))
    x = noise(8, 13, 14, 3)
    converted = convert(model, x, FIXED_SCALES)
    assert (converted.count("Subsample"), converted.round_trips) == (1, 0)
    assert sqnr(model(x), converted(x)[0]) > 30


@pytest.mark.parametrize(
    "head",
    [
        lambda y: L.Conv2D(8, 2, 2)(y),
        lambda y: L.Conv2D(8, 1, 2)(L.ZeroPadding2D(1)(y)),
        lambda y: [L.Conv2D(8, 1, 2)(y), L.Conv2D(8, 1, 3)(y)],
    ],
    ids=["2 x 2", "padded", "two strides"],
)
def test_pixels_that_are_read_stay(head):
    model = functional((13, 14, 3), lambda x: head(bottleneck(x)))
    assert work_left(traced(model, (None, 13, 14, 3)), noise(2, 13, 14, 3)) == 1


def test_a_signature_that_borrows_scales_gets_those_of_all_tokens():
    module = tf.Module()
    module.__call__ = traced(lambda x: feed_forward(x)[:, 0], (None, 7, WIDTH))
    module.rows = traced(lambda x: feed_forward(x[None])[0], (7, WIDTH))
    x = noise(32, 7, WIDTH)
    x[:, 1:] *= 20
    q = octet.quantize(module, x)
    assert all(row.multiply_adds == 7 * WIDTH**2 for row in q.report.layers)
    assert sqnr(module.rows(x[0]), q.rows(x[0])) > 30


def test_a_layer_before_a_logarithm_stays_float_through_a_thinned_shortcut():
    shapes = (1, 1, 3, 8), (3, 3, 8, 8), (1, 1, 8, 8)
    filters, block, last = (np.abs(noise(*shape)) for shape in shapes)

    def model(x):
        energy = tf.nn.conv2d(x, filters, 1, "SAME")
        y = tf.math.log(energy + tf.nn.relu(tf.nn.conv2d(energy, block, 1, "SAME")))
        return tf.nn.conv2d(y, last, 2, "SAME")

    converted = convert(traced(model, (None, 9, 9, 3)), np.abs(noise(8, 9, 9, 3)) + 0.1)
    assert converted.count("Subsample") == 1
    assert "logarithm" in converted.plan.placement.reasons[converted.graph.nodes[0]]
