"""`tf-octet serve` behaves as TensorFlow Serving does, for Serving's own clients."""

import base64
import gzip
import json
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pytest
import tensorflow as tf
from converting import X, mlp, noise, traced
from servers import Server, free_port, request_for, wait_for
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    get_model_status_pb2,
    prediction_log_pb2,
    regression_pb2,
)

import tf_octet as octet
from tf_octet import cli

Code = grpc.StatusCode
LIMIT = 1 << 20
v1 = tf.compat.v1


def function(body, **specs):
    named = {name: tf.TensorSpec(*spec, name=name) for name, spec in specs.items()}
    return tf.function(body, autograph=False).get_concrete_function(**named)


def wait(seconds):
    end = tf.timestamp() + seconds
    return tf.while_loop(lambda now: now < end, lambda _: [tf.timestamp()], [end - seconds])[0]


def save_float(path, factor=1.0):
    root = tf.Module()
    root.factor, root.calls = tf.Variable(factor), tf.Variable(0)
    signatures = {
        "serving_default": function(lambda x: {"y": x * root.factor}, x=([None],)),
        "size": function(lambda x: {"y": tf.fill(tf.shape(x), tf.size(x))}, x=([None],)),
        "count": function(lambda x: {"y": x * 0 + root.calls.assign_add(1)}, x=([None], tf.int32)),
        "wait": function(lambda seconds: {"y": wait(seconds)}, seconds=([], tf.float64)),
        "text": function(
            lambda s, n: {"same": s, "raw_bytes": s, "next": n + 1},
            s=([None], tf.string),
            n=([None, 2], tf.int8),
        ),
    }
    tf.saved_model.save(root, path, signatures)


def save_estimator(path):
    """As TensorFlow 1 wrote it, with a reference variable and a table."""
    with tf.Graph().as_default(), v1.Session() as session:
        records = v1.placeholder(tf.string, [None])
        types = {"x": tf.float32, "word": tf.string}
        parsed = tf.io.parse_example(
            records, {name: tf.io.FixedLenFeature([], kind) for name, kind in types.items()}
        )
        words = tf.lookup.KeyValueTensorInitializer(["a", "b"], [10.0, 20.0])
        y = parsed["x"] * v1.Variable(2.0, use_resource=False)
        y += v1.lookup.StaticHashTable(words, 0.0).lookup(parsed["word"])
        classes = tf.tile([["yes", "no"]], [tf.size(y), 1])
        signatures = {
            "serving_default": v1.saved_model.classification_signature_def(
                records, classes, tf.stack([y, -y], 1)
            ),
            "regress": v1.saved_model.regression_signature_def(records, y),
        }
        session.run(v1.global_variables_initializer())
        builder = v1.saved_model.Builder(str(path))
        builder.add_meta_graph_and_variables(
            session, ["serve"], signatures, main_op=v1.tables_initializer()
        )
        builder.save()


@pytest.fixture(scope="module")
def q():
    def body(x):
        y = tf.nn.relu(
            tf.nn.conv2d(tf.reshape(x, (-1, 2, 2, 4)), noise(2, 2, 4, 16) / 4, 1, "SAME")
        )
        return mlp(tf.reduce_mean(y, (1, 2)))

    return octet.quantize(traced(body, tf.TensorSpec([None, 16], name="x")), X, fast=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, q):
    folder = tmp_path_factory.mktemp("models")
    q.save(folder / "int8/1")
    q.save(folder / "portable/1", portable=True)
    save_float(folder / "my float/1")
    save_float(folder / "my float/2", 2.0)
    save_estimator(folder / "old/00007")
    more = {"my float": "model_version_policy {all {}} version_labels {key: 'stable' value: 1}"}
    configs = [
        f"config {{name: '{p.name}' base_path: '{p}' {more.get(p.name, '')}}}"
        for p in folder.iterdir()
    ]
    (folder / "models").write_text(f"model_config_list {{{' '.join(configs)}}}", "utf-8-sig")
    sizes = "max_batch_size {value: 4} batch_timeout_micros {value: 50000}"
    (folder / "batching").write_text(sizes + " allowed_batch_sizes: 4")
    return folder


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "batching"])
def server(request, folder):
    flags = [f"--model_config_file={folder}/models", f"--max_request_bytes={LIMIT}"]
    flags += [
        "--enable_batching=true",
        f"--batching_parameters_file={folder}/batching",
    ] * request.param
    with Server(folder, *flags) as server:
        server.batches = request.param
        yield server
        assert "Traceback" not in server.log


def refusal(call, *arguments, **more):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **more)
    return caught.value.code(), caught.value.details()


def test_every_form_of_request_gets_the_bits_of_a_plain_call(server, q):
    for x in X[:1], X[:3], X:
        expected = q(x).numpy()
        [answer] = server.stub.Predict(request_for("int8", x=x)).outputs.values()
        assert list(answer.float_val) == expected.ravel().tolist()
        assert tf.make_ndarray(answer).shape == expected.shape
        for key, result, values in (
            ("instances", "predictions", x.tolist()),
            ("instances", "predictions", [{"x": row} for row in x.tolist()]),
            ("inputs", "outputs", x.tolist()),
            ("inputs", "outputs", {"x": x.tolist()}),
        ):
            status, body = server.rest("int8:predict", {key: values})
            assert status == 200
            np.testing.assert_array_equal(np.float32(body[result]), expected, strict=True)
    np.testing.assert_allclose(server.predict("portable", x=X[:2])["output_0"], q(X[:2]), atol=0.1)
    assert "for this machine alone" in server.log


def test_requests_share_a_batch_only_if_asked_to(server):
    assert server.predict("my float", "size", x=[1.0])["y"] == (4 if server.batches else 1)
    for name in "int8", "portable", "old":
        assert (f"{name} version" in server.log) and server.batches == any(
            line.startswith(f"tf-octet: {name} ") and "'serving_default'" in line
            for line in server.log.splitlines()
        )


def test_a_bad_request_fails_alone(server, q):
    inputs = [X[:1], X[1:2] * np.nan, X[2:3], X[3:4, :5]] * 2
    futures = [server.stub.Predict.future(request_for("int8", x=x)) for x in inputs]
    assert [f.code() for f in futures] == [Code.OK, Code.INVALID_ARGUMENT] * 4
    assert "NaN" in futures[1].details()
    assert ".py" not in futures[1].details()
    for x, future in list(zip(inputs, futures, strict=True))[::2]:
        np.testing.assert_array_equal(tf.make_ndarray(future.result().outputs["output_0"]), q(x))


def test_state_changes_once_for_each_request(server):
    assert [server.predict("my float", "count", x=[0])["y"][0] for _ in range(2)] == [1, 2]


def test_versions_and_labels(server):
    for path, y in ("", 2.0), ("/versions/1", 1.0), ("/labels/stable", 1.0):
        assert server.rest(f"my%20float{path}:predict", {"inputs": [1]}) == (200, {"outputs": [y]})
    request = request_for("my float", x=[1.0])
    request.model_spec.version_label = "stable"
    spec = server.stub.Predict(request).model_spec
    assert (spec.name, spec.version.value, spec.signature_name) == (
        "my float",
        1,
        "serving_default",
    )
    ok = {"state": "AVAILABLE", "status": {"error_code": "OK", "error_message": ""}}
    assert server.rest("old") == (200, {"model_version_status": [{"version": "7", **ok}]})
    request = get_model_status_pb2.GetModelStatusRequest(model_spec={"name": "my float"})
    assert [s.version for s in server.models.GetModelStatus(request).model_version_status] == [2, 1]


def test_metadata(server):
    request = get_model_metadata_pb2.GetModelMetadataRequest(model_spec={"name": "int8"})
    assert refusal(server.stub.GetModelMetadata, request)[0] == Code.INVALID_ARGUMENT
    request.metadata_field.append("signature_def")
    signatures = get_model_metadata_pb2.SignatureDefMap()
    assert server.stub.GetModelMetadata(request).metadata["signature_def"].Unpack(signatures)
    assert list(signatures.signature_def["serving_default"].inputs) == ["x"]
    body = server.rest("int8/versions/1/metadata")[1]
    assert body["model_spec"] == {"name": "int8", "signature_name": "", "version": "1"}
    x = body["metadata"]["signature_def"]["signature_def"]["serving_default"]["inputs"]["x"]
    assert (x["dtype"], x["tensor_shape"]["dim"][1]["size"]) == ("DT_FLOAT", "16")


def test_strings_and_special_numbers(server):
    raw = {"b64": base64.b64encode(b"\xff\0").decode()}
    rows = [{"s": "é", "n": [1, 2]}, {"s": raw, "n": [3, 4]}]
    body = server.rest("my%20float:predict", {"signature_name": "text", "instances": rows})[1]
    assert body["predictions"] == [
        {"same": "é", "raw_bytes": {"b64": "w6k="}, "next": [2, 3]},
        {"same": raw, "raw_bytes": raw, "next": [4, 5]},
    ]
    request = request_for("my float", "text", s=[b"a\0"], n=np.int8([[1, 2]]))
    request.output_filter.append("same")
    outputs = server.stub.Predict(request).outputs
    assert {name: list(y.string_val) for name, y in outputs.items()} == {"same": [b"a\0"]}
    body = gzip.compress(b'{"inputs": [0.05, NaN, -Infinity]}')
    answer = server.http("/v1/models/my%20float:predict", body, **{"Content-Encoding": "gzip"})
    assert answer == (200, '{"outputs":[0.1,NaN,-Infinity]}')


def test_classify_and_regress(server):
    body = {"context": {"word": "a"}, "examples": [{"x": 1.0}, {"x": [2.0], "word": "b"}]}
    results = [[["yes", y], ["no", -y]] for y in (12.0, 24.0)]
    assert server.rest("old:classify", body) == (200, {"results": results})
    answer = server.rest("old:regress", {**body, "signature_name": "regress"})
    assert answer == (200, {"results": [12.0, 24.0]})
    feature = {"x": {"float_list": {"value": [3]}}, "word": {"bytes_list": {"value": [b"c"]}}}
    examples = {"example_list": {"examples": [{"features": {"feature": feature}}]}}
    request = classification_pb2.ClassificationRequest(model_spec={"name": "old"}, input=examples)
    [row] = server.stub.Classify(request).result.classifications
    assert [(each.label, each.score) for each in row.classes] == [("yes", 6), ("no", -6)]
    spec = {"name": "old", "signature_name": "regress"}
    request = regression_pb2.RegressionRequest(model_spec=spec, input=examples)
    assert server.stub.Regress(request).result.regressions[0].value == 6


def text(n):
    return {"signature_name": "text", "instances": [{"s": "a", "n": n}]}


BAD_REST = [
    ("none:predict", {"inputs": [1]}, 404, "Servable not found for request: Latest(none)"),
    ("int8/versions/9:predict", {"inputs": [1]}, 404, "Specific(int8, 9)"),
    ("int8/labels/x:predict", {"inputs": [1]}, 400, "Unrecognized servable version label: x"),
    ("none", None, 404, "Could not find any versions of model none"),
    ("int8:guess", {}, 400, "Malformed request: POST /v1/models/int8:guess"),
    ("int8:predict", None, 400, "Malformed request: GET"),
    ("int8:predict", b"", 400, "JSON Parse error"),
    ("int8:predict", b'{"inputs": "\xff"}', 400, "JSON Parse error"),
    ("int8:predict", b"[" * 500_000, 400, "JSON Parse error"),
    ("int8:predict", b'{"inputs":' + b"[" * 200 + b"]" * 200 + b"}", 400, "nest"),
    ("int8:predict", [], 400, "not an object"),
    ("int8:predict", {}, 400, "'inputs' or an 'instances' key"),
    ("int8:predict", {"instances": []}, 400, "not empty"),
    ("int8:predict", {"instances": [[1], [1, 2]]}, 400, "differ in length"),
    ("int8:predict", {"instances": [["1"]]}, 400, "holds a string"),
    ("int8:predict", {"instances": [[1]]}, 400, "shape"),
    ("int8:predict", {"instances": [{"z": 1}]}, 400, "Missing: ['x']. Unknown: ['z']"),
    ("int8:predict", {"inputs": 1, "signature_name": "z"}, 400, '"z" not found'),
    ("int8:classify", {"examples": [{}]}, 400, "one string input"),
    ("my%20float:predict", text([1.5, 1]), 400, "holds a decimal"),
    ("my%20float:predict", text([300, 1]), 400, "300"),
    ("old:classify", {"examples": [{"x": [1, "a"]}]}, 400, "Feature x"),
    ("old:classify", {"examples": [{"x": 1.0}]}, 400, "word"),
    ("int8:predict", b" " * (LIMIT + 1), 413, str(LIMIT)),
]


def test_bad_rest_requests(server):
    for path, body, status, words in BAD_REST:
        answer = server.rest(path, body)
        assert (answer[0], words in answer[1]["error"]) == (status, True), answer
    zipped = {"Content-Encoding": "gzip"}
    assert server.rest("int8:predict", gzip.compress(b" " * 20 * LIMIT), **zipped)[0] == 413


def test_bad_grpc_requests(server):
    huge, short = request_for("int8", x=[[0.0]]), request_for("int8", x=X)
    huge.inputs["x"].tensor_shape.dim[0].size = 2**40
    short.inputs["x"].tensor_content = b"abcd"
    for request, code, words in (
        (request_for("none", x=X), Code.NOT_FOUND, "Latest(none)"),
        (request_for("int8", "z", x=X), Code.FAILED_PRECONDITION, '"z" not found'),
        (request_for("int8", z=X), Code.INVALID_ARGUMENT, "Missing: ['x']"),
        (request_for("int8", x=X.astype(float)), Code.INVALID_ARGUMENT, "DT_DOUBLE"),
        (huge, Code.INVALID_ARGUMENT, f"the limit is {LIMIT}"),
        (short, Code.INVALID_ARGUMENT, "tensor of its shape"),
        (request_for("int8", x=np.ones(LIMIT, "f")), Code.RESOURCE_EXHAUSTED, "larger than max"),
    ):
        answer = refusal(server.stub.Predict, request)
        assert (answer[0], words in answer[1]) == (code, True), answer
    raw = server.channel.unary_unary("/tensorflow.serving.PredictionService/Predict")
    assert refusal(raw, b"\xff\xff")[0] == Code.INVALID_ARGUMENT


def test_metrics(server):
    def count(labels):
        page = server.http("/monitoring/prometheus/metrics")[1]
        lines = [line for line in page.splitlines() if labels in line]
        return sum(float(line.split()[-1]) for line in lines)

    ok = 'request_count{model_name="int8",status="OK"}'
    timed = 'request_latency_count{API="Predict",entrypoint="GRPC",model_name="int8"}'
    before = count(ok), count(timed)
    server.predict("int8", x=X[:1])
    server.rest("made_up:predict", {"inputs": 1})
    assert (count(ok), count(timed), count("made_up")) == (before[0] + 1, before[1] + 1, 0)


def test_limits_swaps_and_the_end(folder, tmp_path):
    base = tmp_path / "model[1]"
    shutil.copytree(folder / "my float/1", base / "1")
    flags = ["--model_name=m", f"--model_base_path={base}", "--file_system_poll_wait_seconds=0.05"]
    flags += ["--grpc_max_threads=1", "--max_queued_requests=3", "--rest_api_timeout_in_ms=3000"]
    with Server(tmp_path, *flags) as server:
        check_swaps(server, folder, base)
        check_limits(server)
        late = server.stub.Predict.future(request_for("m", "wait", seconds=np.float64(1)))
        time.sleep(0.3)
        server.process.send_signal(signal.SIGTERM)
        assert late.code() == Code.OK
        assert server.process.wait(60) == 0
        assert all(line.startswith("tf-octet: ") for line in server.log.splitlines()), server.log


def check_swaps(server, folder, base):
    def client():
        versions = []
        while not done.is_set():
            response = server.stub.Predict(request_for("m", x=[1.0]))
            versions.append((response.model_spec.version.value, response.outputs["y"].float_val[0]))
        return versions

    def state(version):
        found = server.rest(f"m/versions/{version}")[1].get("model_version_status", [{}])[0]
        return found.get("state"), found.get("status", {}).get("error_message")

    def publish(version, change):
        shutil.copytree(folder / "my float/2", base / "new")
        change(base / "new")
        (base / "new").rename(base / str(version))

    def add_warm_up(path, x):
        (path / "assets.extra").mkdir()
        log = prediction_log_pb2.PredictionLog(predict_log={"request": request_for("m", x=x)})
        with tf.io.TFRecordWriter(str(path / "assets.extra/tf_serving_warmup_requests")) as file:
            file.write(log.SerializeToString())

    done, index = threading.Event(), "variables/variables.index"
    with ThreadPoolExecutor(2) as pool:
        clients = [pool.submit(client) for _ in range(2)]
        try:
            publish(2, lambda path: (path / index).write_bytes(b"half"))
            publish(3, lambda path: add_warm_up(path, [1]))
            wait_for(lambda: state(2)[0] == state(3)[0] == "END")
            assert "must be float32" in state(3)[1]
            assert state(1) == ("AVAILABLE", "")
            shutil.copy(folder / "my float/2" / index, base / "2" / index)
            wait_for(lambda: state(1)[0] == "END")
            publish(4, lambda path: add_warm_up(path, [1.0]))
            wait_for(lambda: state(2)[0] == "END")
        finally:
            done.set()
    assert {(1, 1), (2, 2)} <= {v for c in clients for v in c.result()} <= {(1, 1), (2, 2), (4, 2)}
    shutil.rmtree(base / "4")
    wait_for(lambda: state(4)[0] == "END")
    assert state(2) == ("AVAILABLE", "")


def check_limits(server):
    slow = server.stub.Predict.future(request_for("m", "wait", seconds=np.float64(2)))
    time.sleep(0.3)
    count = request_for("m", "count", x=[0])
    assert refusal(server.stub.Predict, count, timeout=0.1)[0] == Code.DEADLINE_EXCEEDED
    time.sleep(0.1)
    others = [server.stub.Predict.future(request_for("m", x=[1.0])) for _ in range(5)]
    assert sorted(f.code().name for f in others) == ["OK"] * 3 + ["UNAVAILABLE"] * 2
    assert slow.code() == Code.OK
    assert server.stub.Predict(count).outputs["y"].int_val == [1]  # The late one never ran.
    with server.connect() as connection:
        connection.request("POST", "/v1/models/m:predict", b"{", {"Content-Length": "100"})
        response = connection.getresponse()
        assert (response.status, list(json.load(response))) == (504, ["error"])


@pytest.mark.parametrize(
    ("flags", "content", "words"),
    [
        (["--ssl_config_file=x"], "", "--ssl_config_file"),
        (["--model_config=x"], "", "--model_config=x"),
        ([], "", "--model_base_path"),
        (["--model_base_path=missing"], "", "missing is not a local folder"),
        (["--model_config_file=file"], "nonsense", "is no ModelServerConfig"),
        (["--model_base_path=."], "", "No version of default can be loaded"),
        (["--model_base_path=.", "--batching_parameters_file=file"], "", "needs --enable_batching"),
        (None, "pad_variable_length_inputs: true", "pad_variable_length_inputs"),
        (None, "allowed_batch_sizes: 3", "end with max_batch_size"),
    ],
)
def test_a_wrong_start_names_its_cause(flags, content, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").write_text(content)
    (tmp_path / "1").mkdir()
    if flags is None:
        flags = ["--model_base_path=.", "--enable_batching", "--batching_parameters_file=file"]
    with pytest.raises(SystemExit, match=r"[12]"):
        raise SystemExit(cli.main(["serve", f"--port={free_port()}", *flags]))
    assert words in capsys.readouterr().err
