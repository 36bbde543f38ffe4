"""TensorFlow 1 SavedModels and frozen graphs."""

import contextlib

import numpy as np
import pytest
import tensorflow as tf
from converting import FIRST, SECOND, X, mlp, noise, sqnr
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

import tf_octet as octet
from tf_octet.frontend.interface import CALL
from tf_octet.frontend.sources import open_source

v1 = tf.compat.v1
IMAGES, KERNEL = noise(16, 6, 6, 3), noise(3, 3, 3, 8)


@contextlib.contextmanager
def old_graph():
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            yield graph
    finally:
        v1.enable_control_flow_v2()


def frozen(build, shape=(None, 16)):
    with old_graph() as graph:
        tf.identity(build(v1.placeholder(tf.float32, shape, "x")), "y")
    return graph.as_graph_def()


def in_session(definition, feeds, fetches="y:0"):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(definition, name="")
        return session.run(fetches, feeds)


def two_results(x):
    a, b = v1.cond(x[0, 0] > 0, lambda: (x + 1, x * 2), lambda: (x - 1, x))
    return a * b


def one_predicate_twice(x):
    positive = x[0, 0] > 0
    for _ in range(2):
        x = v1.cond(
            positive, lambda x=x: v1.cond(x[0, 1] > 0, lambda: x * 3, lambda: -x), lambda x=x: x + 1
        )
    return x


def nested_loops(x):
    def outer(i, y):
        _, y = v1.while_loop(lambda j, _: j < i, lambda j, z: (j + 1, z * 0.5 + x), (0, y))
        return i + 1, v1.cond(i > 1, lambda: y + 1, lambda: y)

    return v1.while_loop(lambda i, _: i < 4, outer, (0, x))[1]


def growing_array(x):
    array = tf.TensorArray(tf.float32, 0, dynamic_size=True, infer_shape=False)
    _, array = v1.while_loop(
        lambda i, _: i < 3, lambda i, a: (i + 1, a.write(i, x[: i + 1])), (0, array)
    )
    return array.concat() * tf.cast(array.size(), tf.float32)


@pytest.mark.parametrize(
    "flow",
    [
        two_results,
        one_predicate_twice,
        nested_loops,
        growing_array,
        lambda x: v1.cond(x[0, 0] > 0, lambda: tf.map_fn(tf.tanh, x), lambda: tf.scan(tf.add, x)),
    ],
)
def test_old_control_flow_keeps_its_function(flow):
    definition = frozen(flow)
    assert "Switch" in {node.op for node in definition.node}
    source, _ = open_source(definition, None, outputs="y")
    for signs in ([1, 1], [1, -1], [-1, 1]):
        x = X.copy()
        x[0, :2] = signs
        [actual] = source.endpoints[CALL].function(tf.constant(x))
        np.testing.assert_allclose(actual, in_session(definition, {"x:0": x}), 1e-5, 1e-6)


def test_control_flow_of_another_make_is_refused():
    definition = frozen(lambda x: tf.raw_ops.Merge(inputs=[x + 1, x + 2])[0])
    with pytest.raises(ValueError, match=r"neither tf\.cond nor tf\.while_loop"):
        octet.quantize(definition, X)


@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_a_file_with_no_shapes_and_a_training_switch(suffix, tmp_path):
    def build(x):
        training = v1.placeholder_with_default(False, [], "is_training")
        with tf.device("/GPU:3"):
            y = tf.nn.conv2d(x / 2, KERNEL, 1, "SAME")
        return v1.cond(training, lambda: tf.nn.dropout(y, 0.5), lambda: tf.nn.relu(y))

    file = tf.io.write_graph(
        frozen(build, None), str(tmp_path), f"model{suffix}", suffix == ".pbtxt"
    )
    q = octet.quantize(file, iter([{"x:0": IMAGES}]))
    expected = tf.nn.relu(tf.nn.conv2d(IMAGES[:, :5] / 2, KERNEL, 1, "SAME"))
    assert q.report.int8_fraction == 1
    assert sqnr(expected, q(IMAGES[:, :5])) > 30
    assert list(q.signatures["serving_default"](x=tf.constant(IMAGES))) == ["y"]


@pytest.fixture(scope="module")
def two_ends():
    with old_graph() as graph:
        hidden = tf.nn.relu(v1.placeholder(tf.float32, (None, 16), "in/x") @ FIRST, "hidden")
        scaled = hidden * v1.placeholder(tf.float32, None, "keep")
        tf.argmax(tf.matmul(scaled, SECOND, name="logits"), 1, name="class")
        tf.nn.top_k(scaled, 2, name="top")
    return graph.as_graph_def()


def test_inputs_and_outputs_are_found_or_named(two_ends):
    data = {"in/x": X, "keep": np.float32(1)}
    assert sorted(octet.quantize(two_ends, data)(data)) == ["class", "top", "top_1"]
    assert sqnr(mlp(X), octet.quantize(two_ends, data, outputs="logits")(X, 1.0)) > 30
    hidden = np.maximum(X @ FIRST, 0)
    q = octet.quantize(
        two_ends,
        [hidden, np.float32(1)],
        inputs=["hidden:0", "keep"],
        outputs=["logits:0", "class"],
    )
    logits, classes = q(hidden, 1.0)
    assert sqnr(mlp(X), logits) > 30
    assert classes.dtype == tf.int64


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"outputs": "nope"}, "no such tensor.*'class'"),
        ({"inputs": ["nope"]}, "no such tensor.*'in/x'"),
        ({"inputs": ["in/x"]}, "also need 'keep'"),
        ({"outputs": []}, "names no tensor"),
    ],
)
def test_wrong_names_are_refused(two_ends, names, cause):
    with pytest.raises(ValueError, match=cause):
        octet.quantize(two_ends, X, **names)


def test_what_is_no_frozen_graph_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"not frozen.*'kernel'"):
        octet.quantize(frozen(lambda x: x @ v1.get_variable("kernel", [16, 4])), X, outputs="y")
    for content in (b"", b"not a graph"):
        (tmp_path / "model.pb").write_bytes(content)
        with pytest.raises(ValueError, match="not a frozen graph"):
            octet.quantize(tmp_path / "model.pb", X)
    with pytest.raises(ValueError, match="are for frozen graphs"):
        octet.quantize(tf.function(mlp), X, outputs="y")


def test_a_pruned_function():
    definition = frozen(mlp)
    function = v1.wrap_function(lambda: tf.import_graph_def(definition, name=""), []).prune(
        "x:0", "y:0"
    )
    assert sqnr(mlp(X), octet.quantize(function, X)(X)) > 30


def test_an_image_without_a_batch_axis_is_one_sample():
    definition = frozen(lambda x: tf.nn.conv2d(x[None] * 2, KERNEL, 1, "VALID"), (None, None, 3))
    q = octet.quantize(definition, IMAGES)
    assert q.report.sqnr > 30
    assert sqnr(in_session(definition, {"x:0": IMAGES[0]}), q(IMAGES[0])) > 30


def save(folder, session, signatures):
    builder = v1.saved_model.Builder(str(folder))
    session.run(v1.global_variables_initializer())
    builder.add_meta_graph_and_variables(
        session, ["serve"], signatures, main_op=v1.tables_initializer()
    )
    builder.add_meta_graph(["train"])
    builder.save()


def record(*words):
    example = tf.train.Example()
    example.features.feature["words"].bytes_list.value.extend(words)
    return example.SerializeToString()


@pytest.mark.parametrize(("resource", "shards"), [(False, 1), (True, 2)])
def test_an_estimator_keeps_its_table_method_and_warm_up(resource, shards, tmp_path):
    with old_graph(), v1.Session() as session:
        records = v1.placeholder(tf.string, [None])
        words = tf.io.parse_example(records, {"words": tf.io.VarLenFeature(tf.string)})["words"]
        keys = [b"%d" % i for i in range(600)]
        ids = v1.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(keys, np.arange(600)), 0
        ).lookup(words)
        parts = np.split(noise(600, 16), shards)
        table = [
            v1.get_variable(f"t{i}", initializer=p, use_resource=resource)
            for i, p in enumerate(parts)
        ]
        kernel = v1.get_variable("kernel", initializer=FIRST, use_resource=resource)
        scores = tf.nn.safe_embedding_lookup_sparse(table, ids) @ kernel
        signature = v1.saved_model.classification_signature_def(records, None, scores)
        save(tmp_path / "float", session, {"serving_default": signature})
        data = [record(*keys[i : i + i % 4]) for i in range(0, 500, 7)]
        session.run(v1.tables_initializer())
        expected = session.run(scores, {records: data})
    (tmp_path / "float/assets.extra").mkdir()
    (tmp_path / "float/assets.extra/tf_serving_warmup_requests").write_bytes(b"warm")

    assert data[0].endswith(b"\0")
    q = octet.quantize(tmp_path / "float", data)
    assert [row.kind for row in q.report.layers if row.int8] == ["Embedding"] * shards + ["MatMul"]
    q.save(tmp_path / "first")
    octet.load(tmp_path / "first").save(tmp_path / "again")
    assert sqnr(expected, octet.load(tmp_path / "again")(data)["scores"]) > 30
    saved = SavedModel.FromString((tmp_path / "again/saved_model.pb").read_bytes())
    assert (
        saved.meta_graphs[0].signature_def["serving_default"].method_name == signature.method_name
    )
    assert (tmp_path / "again/assets.extra/tf_serving_warmup_requests").read_bytes() == b"warm"


def test_a_reference_variable_that_is_written_stays_state(tmp_path):
    with old_graph(), v1.Session() as session:
        x = v1.placeholder(tf.float32, (None, 16))
        calls = v1.get_variable("calls", initializer=5.0, use_resource=False)
        outputs = {"y": mlp(x), "calls": v1.assign_add(calls, 1.0) + 0}
        save(
            tmp_path,
            session,
            {"serving_default": v1.saved_model.predict_signature_def({"x": x}, outputs)},
        )
    q = octet.quantize(tmp_path, X)
    assert [float(q(X)["calls"]) for _ in range(2)] == [6, 7]
