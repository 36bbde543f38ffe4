"""Opens every kind of float model as a set of functions with declared inputs."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend import keras_files, paths, saved_models
from tf_octet.frontend.endpoint import (
    Endpoint,
    Source,
    arguments_of,
    from_concrete,
    from_data,
)
from tf_octet.frontend.interface import CALL, Key
from tf_octet.frontend.keras_models import open_keras
from tf_octet.frontend.tf1 import frozen, pruned
from tf_octet.frontend.tf1.translate import translate

_Function = tf.types.experimental.PolymorphicFunction
_Concrete = tf.types.experimental.ConcreteFunction
QUANTIZED_ALREADY = "The model is quantized already. Start from the float model."
# Keras 2 saves these for its own use.
_KERAS_INTERNALS = ("call_and_return_all_conditional_losses", "call_and_return_conditional_losses")


def open_source(
    model: Any, data: Any, inputs: Any = None, outputs: Any = None
) -> tuple[Source, Any]:
    """Also returns the data, whose first batch is read if the model does not show its inputs' form.

    `inputs` and `outputs` name the tensors of a frozen graph.
    """
    if isinstance(model, Source):
        return model, data
    folder, name = None, _name_of(model)
    if isinstance(model, str | os.PathLike):
        path = paths.local(model)
        folder = saved_models.folder_of(path)
        model = saved_models.load(folder) if folder else _load_file(path)
    # A portable model has only stock ops, but is known by its root, as `q` itself is.
    if hasattr(getattr(model, "_root", model), "octet_weights"):
        raise ValueError(QUANTIZED_ALREADY)
    if isinstance(model, tf.compat.v1.GraphDef):
        source, data = frozen.open_graph(model, data, inputs, outputs)
    elif inputs is not None or outputs is not None:
        raise ValueError("inputs and outputs are for frozen graphs. Other models name their own.")
    elif _tf_private.is_layer(model):
        source, data = open_keras(model, data)
    else:
        source, data = _open_functions(model, data)
    if folder:
        source = dataclasses.replace(source, serving=saved_models.serving_of(folder))
    return dataclasses.replace(translate(source), name=name), data


def _name_of(model: Any) -> str:
    if isinstance(model, str | os.PathLike):
        return Path(os.path.abspath(model)).name
    names = (getattr(model, attribute, None) for attribute in ("name", "__name__"))
    return next((name for name in names if isinstance(name, str) and name), "model")


def _load_file(path: Path) -> Any:
    if not path.exists():
        raise FileNotFoundError(f"There is no model at {path}.")
    if keras_files.holds_model(path):
        return keras_files.load(path)
    if path.suffix.lower() in frozen.SUFFIXES:
        return frozen.read(path)
    raise ValueError(
        f"{path} is not a .keras file, an .h5 file, a frozen graph's .pb file, or the folder of a "
        "SavedModel or of a Keras model."
    )


def _open_functions(model: Any, data: Any) -> tuple[Source, Any]:
    endpoints: dict[Key, Endpoint | None] = {}
    if isinstance(model, _Function):
        endpoints[CALL] = _from_function(model)
    elif isinstance(model, _Concrete):
        endpoints[CALL], data = _from_any_concrete(model, data)
    else:
        endpoints |= _methods(model)
        for name, function in getattr(model, "signatures", {}).items():
            endpoints[Key(name, is_signature=True)], data = _from_any_concrete(function, data)
    declared = {key: endpoint for key, endpoint in endpoints.items() if endpoint}
    call = declared.get(CALL) or (None if callable(model) else _default(declared))
    if call is None and callable(model):
        call, data = from_data(model, getattr(model, "python_function", model), data)
    if call is None:
        raise TypeError(
            f"Cannot quantize this {type(model).__name__}. Expected a Keras model, a .keras or .h5 "
            "file, a SavedModel folder with a signature, a frozen graph, a tf.Module or a "
            "tf.function."
        )
    return Source(model, {CALL: call, **declared}), data


def _from_any_concrete(function: Any, data: Any) -> tuple[Endpoint, Any]:
    if hasattr(function, "prune"):
        return pruned.from_pruned(function, data)
    return from_concrete(function), data


def _methods(module: Any) -> dict[Key, Endpoint | None]:
    """The public `tf.function`s of a module or of a loaded SavedModel."""
    endpoints: dict[Key, Endpoint | None] = {}
    for name in dir(module):
        public = (name == CALL.name or name[0] != "_") and name not in _KERAS_INTERNALS
        if public and isinstance(inspect.getattr_static(module, name, None), _Function):
            endpoints[Key(name)] = _from_function(getattr(module, name))
    return endpoints


def _default(endpoints: dict[Key, Endpoint]) -> Endpoint | None:
    """What calling stands for in a model that cannot be called itself."""
    taking = sorted(endpoints, key=lambda key: not endpoints[key].interface.parameters)
    keys = [Key("serve"), Key("serving_default", is_signature=True), *taking]
    return next((endpoints[key] for key in keys if key in endpoints), None)


def _from_function(function: Any) -> Endpoint | None:
    """None for a function with undeclared inputs. A loaded one has those of its traces."""
    if hasattr(function, "concrete_functions"):
        traces = (
            t for t in function.concrete_functions if arguments_of(t).get("training") is not True
        )
        return next(map(from_concrete, traces), None)
    if function.input_signature is not None:
        return from_concrete(function.get_concrete_function())
    if not inspect.signature(function.python_function).parameters:
        with contextlib.suppress(Exception):  # Nothing says that it was ever meant to be exported.
            return from_concrete(function.get_concrete_function())
    return None
