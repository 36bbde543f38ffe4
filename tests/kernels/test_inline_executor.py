"""A plain call runs its graph on the calling thread, unless graph or load needs the pool."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from converting import X, mlp

import tf_octet as octet
from tf_octet._tf_private import FlatFunction

pytestmark = pytest.mark.skipif(
    bool(tf.config.list_physical_devices("GPU")), reason="a host with a GPU always uses the pool"
)


def flat(function, *specs):
    return FlatFunction(tf.function(function, autograph=False).get_concrete_function(*specs))


def thread_id(before=lambda: None):
    def read():
        before()
        return np.int64(threading.get_native_id())

    return tf.numpy_function(read, [], tf.int64)


def in_a_branch():
    return tf.cond(tf.random.uniform([]) < 2, thread_id, lambda: tf.constant(0, tf.int64))


def in_a_loop():
    start = [tf.constant(0, tf.int64)]
    [result] = tf.while_loop(lambda last: last == 0, lambda _: [tf.reshape(thread_id(), [])], start)
    return result


def beside_a_dataset():
    total = tf.data.Dataset.range(9).reduce(np.int64(0), tf.add)
    return thread_id() + total - 36


@pytest.mark.parametrize(
    ("function", "is_inline"),
    [(thread_id, True), (in_a_branch, True), (in_a_loop, False), (beside_a_dataset, False)],
)
def test_only_loops_and_calls_go_to_the_pool(function, is_inline):
    assert (int(flat(function)([])) == threading.get_native_id()) == is_inline


def test_callers_beyond_the_cores_go_to_the_pool():
    cores = len(os.sched_getaffinity(0))
    call = flat(lambda: thread_id(lambda: all_inside.wait(60)))
    all_inside = threading.Barrier(cores + 1)
    with ThreadPoolExecutor(cores + 1) as callers:
        for _ in range(2):
            inline = callers.map(lambda _: call([]) == threading.get_native_id(), range(cores + 1))
            assert sum(map(bool, inline)) == cores


def test_stock_ops_treat_subnormals_as_they_do_in_the_pool():
    x = np.float32([1e-30, 1e-10])
    call = flat(lambda x: x * 1e-10, tf.TensorSpec([2]))
    result = call.on_arrays([x], False)
    np.testing.assert_array_equal(result, call.function(tf.constant(x)))
    assert result[0] == 0
    assert (x * np.float32(1e-10))[0] > 0


def test_an_error_names_its_node_and_leaves_the_function_working():
    call = flat(lambda i: tf.gather([5, 6], i, name="lookup"), tf.TensorSpec([1], tf.int32))
    with pytest.raises(tf.errors.InvalidArgumentError, match="lookup"):
        call.on_arrays([np.int32([2])], False)
    assert call.on_arrays([np.int32([1])], False) == 6


def test_a_model_answers_while_the_pool_is_busy():
    q, cores = octet.quantize(mlp, X, fast=True), len(os.sched_getaffinity(0))
    expected, all_inside = q(X), threading.Barrier(cores + 1)
    occupy = flat(lambda: thread_id(lambda: [all_inside.wait(60), all_inside.wait(60)])).function
    with ThreadPoolExecutor(cores) as callers:
        calls = [callers.submit(occupy) for _ in range(cores)]
        all_inside.wait(60)
        np.testing.assert_array_equal(q(X), expected)
        all_inside.wait(60)
    assert all(call.result() != threading.get_native_id() for call in calls)


@pytest.mark.parametrize("by_variable", [False, True])
def test_a_limit_on_inter_op_threads_holds(monkeypatch, by_variable):
    if by_variable:
        monkeypatch.setenv("TF_NUM_INTEROP_THREADS", "1")
    else:
        monkeypatch.setattr(tf.config.threading, "get_inter_op_parallelism_threads", lambda: 1)
    assert flat(thread_id)([]) != threading.get_native_id()


def test_op_callbacks_see_the_call():
    call = flat(tf.math.log, tf.TensorSpec([1]))
    tf.debugging.enable_check_numerics()
    try:
        with pytest.raises(tf.errors.InvalidArgumentError, match="Detected Infinity or NaN"):
            call.on_arrays([np.float32([-1])], False)
    finally:
        tf.debugging.disable_check_numerics()
