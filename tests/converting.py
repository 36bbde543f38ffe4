"""Shared by the conversion tests: seeded models and data, and a quick conversion."""

import dataclasses

import keras
import numpy as np
import tensorflow as tf

from tf_octet.backend.lower import lower
from tf_octet.ir import execute
from tf_octet.plan import choose
from tf_octet.rewrite.prepare import prepare

# For tests that count the ops on codes, which per-row scales would do without.
FIXED_SCALES = dataclasses.replace(choose.FAST, row_scales=False)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


# Two layers and their data, for tests of what surrounds them.
FIRST, SECOND = noise(16, 32, seed=1) / 4, noise(32, 16, seed=2) / 6
X = noise(32, 16)


def mlp(x):
    return tf.nn.relu(x @ FIRST) @ SECOND


def repeat(step, x, times):
    return tf.while_loop(lambda i, _: i < times, lambda i, y: (i + 1, step(y)), (0, x))[1]


def layer_norm(x):
    centred = x - tf.reduce_mean(x, -1, keepdims=True)
    deviation = tf.sqrt(tf.reduce_mean(centred * centred, -1, keepdims=True) + 1e-5)
    return centred / deviation * noise(x.shape[-1]) + noise(x.shape[-1], seed=1)


def traced(function, *shapes):
    """Takes a shape or a spec for each input. With none, the function takes `X`."""
    specs = [s if isinstance(s, tf.TensorSpec) else tf.TensorSpec(s) for s in shapes]
    return tf.function(
        function, input_signature=specs or [tf.TensorSpec([None, 16])], autograph=False
    )


def seeded(model):
    """Gives biases and batch norms values that a mistake in folding them would show up in."""
    random = np.random.default_rng(1)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(random.uniform(0.5, 2, shape))
        elif weight.name in ("bias", "beta", "moving_mean", "alpha"):
            weight.assign(random.normal(0, 0.3, shape))
        elif len(shape) > 1:
            weight.assign(
                random.normal(0, (2 / sum(shape[-2:]) / np.prod(shape[:-2])) ** 0.5, shape)
            )
    return model


def chain(shape, *layers):
    return seeded(keras.Sequential([keras.Input(shape), *layers]))


def functional(shape, body):
    x = keras.Input(shape)
    return seeded(keras.Model(x, body(x)))


def sqnr(expected, actual):
    """The lowest signal-to-noise ratio among the outputs, in dB."""
    ratios = []
    for y, z in zip(tf.nest.flatten(expected), tf.nest.flatten(actual), strict=True):
        assert tuple(y.shape) == tuple(z.shape)
        y, z = np.asarray(y, np.float64), np.asarray(z, np.float64)
        assert np.isfinite(z).all()
        ratios.append(10 * np.log10((np.sum(y**2) + 1e-30) / (np.sum((y - z) ** 2) + 1e-40)))
    return min(ratios)


@dataclasses.dataclass
class Converted:
    """A conversion without its report and its exported functions, which take most of the time."""

    graph: object
    plan: object
    lowered: object

    def __call__(self, *inputs):
        return execute.run(self.lowered, inputs)

    def simplified(self, *inputs):
        return execute.run(self.graph, inputs)

    def count(self, kind):
        """How many nodes of a kind the int8 graph has. A model op counts as its float node."""
        return sum(node.kind == kind for node in self.lowered.nodes)

    @property
    def round_trips(self):
        """How often values are turned into codes, besides at the input."""
        return self.count("Quantize") - 1


def convert(model, data, effort=choose.FAST, **options):
    prepared = prepare(model, data, **options)
    plan = choose.Planner(prepared.graph, prepared.batches, effort).plan()
    return Converted(prepared.graph, plan, lower(prepared.graph, plan))


def simplified(function, *inputs):
    """The kinds of the simplified graph's float nodes, once it is seen to equal `function`."""
    graph = prepare(function, None).graph
    assert sqnr(function(*inputs), execute.run(graph, inputs)) > 90
    return [node.kind for node in graph.nodes if node.outputs[0].dtype == tf.float32]
