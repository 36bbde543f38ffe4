"""Starts `tf-octet serve` on loopback, and talks to it as Serving's clients do."""

import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import grpc
import tensorflow as tf
from tensorflow_serving.apis import model_service_pb2_grpc, predict_pb2, prediction_service_pb2_grpc

ROOT = Path(__file__).parents[2]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(condition):
    end = time.monotonic() + 120
    while not (result := condition()):
        assert time.monotonic() < end
        time.sleep(0.02)
    return result


def request_for(name, signature="", **inputs):
    protos = {key: tf.make_tensor_proto(value) for key, value in inputs.items()}
    spec = {"name": name, "signature_name": signature}
    return predict_pb2.PredictRequest(model_spec=spec, inputs=protos)


class Server:
    def __init__(self, folder, *flags):
        self.port, self.rest_port, self._log = free_port(), free_port(), folder / "server.log"
        ports = [f"--port={self.port}", f"--rest_api_port={self.rest_port}"]
        start = "import sys, _tf_octet_main; sys.exit(_tf_octet_main.main())"
        environment = {**os.environ, "PYTHONPATH": str(ROOT / "python")}
        del environment["TF_CPP_MIN_LOG_LEVEL"]
        with self._log.open("w") as log:
            command = [sys.executable, "-c", start, "serve", *ports, *map(str, flags)]
            self.process = subprocess.Popen(command, env=environment, stderr=log)

    def __enter__(self):
        wait_for(lambda: "serving gRPC" in self.log or self.process.poll() is not None)
        assert self.process.poll() is None, self.log
        options = [("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(f"127.0.0.1:{self.port}", options)
        self.stub = prediction_service_pb2_grpc.PredictionServiceStub(self.channel)
        self.models = model_service_pb2_grpc.ModelServiceStub(self.channel)
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def connect(self):
        return contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.rest_port))

    def http(self, path, body=None, **headers):
        """The status and the text."""
        with self.connect() as connection:
            content = body if body is None or isinstance(body, bytes) else json.dumps(body)
            connection.request("GET" if body is None else "POST", path, content, headers)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def rest(self, path, body=None, **headers):
        status, text = self.http(f"/v1/models/{path}", body, **headers)
        return status, json.loads(text)

    def predict(self, name, signature="", **inputs):
        response = self.stub.Predict(request_for(name, signature, **inputs))
        return {key: tf.make_ndarray(proto) for key, proto in response.outputs.items()}
