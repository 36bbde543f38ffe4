"""An int8 model that can be called, saved and loaded."""

from __future__ import annotations

import os
import shutil
import tempfile
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.backend import expansion
from tf_octet.evaluate.drift import Drift
from tf_octet.frontend.data import check_limit, first_fit
from tf_octet.frontend.endpoint import Endpoint, Serving, from_concrete
from tf_octet.frontend.interface import Interface
from tf_octet.model import borrowing, folder, gradient
from tf_octet.model.generator import Generator
from tf_octet.model.outputs import Outputs
from tf_octet.report.report import Report, with_speed

Model = TypeVar("Model", bound="Runnable")


class Runnable(tf.Module):
    """A `QuantizedModel` without `to_keras`, which is what a Keras layer holds."""

    def __init__(
        self,
        root: Any,
        signatures: Mapping[str, Any],
        parameters: Sequence[str],
        report: Report,
        attributes: Sequence[str] = (),
        serving: Serving | None = None,
        preprocessor: Mapping[str, Any] | None = None,
    ) -> None:
        """`attributes` names the outputs, if they can be read as such.

        A language model has a `preprocessor`, from `generator.describe`.
        """
        super().__init__(name="int8_model")
        # Tracked, so that a tf.Module that holds this model can be saved with it.
        self._root = root
        # A loaded root is not a tf.Module, so `variables` would not look inside it.
        self._held = [*root.octet_weights, *root.octet_resources]
        [function] = getattr(root.__call__, "concrete_functions", None) or [
            root.__call__.get_concrete_function()
        ]
        specs = function.structured_input_signature[0]
        interface = Interface.create(dict(zip(parameters, specs, strict=True)))
        self._parts = types.SimpleNamespace(
            call=_tf_private.FlatFunction(function),
            interface=interface,
            borrows=borrowing.can_borrow(function),
            signatures=dict(signatures),
            report=report,
            attributes=list(attributes),
            serving=serving or Serving(),
            preprocessor=preprocessor,
            generator=None if preprocessor is None else Generator(root.generate, preprocessor),
        )

    @property
    def report(self) -> Report:
        """What is int8, what stayed float and why, and the error of each layer."""
        report: Report = self._parts.report
        return report

    @property
    def signatures(self) -> Mapping[str, Any]:
        """The serving signatures, by key. Each takes tensors by name and returns a dict."""
        return types.MappingProxyType(self._parts.signatures)

    def __getattr__(self, name: str) -> Any:
        """The float model's other exported methods, such as `reset`, and `generate`."""
        if name == "generate" and self._parts.generator:
            return self._parts.generator
        method = None if name.startswith("_") else getattr(self._root, name, None)
        if not isinstance(method, tf.types.experimental.PolymorphicFunction):
            raise AttributeError(f"The int8 model has no attribute or exported method {name!r}.")
        return method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Runs inference. Numbers are cast to the inputs' dtypes, and `training` is ignored."""
        result, names = self._run(args, kwargs), self._parts.attributes
        return Outputs((n, result[n]) for n in names) if names and type(result) is dict else result

    def _run(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        parts = self._parts
        if kwargs and "training" not in parts.interface.parameters:
            kwargs.pop("training", None)
        is_plain = parts.call.is_plain()
        values = parts.interface.values_of(args, kwargs)
        if is_plain and (arrays := parts.interface.as_arrays(values)):
            return parts.call.on_arrays(arrays, parts.borrows and borrowing.suits(arrays[0]))
        inputs = parts.interface.to_tensors(values)
        return parts.call(inputs) if is_plain else gradient.refusing(parts.call, inputs)

    def check(self, data: Any, *, max_samples: int = 1000) -> dict[str, float]:
        """Gives each tensor's share of clipped values on `data`, from 0 to 1.

        Shares far above those on the calibration data mean that the calibration no longer fits.
        The tensors are in running order, under the names of the inputs and layers that they come
        from. One with per-row scales never clips, and is not listed. No state is changed.

        Args:
            data: In any form that `quantize` takes. It must fit `q(...)` or a signature.
            max_samples: Reading stops after this many samples.

        Raises:
            ValueError: The data is empty or does not fit, or the model is a portable one.
        """
        check_limit(max_samples)
        functions = [self._parts.call.function, *self.signatures.values()]
        endpoints = [from_concrete(function) for function in functions]
        candidates = {
            i: e.interface.keyed_specs for i, e in enumerate(endpoints) if e.interface.specs
        }
        index, batches = first_fit(data, candidates, max_samples)
        drift = drift_of(self, endpoints[index])
        if drift is None:
            raise ValueError("A portable model cannot be checked. Use one saved with the ops.")
        for batch in batches:
            drift.add(batch)
        return drift.shares()

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies the model as the files of its saved folder."""
        with tempfile.TemporaryDirectory(prefix="tf_octet-") as scratch:
            self.save(scratch)
            files = (path for path in Path(scratch).rglob("*") if path.is_file())
            return _from_files, (
                type(self),
                {str(f.relative_to(scratch)): f.read_bytes() for f in files},
            )

    def save(self, path: str | os.PathLike[str], *, portable: bool = False) -> None:
        """Writes a SavedModel folder. A save that fails or is interrupted changes nothing.

        Args:
            path: A local folder.
            portable: Use stock ops only, so that the model loads without tf-octet. It is as small,
                but computes in float32: it has the float model's speed, and no promised bits.

        Raises:
            FileExistsError: `path` holds something other than an earlier quantized model.
            ValueError: With `portable`, an op of tf-octet's in the model has no stock form.
        """
        parameters = list(self._parts.interface.parameters)
        metadata = {"parameters": parameters, "report": with_speed(self.report)}
        metadata["attributes"] = self._parts.attributes
        if self._parts.generator:
            metadata["preprocessor"] = self._parts.preprocessor
        folder.write(path, self._root, self.signatures, metadata, self._parts.serving, portable)


def interface_of(model: Runnable) -> Interface:
    """The inputs and outputs of `model(...)`, for the rest of the package."""
    parts = model._parts
    outputs = parts.call.function.structured_outputs
    outputs = tf.nest.map_structure(_as_spec, dict(outputs) if parts.attributes else outputs)
    return Interface(parts.interface.parameters, outputs)


def drift_of(model: Runnable, endpoint: Endpoint | None = None) -> Drift | None:
    """Counts for one function of the model, by default `model(...)`. None for a portable model."""
    if expansion.has_janitor(model._root):
        return None
    endpoint = endpoint or from_concrete(model._parts.call.function)
    drift = Drift(endpoint, (row.name for row in model.report.rows))
    return None if drift.is_portable and model.report.int8_fraction else drift


def _as_spec(value: Any) -> Any:
    return (
        value if value is None or isinstance(value, tf.TypeSpec) else tf.type_spec_from_value(value)
    )


def load_as(kind: type[Model], path: str | os.PathLike[str]) -> Model:
    root, metadata = folder.read(path)
    try:
        parameters, report = metadata["parameters"], Report.from_dict(metadata["report"])
        if not folder.has_checksums(metadata):
            str(report)  # Fails now, and not on some later use, if a field has the wrong type.
        attributes, serving = metadata.get("attributes", ()), folder.serving_of(path, metadata)
        preprocessor = metadata.get("preprocessor")
        return kind(root, root.signatures, parameters, report, attributes, serving, preprocessor)
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{folder.METADATA} in {path} is damaged: {error!r}") from error


def load_copy(kind: type[Model], fill: Callable[[Path], object]) -> Model:
    """Loads the folder that `fill` makes, which lasts as long as the model: a save reads assets."""
    scratch = tempfile.mkdtemp(prefix="tf_octet-")
    try:
        fill(Path(scratch, "model"))
        model = load_as(kind, Path(scratch, "model"))
    except BaseException:
        shutil.rmtree(scratch)
        raise
    weakref.finalize(model, shutil.rmtree, scratch, ignore_errors=True)
    return model


def _from_files(kind: type[Model], files: dict[str, bytes]) -> Model:
    def fill(folder: Path) -> None:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)

    return load_copy(kind, fill)
