"""LSTMs and GRUs become fused nodes in every spelling, and nothing else does."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from converting import noise, sqnr, traced

from tf_octet.ir import execute
from tf_octet.rewrite.prepare import prepare

X = noise(4, 6, 5)
# Gaps at the start, in the middle and at the end, and a sample with no step at all.
MASK = np.array([[0, 0, 1, 1, 1, 1], [1, 0, 0, 1, 0, 1], [1, 1, 1, 0, 0, 0], [0] * 6], bool)


def fused(model, *inputs):
    """The kinds of the loops and of the fused layers, once the graph is seen to equal the model."""
    graph = prepare(model, None).graph
    expected = model(list(inputs)) if hasattr(model, "layers") else model(*inputs)
    assert sqnr(expected, execute.run(graph, inputs)) > 100
    return [n.kind.removeprefix("Stateless") for n in graph.nodes if n.graphs or n.kind in KINDS]


KINDS = ("LSTM", "GRU")


def built(k, layer, masked=False, states=0, **shape):
    inputs = [k.Input(shape.pop("shape", (None, 5)), **shape)]
    inputs += [k.Input((3,)) for _ in range(states)]
    mask = [k.Input((None,), dtype="bool")] * masked
    outputs = layer(inputs[0], initial_state=inputs[1:] or None, mask=mask[0] if mask else None)
    model = k.Model(inputs + mask, outputs)
    model.set_weights([noise(*w.shape, seed=i) / 2 for i, w in enumerate(model.weights)])
    return model, X, *(noise(4, 3, seed=s) for s in range(states)), *[MASK] * masked


@pytest.mark.filterwarnings("ignore:.*mask")
@pytest.mark.parametrize("k", [keras, tf_keras])
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("masked", "options"),
    [
        (False, {"use_bias": False, "go_backwards": True}),
        (True, {"return_sequences": True, "return_state": True}),
        (True, {"return_sequences": True, "zero_output_for_mask": True, "implementation": 1}),
        (True, {"go_backwards": True}),
    ],
)
def test_keras_layers(k, kind, masked, options):
    layer = getattr(k.layers, kind)(3, **options)
    assert fused(*built(k, layer, masked, 2 if kind == "LSTM" else 1)) == [kind]


@pytest.mark.parametrize("k", [keras, tf_keras])
def test_both_directions_with_fixed_sizes(k):
    layer = k.layers.Bidirectional(k.layers.LSTM(3, return_sequences=True))
    assert fused(*built(k, layer, shape=(6, 5), batch_size=4)) == ["LSTM", "LSTM"]


@pytest.mark.parametrize(
    "layer",
    [
        lambda: keras.layers.GRU(3, reset_after=False),
        lambda: keras.layers.LSTM(3, activation="relu"),
        lambda: keras.layers.LSTM(3, recurrent_activation="hard_sigmoid"),
        lambda: keras.layers.SimpleRNN(3),
    ],
)
def test_other_cells_stay_loops(layer):
    assert fused(*built(keras, layer())) == ["While"]


def by_hand(step, skipped=0, shown=0):
    def function(x):
        steps = tf.shape(x)[0]
        items = tf.TensorArray(tf.float32, steps).unstack(x)

        def body(t, rows, h, c):
            states = step(items.read(t), h, c)
            return t + 1, rows.write(t, states[shown]), *states

        start = (0, tf.TensorArray(tf.float32, steps), *[tf.ones((tf.shape(x)[1], 3))] * 2)
        limit = steps - skipped if skipped else steps
        return tf.while_loop(lambda t, *_: t < limit, body, start)[1].stack()

    return traced(function, (None, None, 5))


def basic_lstm(x, h, c, peephole=False):
    """TensorFlow 1's order of gates, with one product and a constant added to the forget gate."""
    i, j, f, o = tf.split(tf.concat([x, h], 1) @ noise(8, 12) + noise(12), 4, 1)
    c = c * tf.sigmoid(f + 1.0) + tf.sigmoid(i) * tf.tanh(j)
    return tf.tanh(c) * tf.sigmoid(o + c if peephole else o), c


def swapped_gru(x, h, c):
    a, b = x @ noise(5, 9), h @ noise(3, 9) + noise(9)
    reset, update = tf.sigmoid(a[:, :3] + b[:, :3]), tf.sigmoid(a[..., 3:6] + b[:, 3:-3])
    return h + update * (tf.tanh(b[:, 6:] * reset + a[:, 6:]) - h), c


@pytest.mark.parametrize(
    ("function", "kind"),
    [
        (by_hand(basic_lstm), "LSTM"),
        (by_hand(swapped_gru), "GRU"),
        (by_hand(basic_lstm, skipped=1), "While"),
        (by_hand(basic_lstm, shown=1), "While"),
        (by_hand(lambda *values: basic_lstm(*values, peephole=True)), "While"),
        (by_hand(lambda x, h, c: (basic_lstm(x, h, c)[0], c * 0.5)), "While"),
        (by_hand(lambda x, h, c: basic_lstm(x, h, h)), "While"),
    ],
)
def test_loops_written_by_hand(function, kind):
    assert fused(function, X) == [kind]
