"""Seeded calls of every op: valid ones, and mutations of them that follow the op's definition."""

import dataclasses
import itertools
import math
import operator
import random

import numpy as np
import tensorflow as tf

from tf_octet.ops import library

_NAMES = sorted(name for name in dir(library.load()) if name.startswith("Octet"))
OPS = {name: tf.Graph().op_def_for_type(name) for name in _NAMES}
RECIPES = {}

# Both sides of each limit that the docs state, and of the integer types.
POWERS = [2**p + d for p in (8, 11, 12, 16, 20, 23, 24, 31, 32, 40, 56, 62) for d in (-1, 0, 1)]
HUGE = [*POWERS, 2**63 - 1]
FLOATS = [
    0.0,
    -0.0,
    -1.0,
    1e-45,
    1e-38,
    1e-20,
    1e20,
    3.4e38,
    -3.4e38,
    math.inf,
    -math.inf,
    math.nan,
]
WORDS = ["", "\0", "é", "same", "NNNN", "NHWc", "NDHWC", "NCHW_VECT_C", "HW", "x" * 1000]
CODES = [tf.qint8, tf.quint8, tf.qint16, tf.quint16, tf.qint32]
DTYPES = [*CODES, tf.uint8, tf.int8, tf.int32, tf.int64, tf.float32, tf.half, tf.bool, tf.string]


def is_possible(shape):
    """TensorFlow cannot hold a shape whose leading sizes overflow when multiplied."""
    return all(0 <= n < 2**63 for n in (*shape, *itertools.accumulate(shape, operator.mul)))


@dataclasses.dataclass(frozen=True)
class Array:
    """Describes an input, which may be far too large to make. Its seed decides its values."""

    dtype: tf.DType
    shape: tuple
    seed: int
    span: tuple = (-2.0, 2.0)  # of floats, or with whole bounds of any numbers
    odd: tuple = ()  # floats to put among them, or lengths to cut summaries to

    def __repr__(self):
        return f"{self.dtype.name}{list(self.shape)}" + (f" with {self.odd}" if self.odd else "")

    @property
    def size(self):
        return math.prod(self.shape)

    def tensor(self):
        rng, count = np.random.default_rng(self.seed), min(self.size, 4099)
        if self.dtype == tf.string:
            values = np.array([self._summary(rng) for _ in range(count)], object)
        elif self.dtype.is_floating:
            values = rng.uniform(*self.span, count)
            if count and self.odd:
                values[rng.integers(count, size=len(self.odd))] = self.odd
            with np.errstate(over="ignore"):
                values = values.astype(self.dtype.as_numpy_dtype)
        elif isinstance(self.span[0], int):
            values = rng.integers(*self.span, count).astype(self.dtype.as_numpy_dtype)
        else:
            noise = rng.integers(0, 256, count * self.dtype.size, np.uint8)
            ends = [noise, noise, noise | 255, noise & 0 | 128][self.seed % 4]
            values = (ends % 2 if self.dtype.is_bool else ends).view(self.dtype.as_numpy_dtype)
        flat = tf.constant(np.resize(values, self.size), self.dtype)
        return tf.reshape(flat, tf.constant(self.shape, tf.int64))

    def _summary(self, rng):
        value = {"tag": str(rng.integers(2**62)), "histo": {"bucket": rng.random(3)}}
        whole = tf.compat.v1.Summary(value=[value]).SerializeToString()
        at = rng.integers(len(whole))
        return whole[:at] + rng.bytes(at % 3) + whole[at + 1 :] if self.odd else whole


@dataclasses.dataclass
class Call:
    op: str
    inputs: dict  # an Array, or a list of them, for each name
    attrs: dict
    seed: int
    is_valid: bool

    @property
    def arrays(self):
        return tf.nest.flatten(self.inputs)

    def __call__(self, tensors):
        inputs = tf.nest.pack_sequence_as(self.inputs, list(tensors))
        return tf.nest.flatten(getattr(library.load(), self.op)(**inputs, **self.attrs))


class Draw(random.Random):
    """After `stretch`, some sizes are 0 or huge. The shapes that share such a size still agree."""

    def stretch(self, chance):
        """Only two odd sizes for each call, so that they meet."""
        allowed = [0, 0, 1, self.randint(10, 300), 2**24, *self.sample(POWERS[:20], 2)]
        self._chance, self._odd_sizes = chance, self.sample([*allowed, self.choice(HUGE)], 2)

    def size(self, low=1, high=9):
        is_odd = self.random() < self._chance
        return self.choice(self._odd_sizes) if is_odd else self.randint(low, high)

    def sizes(self, count, low=1, high=9):
        return [self.size(low, high) for _ in range(count)]

    def shape(self, least_rank=0):
        return self.sizes(self.randint(least_rank, 4))

    def code(self):
        return self.choice([0, 128, 255, self.randrange(256)])

    def array(self, dtype, shape, *span):
        return Array(dtype, tuple(shape), self.getrandbits(32), *([span] if span else []))

    def per_channel(self, shape):
        return self.array(tf.float32, self.choice([[], shape[-1:]]), 0.01, 2.0)

    def broadcastable(self, shape):
        return [self.choice([n, n, 1]) for n in shape[self.randint(0, len(shape)) :]]


def recipe(*names):
    """The function takes a `Draw` and the op's name, and gives the arguments of a valid call."""
    return lambda function: RECIPES.update(dict.fromkeys(names, function))


def _allowed(op, name):
    [allowed] = [attr.allowed_values.list for attr in OPS[op].attr if attr.name == name]
    return [*map(tf.as_dtype, allowed.type), *(text.decode() for text in allowed.s)]


def _epilogue(d, op, shape, residual_shape=None):
    dtype = d.choice([tf.uint8, tf.float32])
    residual = d.array(dtype, shape if residual_shape is None else residual_shape)
    points = [attr.name for attr in OPS[op].attr if attr.name.endswith("zero_point")]
    return {
        **{
            n: d.per_channel(shape) for n in ("scale", "bias", "residual_scale", "activation_scale")
        },
        **{name: d.code() for name in points},
        **{name: d.choice(_allowed(op, name)) for name in ("activation", "out_type")},
        "residual": d.choice([[], [residual]]),
        "output_min": d.choice([-math.inf, 0.0]),
    }


def _window(d, kernel, dilations=(1, 1)):
    """The sides of an image and of its output, and the attributes."""
    padding, strides = d.choice(["VALID", "SAME", "EXPLICIT"]), d.sizes(2, 1, d.choice([1, 3]))
    pads = d.choice([d.sizes(4, 0, 3), [d.size(0, 3)] * 4]) if padding == "EXPLICIT" else []
    image, output = [], []
    for i in range(2):
        span, room = (kernel[i] - 1) * dilations[i] + 1, sum(pads[2 * i : 2 * i + 2])
        side = max(d.size(1, 12), 0 if padding == "SAME" else span - room)
        last = side - 1 if padding == "SAME" else side + room - span
        image.append(side)
        output.append(last // max(strides[i], 1) + 1)
    return image, output, {"padding": padding, "strides": strides, "explicit_paddings": pads}


def _convolution(d):
    kernel = d.choice([[3, 3], d.sizes(2, 1, 4)])
    dilations = d.sizes(2, 1, d.choice([1, 2]))
    image, output, attrs = _window(d, kernel, dilations)
    batch, groups = d.size(1, 2), d.size(1, d.choice([1, 3]))
    inputs, outputs = d.size(1, 20), groups * d.size(1, 20)
    shapes = [batch, *image, groups * inputs], [*kernel, inputs, outputs], [batch, *output, outputs]
    return *shapes, attrs | {"dilations": dilations}


@recipe("OctetQuantize", "OctetDequantize")
def _(d, op):
    shape, dtype = d.shape(), tf.as_dtype(OPS[op].input_arg[0].type)
    return {"x": d.array(dtype, shape), "step": d.per_channel(shape), "zero_point": d.code()}


@recipe("OctetLookup")
def _(d, op):
    return {"x": d.array(tf.uint8, d.shape()), "table": d.array(tf.uint8, [256])}


@recipe("OctetMaxPool", "OctetAvgPool")
def _(d, op):
    kernel, batch, channels = d.sizes(2, 1, 4), d.size(1, 2), d.size(1, 40)
    image, output, attrs = _window(d, kernel)
    attrs |= {"x": d.array(tf.uint8, [batch, *image, channels]), "ksize": kernel}
    if op == "OctetMaxPool":
        return attrs | {"padding_code": d.code()}
    attrs["count_padding"] = d.random() < 0.5
    return attrs | _epilogue(d, op, [batch, *output, channels])


@recipe("OctetGlobalAvgPool")
def _(d, op):
    shape = d.sizes(4)
    return {"x": d.array(tf.uint8, shape), **_epilogue(d, op, shape[::3])}


@recipe("OctetGroupNorm")
def _(d, op):
    groups = d.size(1, 4)
    shape = [*d.shape(1), groups * d.size(1, 9)]
    inputs = {"x": d.array(tf.uint8, shape), "step": d.per_channel(shape)}
    return inputs | {"groups": groups, "epsilon": 1e-3} | _epilogue(d, op, shape)


@recipe("OctetResizeBilinear")
def _(d, op):
    shape, side = d.sizes(4), d.choice([d.randint(1, 20)] * 9 + [1, 300])
    inputs = {"x": d.array(tf.uint8, shape), "size": d.array(tf.int32, [2], side, side + 1)}
    mode = d.choice([{}, {"align_corners": True}, {"half_pixel_centers": True}])
    return inputs | mode | _epilogue(d, op, [shape[0], side, side, shape[3]])


@recipe("OctetConv2D", "OctetDepthwiseConv2D")
def _(d, op):
    x, weights, output, attrs = _convolution(d)
    if op == "OctetDepthwiseConv2D":
        weights[2:] = x[3], d.size(1, d.choice([1, 3]))
        output[3] = weights[2] * weights[3]
    inputs = {"x": d.array(tf.uint8, x), "filter": d.array(tf.int8, weights)}
    return inputs | attrs | _epilogue(d, op, output)


@recipe("OctetMatMul", "OctetDynamicMatMul")
def _(d, op):
    rows, (depth, width) = d.shape()[:2], d.sizes(2, 1, 70)
    inputs = {
        "x": d.array(tf.as_dtype(OPS[op].input_arg[0].type), [*rows, depth]),
        "weights": d.array(tf.int8, [depth, width]),
    }
    if op == "OctetDynamicMatMul":
        inputs |= {name: d.per_channel([depth]) for name in ("input_scale", "input_bias")}
        if d.random() < 0.3:  # Every such block is valid.
            stored = d.array(tf.int8, [width, -(-depth // 32), 18], 0, 7)
            inputs |= {"weights": stored, "weight_bits": 4}
    return inputs | _epilogue(d, op, [*rows, width])


@recipe("OctetAdd", "OctetAffine")
def _(d, op):
    shape = d.shape()
    x = d.array(
        tf.uint8 if op == "OctetAdd" else tf.float32, d.broadcastable(shape[:-1]) + shape[-1:]
    )
    return {"x": x, **_epilogue(d, op, shape, d.broadcastable(shape))}


@recipe("OctetMul")
def _(d, op):
    shape = d.shape()
    x = [d.choice([n, 1]) for n in shape]
    y = [n if a != n else d.choice([n, 1]) for a, n in zip(x, shape, strict=True)]
    operands = {"x": d.array(tf.uint8, x), "y": d.array(d.choice(_allowed(op, "Ty")), y)}
    return operands | _epilogue(d, op, shape)


@recipe("OctetLayerNorm")
def _(d, op):
    shape = d.shape(1)
    attrs = {"epsilon": d.choice([0.0, 1e-5]), "center": d.random() < 0.5}
    inputs = {name: d.per_channel(shape) for name in ("scale", "bias")}
    return {"x": d.array(tf.float32, shape), **inputs, **attrs}


@recipe("OctetAttention")
def _(d, op):
    (batch, heads), (queries, keys, key_size, value_size) = d.sizes(2, 1, 3), d.sizes(4, 1, 30)
    starts = d.sizes(3, 0, 2)
    tokens = {"query": (queries, key_size), "key": (keys, key_size), "value": (keys, value_size)}
    inputs = {
        name: d.array(tf.float32, [d.choice([batch, batch, 1]), count, start + heads * size])
        for start, (name, (count, size)) in zip(starts, tokens.items(), strict=True)
    }
    bias = d.array(tf.float32, d.broadcastable([batch, heads, queries, keys]))
    attrs = {"heads": heads, "key_size": key_size, "value_size": value_size, "starts": starts}
    attrs["quantized"] = d.choice([False, True])
    terms = [bias] * d.randint(0, 2)
    return {**inputs, "bias": terms, "gated": len(terms) == 2, **attrs}


@recipe("OctetCachedAttention")
def _(d, op):
    (batch, key_heads, group_size), (new, room, size) = d.sizes(3, 1, 3), d.sizes(3, 1, 30)
    heads, slot = key_heads * group_size, d.randint(0, 2)
    counts = {"query": heads, "key": key_heads, "value": key_heads}
    return {
        **{name: d.array(tf.float32, [batch, new, n * size]) for name, n in counts.items()},
        "cache": d.array(tf.float32, [batch, slot + 2 * key_heads, room + new, size]),
        "length": d.array(tf.int32, [], 0, min(room, 30)),
        "bias": [d.array(tf.float32, d.broadcastable([batch, heads, new, room + new]))],
        **{"heads": heads, "key_size": size, "value_size": size},
        **{"group_size": group_size, "slot": slot},
    }


@recipe("OctetRotary")
def _(d, op):
    (batch, tokens, heads), [half] = d.sizes(3, 1, 4), d.sizes(1, 1, 20)
    table = d.array(tf.float32, [d.choice([batch, 1]), d.choice([tokens, 1]), 2 * half])
    x = d.array(tf.float32, [batch, tokens, 2 * half * heads + d.randint(0, 5)])
    return {"x": x, "cos": table, "sin": table, "heads": heads}


@recipe("OctetFloatMul")
def _(d, op):
    shape = d.shape()
    return {name: d.array(tf.float32, shape) for name in "xy"}


@recipe("OctetLSTM", "OctetGRU")
def _(d, op):
    (steps, batch), [units] = d.sizes(2, 0, 4), d.sizes(1, 1, 20)
    states, width = ("hc", 4 * units) if op == "OctetLSTM" else ("h", 3 * units)
    return {
        "x": d.array(tf.float32, [steps, batch, width]),
        "weights": d.array(tf.int8, [units, width]),
        **{name: d.array(tf.float32, d.choice([[], [width]])) for name in ("scale", "bias")},
        **{name: d.array(tf.float32, [d.choice([batch, 1]), units]) for name in states},
        "mask": [d.array(tf.uint8, [steps, d.choice([batch, 1])])] * d.randint(0, 1),
    }


def _range(d, name, shape=()):
    low, high = d.array(tf.float32, shape, -3.0, 0.0), d.array(tf.float32, shape, 0.1, 3.0)
    return {f"min_{name}": low, f"max_{name}": high}


@recipe("OctetQuantizedReluX")
def _(d, op):
    features, limit = d.array(d.choice(CODES), d.shape()), d.array(tf.float32, [], 0.0, 4.0)
    inputs = {"features": features, "max_value": limit, **_range(d, "features")}
    return inputs | {"out_type": d.choice(CODES)}


@recipe("OctetQuantizedConv2DAndRelu")
def _(d, op):
    x, weights, _, attrs = _convolution(d)
    pads, types = attrs["explicit_paddings"], d.choice([CODES, CODES[:2]])
    return {
        "input": d.array(d.choice(types), x),
        "filter": d.array(d.choice(types), weights),
        **_range(d, "input"),
        **_range(d, "filter", d.choice([[], weights[3:]])),
        **{name: [1, *attrs[name], 1] for name in ("strides", "dilations")},
        "padding": "VALID" if pads else attrs["padding"],
        "padding_list": pads and [0, 0, *pads, 0, 0],
        "out_type": d.choice(CODES),
    }


@recipe("OctetDataFormatVecPermute")
def _(d, op):
    letters = d.choice(["NHWC", "NDHWC"])
    shape = [len(letters) - d.choice([0, 2]), *d.choice([[], [d.size(2, 2)]])]
    formats = {n: "".join(d.sample(letters, len(letters))) for n in ("src_format", "dst_format")}
    return {"x": d.array(d.choice(_allowed(op, "T")), shape), **formats}


@recipe("OctetMergeSummary")
def _(d, op):
    return {"inputs": [d.array(tf.string, d.shape()[:2]) for _ in range(d.randint(1, 3))]}


def _odd_int(d, old):
    return d.choice([0, -1, 1, old + 1, old - 1, 256, -(2**63), d.choice(HUGE), d.choice(HUGE)])


def _odd_list(d, old, make):
    """Inserts, replaces or removes one item, or empties the list."""
    new, at = list(old), d.randint(0, len(old))
    new[at : at + d.choice([0, 1, 1, 1])] = d.choice([[], *[[make(at)]] * 3])
    return new if d.random() < 0.9 else []


def _mutate_array(d, array):
    def size(at):
        return max(_odd_int(d, (*array.shape, 1)[at]), 0)

    changes = [
        *[{"shape": tuple(_odd_list(d, array.shape, size))}] * 4,
        {"shape": (1,) * d.randint(1, 9) + array.shape},
        {"shape": (0, *d.choices([1, *HUGE], k=max(len(array.shape) - 1, 0)))},
        {"dtype": d.choice(DTYPES)},
    ]
    if array.dtype in (tf.float32, tf.string):
        changes += [{"odd": tuple(d.choices(FLOATS, k=d.randint(1, 3)))}] * 7
    return dataclasses.replace(array, **d.choice(changes))


def _mutate_attr(d, op, attr, old):
    if attr.type == "list(int)":
        old = attr.default_value.list.i if old is None else old
        return _odd_list(d, old, lambda at: _odd_int(d, [*old, 1][at]))
    return {
        "int": lambda: _odd_int(d, old or 0),
        "float": lambda: d.choice(FLOATS),
        "bool": lambda: not old,
        "string": lambda: d.choice(d.choice([WORDS, _allowed(op, attr.name) or WORDS])),
        "type": lambda: d.choice(DTYPES),
    }[attr.type]()


def _mutate(d, call):
    op = OPS[call.op]
    inferred = {n for a in op.input_arg for n in (a.type_attr, a.type_list_attr, a.number_attr)}
    attrs = [attr for attr in op.attr if attr.name not in inferred]
    if attrs and d.random() < 0.4:
        attr = d.choice(attrs)
        call.attrs[attr.name] = _mutate_attr(d, call.op, attr, call.attrs.get(attr.name))
        return
    name = d.choice([*call.inputs, *list(call.inputs)[:2]])
    old, others = call.inputs[name], call.arrays or [d.array(tf.string, [])]
    if isinstance(old, list):
        pick = [lambda at: d.choice(others), lambda at: _mutate_array(d, d.choice(old or others))]
        call.inputs[name] = _odd_list(d, old, d.choice(pick))
    else:
        call.inputs[name] = _mutate_array(d, old)


def make_call(seed):
    """The ops take turns. A sixth of the calls are valid."""
    d, op = Draw(seed), _NAMES[seed % len(_NAMES)]
    while True:
        chance, mutations = d.choice([(0, 0), (0, 1), (0, 3), (0.1, 0), (0.3, 0), (0.5, 1)])
        d.stretch(chance)
        attrs = RECIPES[op](d, op)
        inputs = {arg.name: attrs.pop(arg.name) for arg in OPS[op].input_arg}
        call = Call(op, inputs, attrs, seed, is_valid=not (chance or mutations))
        for _ in range(mutations):
            _mutate(d, call)
        if all(is_possible(array.shape) for array in call.arrays):
            return call
