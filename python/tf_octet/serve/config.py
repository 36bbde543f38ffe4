"""Reads Serving's configuration files."""

import argparse
from pathlib import Path
from typing import Any

from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    message_factory,
    text_format,
    wrappers_pb2,
)
from tensorflow_serving.config.model_server_config_pb2 import ModelConfig, ModelServerConfig

from tf_octet.serve.batching import Batching
from tf_octet.serve.servable import Settings

_METRICS_PATH = "/monitoring/prometheus/metrics"


def _declare(name: str, **fields: str) -> Any:
    """For a message that `tensorflow-serving-api` lacks. The text format needs only its names."""
    pool, field = descriptor_pool.Default(), descriptor_pb2.FieldDescriptorProto
    needs = [
        wrappers_pb2.DESCRIPTOR.name,
        *(t for t in fields.values() if t.startswith("tf_octet.")),
    ]
    file = descriptor_pb2.FileDescriptorProto(
        name=f"tf_octet.{name}", package="tf_octet", dependency=needs
    )
    message = file.message_type.add(name=name)
    for number, (key, kind) in enumerate(fields.items(), 1):
        label = field.LABEL_REPEATED if kind.endswith("[]") else field.LABEL_OPTIONAL
        typed = {"type_name": kind} if "." in kind else {"type": f"TYPE_{kind.strip('[]').upper()}"}
        message.field.append(field(name=key, number=number, label=label, **typed))
    return message_factory.GetMessageClass(
        pool.AddSerializedFile(file.SerializeToString()).message_types_by_name[name]
    )


_declare("PrometheusConfig", enable="bool", path="string")
_MonitoringConfig = _declare("MonitoringConfig", prometheus_config="tf_octet.PrometheusConfig")
_BatchingParameters = _declare(
    "BatchingParameters",
    **dict.fromkeys(
        ("max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "num_batch_threads"),
        "google.protobuf.Int64Value",
    ),
    thread_pool_name="google.protobuf.StringValue",
    enable_large_batch_splitting="google.protobuf.BoolValue",
    allowed_batch_sizes="int64[]",
)


def models(flags: argparse.Namespace) -> list[Any]:
    if not flags.model_config_file:
        if not flags.model_base_path:
            raise ValueError("give --model_base_path or --model_config_file")
        return [ModelConfig(name=flags.model_name, base_path=flags.model_base_path)]
    file = flags.model_config_file
    configs = list(_read(file, ModelServerConfig()).model_config_list.config)
    names = {config.name for config in configs if config.name and config.base_path}
    if not configs or len(names) < len(configs):
        raise ValueError(f"{file} must list models, each with a base_path and a name of its own.")
    for config in configs:
        if config.model_platform not in ("", "tensorflow"):
            raise ValueError(f"tf-octet serve lacks the model_platform {config.model_platform}.")
        if config.HasField("logging_config"):
            raise ValueError("tf-octet serve lacks logging_config.")
    return configs


def settings(flags: argparse.Namespace) -> Settings:
    file, both = flags.batching_parameters_file, flags.tensorflow_session_parallelism
    if file and not flags.enable_batching:
        raise ValueError("--batching_parameters_file needs --enable_batching")
    parameters = _read(file, _BatchingParameters()) if file else _BatchingParameters()
    return Settings(
        most_bytes=flags.max_request_bytes,
        intra_op_threads=flags.tensorflow_intra_op_parallelism or both,
        inter_op_threads=flags.tensorflow_inter_op_parallelism or both,
        batching=Batching.of(parameters) if flags.enable_batching else None,
        warms_up=flags.enable_model_warmup,
    )


def metrics_path(flags: argparse.Namespace) -> str | None:
    if not flags.monitoring_config_file:
        return _METRICS_PATH
    config = _read(flags.monitoring_config_file, _MonitoringConfig()).prometheus_config
    return (config.path or _METRICS_PATH) if config.enable else None


def _read(file: str, message: Any) -> Any:
    try:
        return text_format.Parse(Path(file).read_text(encoding="utf-8-sig"), message)
    except (text_format.ParseError, UnicodeDecodeError) as error:
        raise ValueError(
            f"{file} is no {type(message).__name__} that tf-octet serve takes: {error}"
        ) from error
