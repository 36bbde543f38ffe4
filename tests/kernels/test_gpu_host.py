"""A host with a GPU gets the same model, and can run it. Only the device is stood in for."""

import functools
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from converting import X, chain, mlp, noise, traced
from core_programs import CXX, run

import tf_octet as octet

L = keras.layers

ON_A_USELESS_GPU = """
import os, sys, numpy as np, tensorflow as tf
folder = sys.argv[1]
os.dup2(os.open(f"{folder}/log", os.O_WRONLY | os.O_CREAT), 2)
tf.load_op_library(f"{folder}/gpu.so")
import tf_octet as octet
from tf_octet.backend import module
from converting import X, mlp, traced

module._MAX_CONSTANT_BYTES = 0
assert "GPU" in tf.Variable(X).device
fresh, loaded = octet.quantize(traced(mlp), X, fast=True), octet.load(f"{folder}/model")
assert {"CPU" in v.device for model in (fresh, loaded) for v in model.variables} == {True}
plain = tf.saved_model.load(f"{folder}/model")
results = [fresh(X), loaded(X), plain(X)]
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    meta = tf.compat.v1.saved_model.load(session, ["serve"], f"{folder}/model")
    signature = meta.signature_def["serving_default"]
    [x], [y] = signature.inputs.values(), signature.outputs.values()
    results.append(session.run(y.name, {x.name: X}))
np.save(f"{folder}/results.npy", results)
assert octet.Ops.create().int8.quantize([2.0], 0.5).output.numpy() == 4
"""


@pytest.mark.extended
def test_a_gpu_without_a_driver_leaves_the_ops_on_the_cpu(cuda_build, tmp_path, run_python):
    if tf.config.list_physical_devices("GPU") or not tf.test.is_built_with_cuda():
        pytest.skip("needs a TensorFlow built for CUDA, and no GPU")
    flags = [*tf.sysconfig.get_compile_flags(), *tf.sysconfig.get_link_flags(), "-DNDEBUG", "-w"]
    run(
        *CXX, "-shared", "-fPIC", "tests/kernels/stand_in_gpu.cc", "-o", tmp_path / "gpu.so", *flags
    )
    q = octet.quantize(traced(mlp), X, fast=True)
    q.save(tmp_path / "model")
    code = f"import sys; sys.path.append({str(Path(__file__).parents[1])!r})" + ON_A_USELESS_GPU
    try:
        run_python(code, tmp_path)
    finally:
        print(log := (tmp_path / "log").read_text())
    np.testing.assert_array_equal(np.load(tmp_path / "results.npy"), [q(X)] * 4)
    [warning] = [line for line in log.splitlines() if line.startswith("tf-octet")]
    assert "run on the CPU, because they cannot use GPU:0: the NVIDIA driver" in warning


@pytest.fixture
def gpu_is_listed(monkeypatch):
    """To Keras alone."""
    gpu = tf.config.LogicalDevice("/device:GPU:0", "GPU")
    assert not octet.ops.devices.gpu_is_refused() or tf.config.list_logical_devices("GPU")
    return lambda: [
        monkeypatch.setattr(tf.config, name, lambda *_: [gpu])
        for name in ("list_logical_devices", "list_physical_devices")
    ]


@pytest.mark.parametrize("cell", [L.LSTM, L.GRU])
def test_a_recurrent_layer_converts_as_it_does_without_a_gpu(cell, gpu_is_listed):
    model, x = chain((5, 16), cell(16)), noise(8, 5, 16)
    expected = octet.quantize(model, x, fast=True)(x)
    gpu_is_listed()
    np.testing.assert_array_equal(octet.quantize(model, x, fast=True)(x), expected)
    with pytest.raises(ValueError, match=r"CudnnRNNV3, which no CPU can run.*Keras model itself"):
        octet.quantize(traced(model, [None, 5, 16]).get_concrete_function(), x)


def test_keras_runs_a_converted_model_without_xla(gpu_is_listed, tmp_path):
    q = octet.quantize(traced(mlp), X, fast=True)
    q.save(tmp_path / "model")
    gpu_is_listed()
    by_default, told, untold = (
        keras.Sequential([keras.Input([16]), layer])
        for layer in (q.to_keras(), *(L.TFSMLayer(str(tmp_path / "model")) for _ in range(2)))
    )
    told.compile(jit_compile=False)
    by_default.compile()
    untold.compile()
    for model in by_default, told:
        np.testing.assert_array_equal(model.predict(X, verbose=0), q(X))
    for call in untold.predict, tf.function(q, jit_compile=True):
        with pytest.raises(tf.errors.OpError, match="Pass jit_compile=False"):
            call(X)


def test_automatic_clustering_leaves_the_ops_alone(tmp_path):
    def with_a_float_tail(x):
        return functools.reduce(tf.cumsum, [1] * 8, mlp(x))

    q = octet.quantize(traced(with_a_float_tail), X, fast=True)
    options = tf.compat.v1.OptimizerOptions(global_jit_level="ON_2", cpu_global_jit=True)
    config = tf.compat.v1.ConfigProto(graph_options={"optimizer_options": options})
    q.save(tmp_path / "model")
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(tmp_path / "model"))
        signature, record = meta.signature_def["serving_default"], tf.compat.v1.RunMetadata()
        [x], [y] = signature.inputs.values(), signature.outputs.values()
        wanted = tf.compat.v1.RunOptions(output_partition_graphs=True)
        session.run(y.name, {x.name: X}, wanted, record)
    ops = {node.op for graph in record.partition_graphs for node in graph.node}
    assert {"_OctetChain", "_XlaCompile"} <= ops
