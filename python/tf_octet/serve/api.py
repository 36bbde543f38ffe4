"""Serving's calls on one version of a model, from request messages to response messages."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow_serving.apis import (
    classification_pb2,
    get_model_metadata_pb2,
    model_pb2,
    predict_pb2,
    prediction_log_pb2,
    regression_pb2,
)

from tf_octet.frontend.saved_models import EXTRAS
from tf_octet.ir.graph import Array
from tf_octet.serve import tensors
from tf_octet.serve.errors import invalid
from tf_octet.serve.servable import DEFAULT_SIGNATURE, Servable

METADATA_FIELD = "signature_def"
_MOST_WARM_UP_REQUESTS = 1000


def predict(model: Servable, request: Any) -> Any:
    key = _key(request)
    signature = model.signature(key, tf.errors.FailedPreconditionError)
    protos = {**signature.defaults, **request.inputs}
    check_names(protos, signature)
    inputs = {
        name: tensors.read(name, protos[name], tf.as_dtype(info.dtype), model.settings.most_bytes)
        for name, info in signature.inputs.items()
    }
    names = list(request.output_filter or signature.outputs)
    if len(set(names) & set(signature.outputs)) < len(names):
        raise invalid(f"output_filter may name each of {sorted(signature.outputs)} once.")
    response = predict_pb2.PredictResponse(model_spec=_spec(model, key))
    for name, array in model.run(key, inputs, names).items():
        tensors.write(array, response.outputs[name])
    return response


def check_names(inputs: Mapping[str, Any], signature: Any) -> None:
    given, wanted = set(inputs), set(signature.inputs)
    if given != wanted:
        raise invalid(
            f"The inputs do not match the signature. Missing: {sorted(wanted - given)}. "
            f"Unknown: {sorted(given - wanted)}."
        )


def classify(model: Servable, request: Any) -> Any:
    outputs, count = _on_examples(model, request, {"classes": object, "scores": np.float32})
    shapes = {array.shape for array in outputs.values()}
    shape = shapes.pop()
    if shapes or len(shape) != 2 or shape[0] != count:
        raise invalid(
            f"The classes and scores must both be [{count}, classes], but one is {shape}."
        )
    labels = outputs.get("classes", np.full(shape, b"", object))
    scores = outputs.get("scores", np.zeros(shape))
    response = classification_pb2.ClassificationResponse(model_spec=_spec(model, _key(request)))
    for row in zip(labels, scores.tolist(), strict=True):
        classes = response.result.classifications.add().classes
        for label, score in zip(*row, strict=True):
            classes.add(label=label, score=score)
    return response


def regress(model: Servable, request: Any) -> Any:
    outputs, count = _on_examples(model, request, {"outputs": np.float32})
    [values] = outputs.values()
    if values.shape not in ((count,), (count, 1)):
        raise invalid(f"The output must be [{count}] or [{count}, 1], but is {values.shape}.")
    response = regression_pb2.RegressionResponse(model_spec=_spec(model, _key(request)))
    for value in values.ravel().tolist():
        response.result.regressions.add(value=value)
    return response


def metadata(model: Servable, request: Any) -> Any:
    if set(request.metadata_field) != {METADATA_FIELD}:
        raise invalid(f"metadata_field must be {METADATA_FIELD}.")
    response = get_model_metadata_pb2.GetModelMetadataResponse(model_spec=_spec(model))
    signatures = get_model_metadata_pb2.SignatureDefMap(signature_def=model.signatures)
    response.metadata[METADATA_FIELD].Pack(signatures)
    return response


def warm_up(model: Servable) -> None:
    """Runs the requests that the folder has for this, or else zeros."""
    file = model.path / EXTRAS / "tf_serving_warmup_requests"
    if not file.exists():
        return model.run_on_zeros()
    calls = {"predict_log": predict, "classify_log": classify, "regress_log": regress}
    for index, record in enumerate(tf.data.TFRecordDataset(str(file)).as_numpy_iterator()):
        if index == _MOST_WARM_UP_REQUESTS:
            raise invalid(f"{file} has more than {_MOST_WARM_UP_REQUESTS} requests.")
        log = prediction_log_pb2.PredictionLog.FromString(record)
        if (kind := log.WhichOneof("log_type")) in calls:
            calls[kind](model, getattr(log, kind).request)


def _key(request: Any) -> str:
    return str(request.model_spec.signature_name or DEFAULT_SIGNATURE)


def _spec(model: Servable, key: str = "") -> Any:
    return model_pb2.ModelSpec(
        name=model.name, version={"value": model.version}, signature_name=key
    )


def _on_examples(
    model: Servable, request: Any, types: Mapping[str, Any]
) -> tuple[dict[str, Array], int]:
    """Those of the outputs in `types` that the signature has, and the number of examples."""
    signature = model.signature(_key(request))
    names = [name for name in types if name in signature.outputs]
    if {name: info.dtype for name, info in signature.inputs.items()} != {"inputs": tf.string}:
        raise invalid(f'The signature "{_key(request)}" must have one string input, named inputs.')
    if not names:
        raise invalid(f'The signature "{_key(request)}" has no output named {" or ".join(types)}.')
    listed = getattr(request.input, request.input.WhichOneof("kind") or "example_list")
    if not listed.examples:
        raise invalid("Input is empty.")
    # Of two messages in a row, the second one's features win.
    context = listed.context.SerializeToString() if hasattr(listed, "context") else b""
    if len(context) * len(listed.examples) > model.settings.most_bytes:
        raise invalid(f"The context's copies would take over {model.settings.most_bytes} bytes.")
    records = np.array([context + each.SerializeToString() for each in listed.examples], object)
    outputs = model.run(_key(request), {"inputs": records}, names)
    for name, array in outputs.items():
        if array.dtype != types[name]:
            raise invalid(f"The output {name} must be {tf.as_dtype(types[name]).name}.")
    return outputs, len(records)
