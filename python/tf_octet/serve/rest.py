"""The REST side."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

import numpy as np
import prometheus_client
import rapidjson
import tensorflow as tf
from aiohttp import web
from google.protobuf.json_format import MessageToDict
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.model_pb2 import ModelSpec
from tensorflow_serving.apis.regression_pb2 import RegressionRequest

from tf_octet.serve import api, json_forms
from tf_octet.serve.errors import error, invalid, status_of
from tf_octet.serve.gate import METRICS, Gate, deadline
from tf_octet.serve.servable import DEFAULT_SIGNATURE, Servable
from tf_octet.serve.versions import Models

_ROUTE = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(|/metadata|:\w+)", re.I
)
_TOO_LARGE = 413
_HTTP_STATUS = {
    tf.errors.INVALID_ARGUMENT: 400,
    tf.errors.FAILED_PRECONDITION: 400,
    tf.errors.OUT_OF_RANGE: 400,
    tf.errors.NOT_FOUND: 404,
    tf.errors.ABORTED: 409,
    tf.errors.RESOURCE_EXHAUSTED: 429,
    tf.errors.UNIMPLEMENTED: 501,
    tf.errors.UNAVAILABLE: 503,
    tf.errors.DEADLINE_EXCEEDED: 504,
}


class Rest:
    """`metrics` is the path of Prometheus's page, if there is one."""

    def __init__(
        self, models: Models, gate: Gate, most_bytes: int, seconds: float, metrics: str | None
    ) -> None:
        self._models, self._gate, self._metrics = models, gate, metrics
        self._most_bytes, self._seconds = most_bytes, seconds

    def application(self) -> web.Application:
        application = web.Application(client_max_size=self._most_bytes)
        application.router.add_route("*", "/{path:.*}", self._handle)
        return application

    async def _handle(self, request: web.Request) -> web.Response:
        if request.method == "GET" and request.path == self._metrics:
            page = prometheus_client.generate_latest(METRICS)
            return web.Response(body=page, content_type="text/plain")
        try:
            text, status = await self._answer(request), 200
        except Exception as failure:
            code, message = status_of(failure)
            text, status = rapidjson.dumps({"error": message}), _HTTP_STATUS.get(code, 500)
            if isinstance(failure.__cause__, web.HTTPRequestEntityTooLarge):
                status = _TOO_LARGE
        return web.Response(text=text, status=status, content_type="application/json")

    async def _answer(self, request: web.Request) -> str:
        route = _ROUTE.fullmatch(request.rel_url.raw_path)
        action = route[4].lower() if route else ""
        if not route or action not in _ACTIONS.get(request.method, ()):
            raise invalid(f"Malformed request: {request.method} {request.rel_url.raw_path}")
        spec = ModelSpec(
            name=unquote(route[1]),
            version={"value": int(route[2])} if route[2] else None,
            version_label=unquote(route[3]) if route[3] else None,
        )
        if request.method == "GET":  # Not in the queue, so that a health check passes under load.
            return rapidjson.dumps(self._metadata(spec) if action else self._status(spec))
        with self._gate.admit(action[1:]) as ticket:
            ticket.model = spec.name
            async with deadline(self._seconds):
                body = await self._read(request)
                return str(await self._gate.run(self._call, action, spec, body))

    async def _read(self, request: web.Request) -> bytes:
        try:
            if (request.content_length or 0) > self._most_bytes:
                raise web.HTTPRequestEntityTooLarge(self._most_bytes, request.content_length or 0)
            return await request.read()
        except web.HTTPRequestEntityTooLarge as cause:
            message = f"The request is larger than the limit of {self._most_bytes} bytes."
            raise error(tf.errors.ResourceExhaustedError, message) from cause
        except web.RequestPayloadError as cause:
            raise invalid("The request's body does not match its encoding.") from cause

    def _call(self, action: str, spec: Any, body: bytes) -> str:
        document = json_forms.parse(body)
        key = document.get("signature_name") or DEFAULT_SIGNATURE
        return rapidjson.dumps(_CALLS[action](self._models.find(spec), key, document))

    def _status(self, spec: Any) -> Any:
        return _as_dict(self._models.status(GetModelStatusRequest(model_spec=spec)))

    def _metadata(self, spec: Any) -> Any:
        model = self._models.find(spec)
        signatures = {key: _as_dict(each) for key, each in model.signatures.items()}
        return {
            "model_spec": _as_dict(ModelSpec(name=model.name, version={"value": model.version})),
            "metadata": {api.METADATA_FIELD: {api.METADATA_FIELD: signatures}},
        }


def _as_dict(message: Any) -> Any:
    return MessageToDict(
        message, always_print_fields_with_no_presence=True, preserving_proto_field_name=True
    )


def _predict(model: Servable, key: str, document: Mapping[str, Any]) -> Any:
    signature = model.signature(key)
    outputs = model.run(key, json_forms.read_inputs(document, signature), signature.outputs)
    return json_forms.write_outputs(outputs, by_row="instances" in document)


def _classify(model: Servable, key: str, document: Mapping[str, Any]) -> Any:
    request = ClassificationRequest(model_spec={"signature_name": key})
    json_forms.read_examples(document, request.input)
    rows = [row.classes for row in api.classify(model, request).result.classifications]
    scores = _decimals([[each.score for each in row] for row in rows])
    return {
        "results": [
            [[each.label, score] for each, score in zip(*pair, strict=True)]
            for pair in zip(rows, scores, strict=True)
        ]
    }


def _regress(model: Servable, key: str, document: Mapping[str, Any]) -> Any:
    request = RegressionRequest(model_spec={"signature_name": key})
    json_forms.read_examples(document, request.input)
    regressions = api.regress(model, request).result.regressions
    return {"results": _decimals([each.value for each in regressions])}


def _decimals(values: list[Any]) -> Any:
    return json_forms.to_lists(np.array(values, np.float32))


_CALLS = {":predict": _predict, ":classify": _classify, ":regress": _regress}
_ACTIONS = {"GET": ["", "/metadata"], "POST": list(_CALLS)}
