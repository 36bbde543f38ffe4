"""A seeded generator of small graphs, with branches, shared tensors, odd sizes and mixed ops."""

import numpy as np
import tensorflow as tf

UNARY = [
    *(tf.nn.relu, tf.nn.relu, tf.nn.relu6, tf.nn.silu, tf.nn.gelu, tf.nn.elu, tf.nn.leaky_relu),
    *(tf.tanh, tf.abs, tf.negative, tf.nn.softmax, tf.identity),
    lambda x: x * tf.nn.relu6(x + 3) / 6,
    lambda x: tf.clip_by_value(x, -0.7, 1.3),
    lambda x: 2 * tf.sigmoid(x) - 1,
]


class Builder:
    """Each method maps an NHWC tensor to another, by the seed and the channel count alone."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.made = []

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def count(self, high, size=None):
        return np.asarray(self.random.integers(1, high + 1, size)).tolist()

    def weights(self, *shape, summed):
        return self.random.normal(0, (1.5 / summed) ** 0.5, shape).astype(np.float32)

    def sibling(self, x):
        """An earlier tensor with the height and width of `x`, which may be `x` itself."""
        return self.pick([t for t, size in self.made if size == self.size] or [x])

    def resized(self, x):
        self.size = object()
        return x

    def conv(self, x, channels=None):
        (kh, kw), c = self.count(3, 2), x.shape[-1]
        groups = 1 if channels else self.pick([g for g in (1, 1, 2, c) if c % g == 0])
        w = self.weights(
            kh,
            kw,
            c // groups,
            channels or groups * self.count(12 // groups + 1),
            summed=kh * kw * c // groups,
        )
        return tf.nn.conv2d(x, w, 1, "SAME", dilations=self.pick([1, 1, 2]) if groups == 1 else 1)

    def strided_conv(self, x):
        x = tf.pad(x, [[0, 0], self.count(2, 2), self.count(2, 2), [0, 0]])
        w = self.weights(3, 2, x.shape[-1], self.count(17), summed=6 * x.shape[-1])
        return self.resized(tf.nn.conv2d(x, w, self.count(2, 2), self.pick(["VALID", "SAME"])))

    def depthwise(self, x):
        w = self.weights(3, 3, x.shape[-1], self.count(2), summed=9)
        return tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME", dilations=[self.count(2)] * 2)

    def transposed(self, x):
        (kh, kw), strides, channels = self.count(4, 2), self.count(2, 2), self.count(7)
        w = self.weights(kh, kw, channels, x.shape[-1], summed=kh * kw * x.shape[-1] / 2)
        shape = tf.concat([tf.shape(x)[:3] * [1, *strides], [channels]], 0)
        y = tf.nn.conv2d_transpose(x, w, shape, strides)
        return self.resized(tf.ensure_shape(y, [None, None, None, channels]))

    def dense(self, x):
        return tf.tensordot(x, self.weights(x.shape[-1], self.count(19), summed=x.shape[-1]), 1)

    def affine(self, x):
        scale, shift = self.random.uniform([[0.5], [-0.5]], [[1.5], [0.5]], (2, x.shape[-1]))
        return self.pick([x * scale + shift, shift - x / scale, tf.nn.bias_add(x, shift)])

    def unary(self, x):
        return self.pick(UNARY)(x)

    def binary(self, x):
        other = self.sibling(x)
        if other.shape[-1] != x.shape[-1] or other is x:
            other = self.conv(other, x.shape[-1])
        return self.pick([tf.add, tf.add, tf.subtract, tf.multiply, tf.maximum])(x, other)

    def gate(self, x):
        mean = tf.reduce_mean(x, self.pick([(1, 2), 3]), keepdims=True)
        return x * tf.sigmoid(self.conv(mean, mean.shape[-1]))

    def concat(self, x):
        return tf.concat([x, self.sibling(x)], -1)

    def pool(self, x):
        pool = self.pick([tf.nn.max_pool2d, tf.nn.avg_pool2d])
        return self.resized(pool(x, self.count(3, 2), self.count(2, 2), "SAME"))

    def move(self, x):
        c = x.shape[-1]
        moves = [
            lambda: tf.transpose(x, [0, 2, 1, 3]),
            lambda: x[:, ::2, :, c // 3 :],
            lambda: x[..., ::-1],
            lambda: tf.concat([x, tf.abs(x)], 1),
            lambda: tf.split(x, [c // 2, c - c // 2], 3)[1],
            lambda: tf.gather(x, self.random.permutation(c), axis=3),
            lambda: tf.pad(x, [[0, 0], [1, 0], [0, 2], [0, self.count(2) - 1]]),
            lambda: tf.nn.depth_to_space(tf.tile(x, [1, 1, 1, 4]), 2),
            lambda: tf.transpose(tf.nn.relu(tf.transpose(x, [0, 3, 1, 2])), [0, 2, 3, 1]),
        ]
        return self.resized(self.pick(moves)())

    def steps(self):
        steps = [self.conv, self.affine, self.unary, self.binary] * 2
        steps += [self.strided_conv, self.depthwise, self.transposed, self.dense]
        return [*steps, self.gate, self.concat, self.pool, self.move, self.move]

    def build(self, x):
        self.made = [(self.resized(x), self.size)]
        for step in [self.conv] + [self.pick(self.steps()) for _ in range(3 + self.count(8))]:
            x, self.size = self.pick(self.made[-1:] * 5 + self.made[-3:])
            self.made.append((step(x), self.size))
        return [self.made[-1][0], self.conv(self.pick(self.made)[0])]


def marker_of(seed):
    """What stands for a missing value in the inputs of a guarded graph."""
    return [-999.0, 12345.0, -1e30, 7.25, np.nan, np.inf, -np.inf][seed % 7]


class GuardedBuilder(Builder):
    """Adds comparisons, selects, clips and epsilons. Its graphs read their marker as 0."""

    def __init__(self, seed):
        super().__init__(seed)
        self.marker = marker_of(seed)

    def unmarked(self, x):
        marker = self.marker
        guards = [lambda: tf.where(tf.abs(x) < 7, x, 0.0)]
        if np.isnan(marker):
            guards += [lambda: tf.where(tf.math.is_nan(x), 0.0, x)]
            guards += [lambda: tf.where(x == x, x, tf.zeros_like(x))]
        else:
            guards += [lambda: tf.where(x == marker, 0.0, x)]
            guards += [lambda: tf.math.multiply_no_nan(x, tf.cast(x != marker, tf.float32))]
        if np.isfinite(marker):
            guards += [lambda: x * tf.cast(x != marker, tf.float32)]
            guards += [lambda: x - marker * tf.cast(x == marker, tf.float32)]
        else:
            guards += [lambda: tf.where(tf.math.is_finite(x), x, 0.0)]
        return self.pick(guards)()

    def condition(self, x):
        compare = self.pick([tf.greater, tf.less_equal, tf.greater_equal, tf.equal, tf.not_equal])
        other = self.sibling(x)[..., :1]
        return compare(self.pick([x, x, tf.abs(x)]), self.pick([0.0, 0.0, 0.4, 6.0, -999.0, other]))

    def select(self, x):
        condition = self.condition(x)
        selects = [
            lambda: tf.where(condition, x, self.pick([0.0, -1.0, 0.1 * x, tf.exp(-tf.abs(x))])),
            lambda: tf.where(condition, self.pick([0.0, 6.0, -x]), x),
            lambda: x * tf.cast(condition, tf.float32),
            lambda: x + tf.cast(condition, tf.float32),
        ]
        return self.pick(selects)()

    def clip(self, x):
        low, high = self.pick([-1e9, -50, -1, 0, 1e-7]), self.pick([0.25, 1 - 1e-7, 6, 1e9])
        clips = [
            lambda: tf.clip_by_value(x, low, high),
            lambda: tf.minimum(tf.maximum(x, low), high),
            lambda: tf.maximum(x, low),
            lambda: high - tf.nn.relu(high - x) if high < 10 else tf.minimum(x, high),
        ]
        return self.pick(clips)()

    def epsilon(self, x):
        tiny, steep = self.pick([1e-12, 1e-7, 1e-3]), tf.sigmoid(x * self.pick([1, 40]))
        guarded = [
            lambda: tf.math.log(tf.nn.relu(x) + tiny),
            lambda: tf.math.log(tf.maximum(x, tiny)),
            lambda: tf.math.log(1 - tf.clip_by_value(steep, 1e-7, 1 - 1e-7)),
            lambda: tf.math.log(steep * (1 - 2 * tiny) + tiny),
            lambda: tf.math.log(tf.nn.softmax(8 * x) + tiny),
            lambda: x / (tf.abs(x) + tiny),
            lambda: x * tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + tiny),
            lambda: tf.sqrt(tf.maximum(x, tiny)),
            lambda: tf.math.l2_normalize(tf.nn.relu(x), -1, tiny),
        ]
        return self.pick(guarded)()

    def steps(self):
        return super().steps() + [self.select, self.clip, self.epsilon] * 3

    def build(self, x):
        return super().build(self.unmarked(x))


def random_graph(seed, builder=Builder):
    """Returns a concrete function, samples and its results. Every third has free sizes."""
    random = np.random.default_rng([seed, 1])
    shape = random.integers([3, 3, 1], [10, 10, 8]).tolist()
    spec = tf.TensorSpec([None, *([None, None] if seed % 3 == 0 else shape[:2]), shape[2]])
    function = tf.function(lambda x: builder(seed).build(x), autograph=False)
    x = random.normal(size=(8, *shape)).astype(np.float32)
    # Eagerly, because TensorFlow's optimizer fuses some grouped convolutions into ops that fail.
    return function.get_concrete_function(spec), x, builder(seed).build(tf.constant(x))
