"""Opens float and int8 models behind one interface."""

import argparse
import dataclasses
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tf_octet.frontend.endpoint import Source
from tf_octet.frontend.interface import CALL, Interface
from tf_octet.frontend.sources import open_source
from tf_octet.ir.graph import Array
from tf_octet.model import folder
from tf_octet.model.quantized import QuantizedModel, load
from tf_octet.model.runnable import interface_of


@dataclasses.dataclass(frozen=True)
class Model:
    """A model from a path. `call` takes the interface's tensors as a flat list.

    Attributes:
        source: What `quantize` takes of a float model.
    """

    path: Path
    loaded: Any
    interface: Interface
    call: Callable[[Sequence[Array]], Any]
    source: Source | None = None

    @property
    def is_int8(self) -> bool:
        return isinstance(self.loaded, QuantizedModel)

    @property
    def output_specs(self) -> dict[str, tf.TensorSpec]:
        return dict(zip(self.interface.output_names, _tensors(self.interface.outputs), strict=True))

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        """The results, in the order of `output_specs`."""
        return [np.asarray(tensor) for tensor in _tensors(self.call(inputs))]


def open_given(path: Path, args: argparse.Namespace, example: Any = None) -> Model:
    """`open_model` with the options for a float model."""
    for name in args.modules:
        keras.saving.get_custom_objects().update(_definitions(name))
    # Under their own names, as the outputs that are found in a graph are.
    outputs = args.outputs and {name.removesuffix(":0"): name for name in args.outputs}
    single = args.outputs[0] if len(args.outputs or ()) == 1 else None
    return open_model(path, example, args.inputs, single or outputs)


def _definitions(name: str) -> dict[str, Any]:
    """The classes and functions that a module defines, whether it registers them or not."""
    if name.endswith(".py"):
        if not Path(name).is_file():
            raise FileNotFoundError(f"--import names {name}, but there is no such file.")
        sys.path.append(str(Path(name).resolve().parent))
        name = Path(name).stem
    else:
        sys.path.append(os.getcwd())
    members = vars(importlib.import_module(name)).items()
    own = (
        (key, value)
        for key, value in members
        if inspect.isclass(value) or inspect.isfunction(value)
    )
    return {key: value for key, value in own if value.__module__.startswith(name)}


def open_model(path: Path, example: Any = None, inputs: Any = None, outputs: Any = None) -> Model:
    """`example` is data that shows the form of the inputs, for a model that declares none."""
    if (path / folder.METADATA).exists():
        model = load(path)
        interface = interface_of(model)
        return Model(path, model, interface, lambda flat: model(*interface.pack_inputs(flat)))
    source, _ = open_source(path, example, inputs, outputs)
    endpoint = source.endpoints[CALL]
    return Model(
        path,
        source.root,
        endpoint.interface,
        lambda flat: (endpoint.original or endpoint.function)(*map(tf.convert_to_tensor, flat)),
        source,
    )


def size_on_disk(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _tensors(structure: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(structure, expand_composites=True) if leaf is not None]
