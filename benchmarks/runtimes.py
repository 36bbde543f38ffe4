"""How each runtime converts and runs a model. A runtime is imported only when it is used."""

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np

from benchmarks.inputs import Inputs, batches, count, named
from benchmarks.photos import Floats

Predict = Callable[[Any], Any]


@dataclass(frozen=True)
class Runtime:
    title: str
    # Takes a Keras model and calibration inputs, and writes into an empty folder.
    convert: Callable[[Any, Any, Path], None]
    # Takes that folder, a thread count and a batch of the shape to come.
    load: Callable[[Path, int, Any], Predict]
    # Whether a row's result depends on the rest of its batch.
    mixes_rows: bool = False
    # Like `load`, but gives a function for each of that many concurrent callers. Without this,
    # they share the result of `load`.
    load_for_throughput: Callable[[Path, int, Any], list[Predict]] | None = None
    # Another runtime whose converted files this one runs.
    files_of: str | None = None


def cores() -> int:
    return len(os.sched_getaffinity(0))


def _limit_tensorflow(threads: int) -> None:
    import tensorflow as tf

    if threads != cores():  # Otherwise TensorFlow keeps its defaults.
        tf.config.threading.set_intra_op_parallelism_threads(threads)


def _traced(model: Any, inputs: Inputs) -> Any:
    import tensorflow as tf

    if isinstance(inputs, dict):
        spec = {name: tf.TensorSpec([None, None], x.dtype, name) for name, x in inputs.items()}
    else:
        spec = tf.TensorSpec([None, *inputs.shape[1:]], name="image")
    return tf.function(lambda x: model(x, training=False), input_signature=[spec])


def _to_onnx(model: Any, photos: Floats) -> Any:
    """The model as an ONNX graph with NHWC input and a free batch axis."""
    import tf2onnx

    function = _traced(model, photos)
    converted = tf2onnx.convert.from_function(function, function.input_signature, opset=17)[0]
    # A captured tensor, such as a Normalization layer's mean, leaves an input that nothing reads.
    del converted.graph.input[1:]
    return converted


def _convert_float(model: Any, inputs: Inputs, folder: Path) -> None:
    import tensorflow as tf

    # Keras's own export stores each weight twice, which would flatter the int8 sizes.
    module = tf.Module()
    module.weights = [variable.value for variable in model.variables]
    module.serve = _traced(model, inputs)
    tf.saved_model.save(module, str(folder), signatures=module.serve)


def _load_float(folder: Path, threads: int, batch: Inputs) -> Predict:
    import tensorflow as tf

    _limit_tensorflow(threads)
    module = tf.saved_model.load(str(folder))
    return lambda x: module.serve(x).numpy()


def _load_portable(folder: Path, threads: int, batch: Inputs) -> Predict:
    return _load_float(folder / "model", threads, batch)


def _convert_octet(
    model: Any, inputs: Inputs, folder: Path, *, fast: bool, portable: bool = False
) -> None:
    import tf_octet as octet

    octet.quantize(model, inputs, fast=fast, progress=False).save(
        folder / "model", portable=portable
    )


def _convert_octet_without_data(model: Any, inputs: Inputs, folder: Path) -> None:
    import tf_octet as octet

    octet.quantize(model).save(folder / "model")


def _load_octet(folder: Path, threads: int, batch: Inputs) -> Predict:
    _limit_tensorflow(threads)
    import tf_octet as octet

    model = octet.load(folder / "model")
    return lambda x: model(x).numpy()


def _load_signature(folder: Path, threads: int, batch: Inputs) -> Predict:
    _limit_tensorflow(threads)
    import tensorflow as tf

    import tf_octet  # noqa: F401  (registers the ops)

    loaded = tf.saved_model.load(str(folder / "model"))

    signature = loaded.signatures["serving_default"]
    names = list(signature.structured_input_signature[1])

    def predict(x: Inputs, _holds_the_weights: Any = loaded) -> Any:
        [y] = signature(**(x if isinstance(x, dict) else dict.fromkeys(names, x))).values()
        return y.numpy()

    return predict


def _convert_openvino(model: Any, photos: Floats, folder: Path) -> None:
    import nncf
    import openvino as ov

    with tempfile.TemporaryDirectory() as source:
        _convert_float(model, photos, Path(source))
        converted = ov.convert_model(source)
    dataset = nncf.Dataset(list(photos[:, None]))
    quantized = nncf.quantize(converted, dataset, subset_size=len(photos))
    ov.save_model(quantized, folder / "model.xml", compress_to_fp16=False)


def _convert_openvino_transformer(
    model: Any, inputs: Inputs, folder: Path, *, overflow_fix: bool
) -> None:
    import nncf
    import openvino as ov

    from benchmarks import onnx_encoders

    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source.onnx")
        onnx_encoders.export(model, inputs, source, fused=False)
        advanced = nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE)
        quantized = nncf.quantize(
            ov.convert_model(source),
            nncf.Dataset(batches(named(inputs), 1)),
            subset_size=count(inputs),
            model_type=nncf.ModelType.TRANSFORMER,
            advanced_parameters=advanced if overflow_fix else None,
        )
        ov.save_model(quantized, folder / "model.xml", compress_to_fp16=False)


def _compile_openvino(folder: Path, threads: int, batch: Inputs, hint: str) -> Any:
    import openvino as ov

    core = ov.Core()
    model = core.read_model(folder / "model.xml")
    arrays = named(batch)
    if len(arrays) == 1:  # The TensorFlow reader names the input as it likes.
        model.input().get_tensor().add_names(set(arrays))
    model.reshape({name: list(array.shape) for name, array in arrays.items()})
    options = {"PERFORMANCE_HINT": hint, "INFERENCE_NUM_THREADS": threads}
    return core.compile_model(model, "CPU", options)


def _openvino_request(compiled: Any) -> Predict:
    request = compiled.create_infer_request()
    return lambda x: request.infer(named(x), share_inputs=True)[0]


def _load_openvino(folder: Path, threads: int, batch: Inputs) -> Predict:
    return _openvino_request(_compile_openvino(folder, threads, batch, "LATENCY"))


def _openvino_streams(folder: Path, callers: int, batch: Inputs) -> list[Predict]:
    compiled = _compile_openvino(folder, callers, batch, "THROUGHPUT")
    return [_openvino_request(compiled) for _ in range(callers)]


def _convert_onnxruntime(model: Any, photos: Floats, folder: Path) -> None:
    import onnx
    from onnxruntime import quantization

    graph = _to_onnx(model, photos)
    graph.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    feeds = ({"image": photo[None]} for photo in photos)
    with tempfile.TemporaryDirectory() as scratch:
        source, prepared = Path(scratch, "source.onnx"), Path(scratch, "prepared.onnx")
        onnx.save(graph, source)
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            folder / "model.onnx",
            SimpleNamespace(get_next=lambda: next(feeds, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def _convert_onnxruntime_dynamic(
    model: Any, inputs: Inputs, folder: Path, *, fused: bool, reduced: bool
) -> None:
    import onnx
    from onnxruntime import quantization

    from benchmarks import onnx_encoders

    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source.onnx")
        onnx_encoders.export(model, inputs, source, fused=fused)
        quantization.quantize_dynamic(
            source,
            folder / "model.onnx",
            per_channel=reduced,
            reduce_range=reduced,
            # ONNX cannot infer the types that ONNX Runtime's own ops return.
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


def _load_onnxruntime(folder: Path, threads: int, batch: Inputs) -> Predict:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_free_dimension_override_by_name("batch", count(batch))
    if isinstance(batch, dict):
        options.add_free_dimension_override_by_name("tokens", batch["token_ids"].shape[1])
    session = ort.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, named(x))[0]


def _onnxruntime_without_pool(folder: Path, callers: int, batch: Inputs) -> list[Predict]:
    return [_load_onnxruntime(folder, 1, batch)] * callers


def _convert_litert(model: Any, photos: Floats, folder: Path) -> None:
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as source:
        _convert_float(model, photos, Path(source))
        converter = tf.lite.TFLiteConverter.from_saved_model(source)
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([photo[None]] for photo in photos)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        (folder / "model.tflite").write_bytes(converter.convert())


def _load_litert(folder: Path, threads: int, batch: Floats) -> Predict:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(folder / "model.tflite"), num_threads=threads)
    source = interpreter.get_input_details()[0]["index"]
    result = interpreter.get_output_details()[0]["index"]
    interpreter.resize_tensor_input(source, np.array(batch.shape))
    interpreter.allocate_tensors()

    def predict(x: Floats) -> Any:
        interpreter.set_tensor(source, x)
        interpreter.invoke()
        return interpreter.get_tensor(result)

    return predict


def _litert_for_each(folder: Path, callers: int, batch: Floats) -> list[Predict]:
    return [_load_litert(folder, 1, batch) for _ in range(callers)]


_onnxruntime = partial(
    Runtime, load=_load_onnxruntime, load_for_throughput=_onnxruntime_without_pool
)
_openvino = partial(Runtime, load=_load_openvino, load_for_throughput=_openvino_streams)


def _onnxruntime_dynamic(title: str, *, fused: bool, reduced: bool) -> Runtime:
    convert = partial(_convert_onnxruntime_dynamic, fused=fused, reduced=reduced)
    return _onnxruntime(title, convert, mixes_rows=True)


def _openvino_transformer(title: str, *, overflow_fix: bool) -> Runtime:
    convert = partial(_convert_openvino_transformer, overflow_fix=overflow_fix)
    return _openvino(title, convert)


FLOAT = "float"
SIGNATURE = "octet-signature"
OURS = {
    "octet": Runtime("tf-octet", partial(_convert_octet, fast=False), _load_octet),
    SIGNATURE: Runtime(
        "tf-octet, signature",
        partial(_convert_octet, fast=False),
        _load_signature,
        files_of="octet",
    ),
    "octet-fast": Runtime("tf-octet, fast mode", partial(_convert_octet, fast=True), _load_octet),
    "octet-portable": Runtime(
        "tf-octet, portable", partial(_convert_octet, fast=False, portable=True), _load_portable
    ),
    "octet-no-data": Runtime("tf-octet, no data", _convert_octet_without_data, _load_octet),
}
CONVOLUTION_PEERS = {
    "openvino": _openvino("OpenVINO + NNCF", _convert_openvino),
    "onnxruntime": _onnxruntime("ONNX Runtime", _convert_onnxruntime),
    "litert": Runtime(
        "LiteRT", _convert_litert, _load_litert, load_for_throughput=_litert_for_each
    ),
}
TRANSFORMER_PEERS = {
    "openvino-transformer": _openvino_transformer("OpenVINO + NNCF", overflow_fix=False),
    "openvino-reduced": _openvino_transformer("OpenVINO + NNCF, 7-bit", overflow_fix=True),
    "onnxruntime-dynamic": _onnxruntime_dynamic("ONNX Runtime", fused=True, reduced=False),
    "onnxruntime-reduced": _onnxruntime_dynamic("ONNX Runtime, 7-bit", fused=True, reduced=True),
    "onnxruntime-plain": _onnxruntime_dynamic(
        "ONNX Runtime, 7-bit, plain graph", fused=False, reduced=True
    ),
}
PEERS = CONVOLUTION_PEERS | TRANSFORMER_PEERS
RUNTIMES = {FLOAT: Runtime("float TensorFlow", _convert_float, _load_float)} | OURS | PEERS
