"""Opens float and int8 models behind one interface."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tf_octet.frontend.interface import CALL, Interface
from tf_octet.frontend.sources import open_source
from tf_octet.ir.graph import Array
from tf_octet.model import folder
from tf_octet.model.quantized import QuantizedModel, load
from tf_octet.model.runnable import interface_of


@dataclasses.dataclass(frozen=True)
class Model:
    """A model from a path. `call` takes the interface's tensors as a flat list."""

    path: Path
    loaded: Any
    interface: Interface
    call: Callable[[Sequence[Array]], Any]

    @property
    def is_int8(self) -> bool:
        return isinstance(self.loaded, QuantizedModel)

    @property
    def output_specs(self) -> dict[str, tf.TensorSpec]:
        outputs = self.interface.outputs
        specs = _tensors(outputs)
        named = isinstance(outputs, Mapping) and len(outputs) == len(specs)
        names = sorted(outputs) if named else [f"output_{i}" for i in range(len(specs))]
        return dict(zip(names, specs, strict=True))

    def predict(self, inputs: Sequence[Array]) -> list[Array]:
        """The results, in the order of `output_specs`."""
        return [np.asarray(tensor) for tensor in _tensors(self.call(inputs))]


def open_model(path: Path, example: Any = None) -> Model:
    """`example` is data that shows the form of the inputs, for a model that declares none."""
    if (path / folder.METADATA).exists():
        model = load(path)
        interface = interface_of(model)
        return Model(path, model, interface, lambda flat: model(*interface.pack_inputs(flat)))
    source, _ = open_source(path, example)
    endpoint = source.endpoints[CALL]
    return Model(
        path,
        source.root,
        endpoint.interface,
        lambda flat: endpoint.function(*map(tf.convert_to_tensor, flat)),
    )


def size_on_disk(path: Path) -> int:
    return sum(file.stat().st_size for file in (path, *path.rglob("*")) if file.is_file())


def _tensors(structure: Any) -> list[Any]:
    return [leaf for leaf in tf.nest.flatten(structure, expand_composites=True) if leaf is not None]
