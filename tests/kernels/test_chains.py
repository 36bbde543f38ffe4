"""Chains: the model ops of a loaded graph run as one node, and nothing else changes."""

import threading

import numpy as np
import pytest
import tensorflow as tf

from tf_octet.ops import library

raw = library.load()
v1 = tf.compat.v1
# Enough to get past the first calls, which run layer by layer on x86 without VNNI.
CALLS = 4


@pytest.fixture(autouse=True)
def on_the_cpu():
    with tf.device("CPU"):
        yield


def image(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def filter_of(*shape, seed=0):
    return np.random.default_rng(seed).integers(-128, 128, shape, dtype=np.int8)


def quantize(x, name=None):
    return raw.OctetQuantize(x=x, step=0.03, zero_point=128, name=name)


def conv(x, weights, op=raw.OctetConv2D, **changes):
    depth = np.prod(weights.shape[: 3 if op is raw.OctetConv2D else 2])
    epilogue = {"scale": 0.01 / depth**0.5, "bias": 1.0, "residual": [], "residual_scale": 0.5}
    points = {"input_zero_point": 128, "output_zero_point": 128, "residual_zero_point": 128}
    options = epilogue | points | {"activation_scale": 1.0, "padding": "SAME"} | changes
    return op(x=x, filter=weights, **options)


def block(x):
    """An inverted residual on 8 channels."""
    wide = conv(x, filter_of(1, 1, 8, 96))
    wide = conv(wide, filter_of(3, 3, 96, 1), raw.OctetDepthwiseConv2D)
    return conv(wide, filter_of(1, 1, 96, 8), residual=[x])


def executed(function, *args, config=None):
    """Runs the function in a session. Gives its results, and the ops of the graph that ran."""
    with tf.Graph().as_default(), tf.device("CPU"), v1.Session(config=config) as session:
        inputs = [v1.placeholder(np.asarray(arg).dtype) for arg in args]
        outputs = function(*inputs)
        session.run(v1.global_variables_initializer())
        metadata, options = v1.RunMetadata(), v1.RunOptions(output_partition_graphs=True)
        feeds = dict(zip(inputs, args, strict=True))
        runs = [session.run(outputs, feeds, options, metadata) for _ in range(CALLS)]
    np.testing.assert_equal(runs[1:], runs[:-1])
    return runs[0], [node.op for part in metadata.partition_graphs for node in part.node]


def check(function, *args, chains):
    """A session and a tf.function agree with eager ops, which never form chains."""
    expected = tf.nest.map_structure(np.asarray, function(*map(tf.constant, args)))
    results, ops = executed(function, *args)
    np.testing.assert_equal(results, expected)
    traced = tf.function(function, autograph=False)
    for _ in range(CALLS):
        np.testing.assert_equal(tf.nest.map_structure(np.asarray, traced(*args)), expected)
    assert ops.count("_OctetChain") == chains
    return ops


@pytest.mark.parametrize("shape", [(1, 96, 96, 8), (5, 40, 33, 8), (1, 1, 1, 8), (0, 9, 9, 8)])
def test_a_network_becomes_one_node(shape):
    def network(x):
        x = block(block(quantize(x)))
        x = tf.concat([x, raw.OctetMaxPool(x=x, ksize=[3, 3], padding="SAME")], -1)
        return raw.OctetDequantize(x=conv(x, filter_of(3, 3, 16, 4), strides=[2, 2]), step=0.1)

    ops = check(network, image(*shape), chains=1)
    assert set(ops) <= {"_Arg", "_OctetChain", "_Retval"}


def test_every_tensor_that_is_read_outside_comes_out():
    def network(x):
        first = quantize(x)
        second = block(first)
        return second, tf.reduce_max(first), block(second), second

    check(network, image(2, 20, 20, 8), chains=1)


def test_a_path_through_a_stock_op_splits_the_chain():
    def network(x):
        first = block(quantize(x))
        return conv(block(tf.reverse(first, [1])), filter_of(1, 1, 8, 8), residual=[first])

    check(network, image(1, 20, 20, 8), chains=2)


def test_a_parameter_may_come_from_a_model_op():
    def network(x, codes):
        bias = raw.OctetDequantize(x=codes, step=0.25)
        return conv(block(quantize(x)), filter_of(1, 1, 8, 8), bias=bias)

    ops = check(network, image(1, 9, 9, 8), np.arange(8, dtype=np.uint8), chains=1)
    assert "OctetDequantize" in ops


@pytest.mark.parametrize("taken", [True, False])
def test_a_branch_that_is_not_taken_does_not_silence_the_layers_before_it(taken):
    def network(x, flag):
        first = block(quantize(x))
        return first, tf.cond(flag, lambda: block(first), lambda: tf.reverse(first, [1]))

    check(network, image(1, 9, 9, 8), np.bool_(taken), chains=2)


def test_a_layer_with_one_dead_input_stays_apart():
    def network(x, flag):
        first = block(quantize(x))
        dead, live = tf.raw_ops.Switch(data=tf.reverse(quantize(-x), [1]), pred=flag)
        unused = conv(first, filter_of(1, 1, 8, 8), residual=[dead])
        return first, tf.raw_ops.Merge(inputs=[unused, live]).output

    x = image(1, 9, 9, 8)
    (first, _), _ = executed(network, x, np.True_)
    np.testing.assert_array_equal(first, block(quantize(x)))


def test_a_layer_does_not_wait_for_a_queue_that_it_fills():
    def network(x):
        queue, first = tf.queue.FIFOQueue(1, tf.uint8), block(quantize(x))
        return conv(first, weights, residual=[queue.dequeue()]), queue.enqueue(first)

    x, weights = image(1, 9, 9, 8), filter_of(1, 1, 8, 8)
    (result, _), _ = executed(network, x, config=v1.ConfigProto(operation_timeout_in_ms=20000))
    first = block(quantize(x))
    np.testing.assert_array_equal(result, conv(first, weights, residual=[first]))


def test_a_damaged_constant_is_an_error():
    with tf.Graph().as_default() as graph:
        block(quantize(v1.placeholder(tf.float32, name="x"), "entry"))
    damaged = graph.as_graph_def()
    next(node for node in damaged.node if node.name == "entry/step").attr["value"].tensor.dtype = 0
    last = f"{damaged.node[-1].name}:0"
    with pytest.raises(tf.errors.InvalidArgumentError, match="Cannot parse tensor"):
        executed(lambda x: v1.import_graph_def(damaged, {"x": x}, [last]), image(1, 9, 9, 8))


def test_a_loop_body_is_chained():
    def network(x, turns):
        body = lambda i, codes: (i + 1, block(codes))  # noqa: E731
        return tf.while_loop(lambda i, _: i < turns, body, (0, quantize(x)))[1]

    check(network, image(1, 9, 9, 8), np.int32(3), chains=1)


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_keep_their_results(seed):
    def network(x):
        rng = np.random.default_rng(seed)
        tensors = [quantize(x)]
        for step in range(14):
            a, b = (tensors[i] for i in rng.integers(max(step - 3, 0), step + 1, 2))
            kind, weights = rng.integers(5), filter_of(3, 3, 8, 8, seed=step)
            with tf.control_dependencies([b] if kind == 0 else []):
                tensors.append(tf.maximum(a, b) if kind == 1 else conv(a, weights, residual=[b]))
        return [tensors[i] for i in (-1, *rng.integers(14, size=3))]

    x = image(2, 12, 7, 8)
    results, ops = executed(network, x)
    np.testing.assert_equal(results, [y.numpy() for y in network(x)])
    assert "_OctetChain" in ops


def test_the_chain_reads_its_variables_itself():
    def network(x):
        return conv(quantize(x), tf.Variable(filter_of(3, 3, 8, 8)))

    x = image(1, 9, 9, 8)
    result, ops = executed(network, x)
    np.testing.assert_array_equal(result, network(x))
    assert "_OctetChain" in ops and "ReadVariableOp" not in ops


def test_new_values_of_variables_take_effect():
    weights, bias = tf.Variable(filter_of(3, 3, 8, 8)), tf.Variable(np.zeros(8, np.float32))
    x = image(1, 9, 9, 8)

    def network():
        return conv(quantize(x), weights, bias=bias)

    traced = tf.function(lambda x: conv(quantize(x), weights, bias=bias))
    changes = [
        lambda: weights.assign(filter_of(3, 3, 8, 8, seed=1)),
        lambda: bias.assign_add(np.full(8, 9, np.float32)),
        # From here on TensorFlow writes these variables in place.
        lambda: bias.scatter_add(tf.IndexedSlices([20.0], [3])),
        lambda: weights.scatter_update(tf.IndexedSlices(filter_of(1, 3, 8, 8, seed=2), [0])),
        lambda: weights.scatter_update(tf.IndexedSlices(filter_of(1, 3, 8, 8, seed=3), [1])),
    ]
    for change in changes:
        before = [traced(x) for _ in range(CALLS)][-1]
        change()
        np.testing.assert_array_equal(traced(x), network())
        assert not np.array_equal(traced(x), before)


def test_a_write_between_two_reads_keeps_its_place():
    old, new = filter_of(1, 1, 8, 8), filter_of(1, 1, 8, 8, seed=1)
    weights, x = tf.Variable(old), image(1, 9, 9, 8)

    @tf.function
    def network(x):
        first = conv(quantize(x), weights)
        weights.assign(new)
        return conv(first, weights)

    for _ in range(CALLS):
        weights.assign(old)
        np.testing.assert_array_equal(network(x), conv(conv(quantize(x), old), new))


def test_overlapping_calls_with_more_shapes_than_plans():
    traced = tf.function(lambda x: block(quantize(x))).get_concrete_function(
        tf.TensorSpec([1, None, 3, 8])
    )
    inputs = [tf.constant(image(1, rows, 3, 8, seed=rows)) for rows in range(1, 150)]
    expected, same = [block(quantize(x)).numpy() for x in inputs], []

    def call(seed):
        order = np.random.default_rng(seed).integers(len(inputs), size=300)
        same.extend(np.array_equal(traced(inputs[i]), expected[i]) for i in order)

    callers = [threading.Thread(target=call, args=[seed]) for seed in range(4)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert same == [True] * 1200


def test_errors_name_the_layer_and_leave_the_chain_working():
    @tf.function(input_signature=[tf.TensorSpec(None)])
    def network(x):
        # The stride skips the last row.
        return block(conv(quantize(x, "entry"), filter_of(1, 1, 8, 8), strides=[2, 2], name="stem"))

    good = image(1, 96, 96, 8)
    bad = good.copy()
    bad[0, -1, 0, 0] = np.nan
    expected = network(good)
    for _ in range(CALLS):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"x holds NaN.*\(in entry\)"):
            network(bad)
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"5 channels.*\(in stem\)"):
            network(image(1, 9, 9, 5))
        np.testing.assert_array_equal(network(good), expected)


def test_tensors_that_cannot_be_joined_are_refused():
    def network(x, y):
        return tf.concat([quantize(x), quantize(y)], 3)

    with pytest.raises(tf.errors.InvalidArgumentError, match="cannot be joined along axis 3"):
        executed(network, image(1, 4, 4, 2), image(1, 5, 4, 2))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_concatenation_along_any_axis(axis):
    def network(x):
        codes = quantize(x)
        return conv(tf.concat([codes, block(codes)], axis), filter_of(3, 3, 8, 8))

    check(network, image(2, 40, 40, 8), chains=1)


@pytest.mark.parametrize(
    ("shape", "new"),
    [
        ((2, 40, 40, 8), (2, 40, 20, 16)),
        ((2, 40, 40, 8), (-1, 80, 5, 16)),
        ((3, 1, 2, 8), (3, -1, 1, 16)),
        ((0, 4, 4, 8), (0, -1, 2, 16)),
        ((0, 4, 4, 8), (-1, 4, 2, 16)),
    ],
)
def test_reshaping(shape, new):
    def network(x):
        return conv(tf.reshape(block(quantize(x)), new), filter_of(3, 3, 16, 8))

    check(network, image(*shape), chains=1)


@pytest.mark.parametrize("new", [(5, -1), (-1, -1), (0, -1), (33,), (-2, -16)])
def test_an_impossible_shape_is_refused(new):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"cannot reshape \[1,4,4,2\] to"):
        executed(lambda x, new: tf.reshape(quantize(x), new), image(1, 4, 4, 2), np.int32(new))


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((2, 40, 40, 2, 4), (0, 1, 2, 4, 3)),
        ((2, 40, 40, 4, 2), (0, 1, 2, -1, -2)),
        ((2, 40, 40, 8), (0, 2, 1, 3)),
        ((2, 40, 20, 2, 2, 4), (0, 1, 3, 2, 4, 5)),
        ((2, 1600, 8), (0, 2, 1)),
        ((2, 40, 40, 8), (0, 1, 2, 3)),
    ],
)
def test_transposing_between_layers(shape, order):
    def network(x):
        moved = tf.raw_ops.Transpose(x=tf.reshape(block(quantize(x)), shape), perm=order)
        return block(tf.reshape(moved, (2, 40, 40, 8)))

    assert "Transpose" not in check(network, image(2, 40, 40, 8), chains=1)


def test_any_transposition_equals_numpys():
    specs = tf.TensorSpec(None), tf.TensorSpec([None], tf.int32)
    traced = tf.function(lambda x, order: tf.transpose(quantize(x), order), input_signature=specs)
    random = np.random.default_rng(0)
    for _ in range(200):
        shape = random.choice([0, 1, 1, 1, 2, 2, 2, 3, 3, 7, 9, 20, 33], random.integers(6))
        x, order = image(*shape), random.permutation(len(shape)).astype(np.int32)
        np.testing.assert_array_equal(traced(x, order), quantize(x).numpy().transpose(order))


@pytest.mark.parametrize("order", [(0, 1), (0, 1, 1), (0, 1, 3), (0, 1, -4), (0, 1, 2, 3)])
def test_an_impossible_order_is_refused(order):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"no order of the axes of \[1,4,2\]"):
        executed(lambda x, order: tf.transpose(quantize(x), order), image(1, 4, 2), np.int32(order))


def test_chains_can_be_switched_off(monkeypatch):
    def ops(config=None):
        return executed(lambda x: block(quantize(x)), image(1, 9, 9, 8), config=config)[1]

    plain = v1.ConfigProto()
    plain.graph_options.optimizer_options.opt_level = v1.OptimizerOptions.L0
    assert "OctetConv2D" in ops(plain) and "OctetConv2D" not in ops()
    monkeypatch.setenv("TF_OCTET_CHAINS", "0")
    assert "OctetConv2D" in ops()
    monkeypatch.setenv("TF_OCTET_CHAINS", "off")
    with pytest.raises(tf.errors.InvalidArgumentError, match="TF_OCTET_CHAINS must be 0, 1"):
        ops()


POOL_FOR_EACH_REQUEST = """
import sys, threading
import numpy as np, tensorflow as tf
sys.path.append(sys.argv[1])
from test_chains import block, image, quantize, v1

options = v1.RunOptions(experimental=v1.RunOptions.Experimental(use_run_handler_pool=True))
config = v1.ConfigProto(intra_op_parallelism_threads=4, inter_op_parallelism_threads=2)
with tf.Graph().as_default(), tf.device("CPU"), v1.Session(config=config) as session:
    x = v1.placeholder(tf.float32)
    y, feeds = block(quantize(x)), {x: image(1, 24, 24, 8)}
    expected, same = session.run(y, feeds), []

    def ask():
        same.extend(np.array_equal(session.run(y, feeds, options), expected) for _ in range(300))

    for count in (1, 4):
        callers = [threading.Thread(target=ask) for _ in range(count)]
        [caller.start() for caller in callers], [caller.join() for caller in callers]
print(sum(same))
"""


@pytest.mark.parametrize("chains", ["0", "1"])
def test_no_helper_outlives_a_pool_that_belongs_to_one_request(run_python, request, chains):
    assert (
        run_python(POOL_FOR_EACH_REQUEST, request.path.parent, TF_OCTET_CHAINS=chains) == "1500\n"
    )


def test_tensorflows_profiler_sees_chains_and_lone_ops(tmp_path):
    chained = tf.function(lambda x: block(quantize(x)), autograph=False)
    lone = tf.function(lambda x: quantize(x, "alone"), autograph=False)
    x = image(1, 9, 9, 8)
    chained(x), lone(x)
    with tf.profiler.experimental.Profile(str(tmp_path)):
        chained(x), lone(x)
    [trace] = tmp_path.rglob("*.xplane.pb")
    assert b"/chain" in trace.read_bytes() and b":_OctetChain" in trace.read_bytes()
    assert b"alone:OctetQuantize" in trace.read_bytes()
