"""The gRPC side."""

from collections.abc import Callable
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from tensorflow_serving.apis.classification_pb2 import ClassificationRequest
from tensorflow_serving.apis.get_model_metadata_pb2 import GetModelMetadataRequest
from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusRequest
from tensorflow_serving.apis.predict_pb2 import PredictRequest
from tensorflow_serving.apis.regression_pb2 import RegressionRequest

from tf_octet.serve import api
from tf_octet.serve.errors import invalid, status_of
from tf_octet.serve.gate import STATUS_CODES, Gate, Ticket, deadline
from tf_octet.serve.versions import Models

_SECONDS_TO_SEND = 30.0


def make_server(models: Models, gate: Gate, most_bytes: int) -> Any:
    def on_model(call: Callable[..., Any]) -> Callable[[Any], Any]:
        return lambda request: call(models.find(request.model_spec), request)

    services: dict[str, dict[str, Any]] = {
        "PredictionService": {
            "Predict": (PredictRequest, on_model(api.predict)),
            "Classify": (ClassificationRequest, on_model(api.classify)),
            "Regress": (RegressionRequest, on_model(api.regress)),
            "GetModelMetadata": (GetModelMetadataRequest, on_model(api.metadata)),
        },
        "ModelService": {"GetModelStatus": (GetModelStatusRequest, models.status)},
    }
    handlers = [
        grpc.method_handlers_generic_handler(
            f"tensorflow.serving.{service}",
            {name: _handler(gate, name, *call) for name, call in calls.items()},
        )
        for service, calls in services.items()
    ]
    options = {"grpc.max_receive_message_length": most_bytes, "grpc.so_reuseport": 0}
    return grpc.aio.server(handlers=handlers, options=list(options.items()))


def _handler(gate: Gate, name: str, kind: Any, call: Callable[[Any], Any]) -> Any:
    def answer(message: bytes, ticket: Ticket) -> Any:
        try:
            request = kind.FromString(message)
        except DecodeError as error:
            raise invalid(f"The message is not a {kind.__name__}.") from error
        ticket.model = request.model_spec.name
        return call(request).SerializeToString()

    async def handle(_: Any, context: Any) -> Any:
        try:
            with gate.admit(name) as ticket:
                async with deadline(_SECONDS_TO_SEND):
                    message = await context.read()
                if message is grpc.aio.EOF:
                    raise invalid("The call has no message.")
                return await gate.run(answer, message, ticket)
        except Exception as failure:
            code, text = status_of(failure)
        await context.abort(STATUS_CODES[code], text)

    # On the wire this is the unary call. As a stream, it can be refused before it has arrived.
    return grpc.stream_unary_rpc_method_handler(handle)
