"""The user's own model, runnable on state that is not the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend.freeze import MUTABLE_TABLES, fill_table, unshared
from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.stock import Stock

_TABLE_WRITES = ("LookupTableInsertV2", "LookupTableRemoveV2")


class State:
    """The variables and tables that running a model can change."""

    def __init__(self, graphs: Iterable[Graph], resources: Sequence[Any]) -> None:
        self._variables = [r for r in resources if isinstance(r, tf.Variable)]
        copies = (r for r in resources if isinstance(r, MUTABLE_TABLES))
        tables = [(t.resource_handle, t.key_dtype, t.value_dtype) for t in copies]
        # A table of a loaded SavedModel is of no known class, but its ops have its types.
        ops = [node for graph in graphs for node in graph.all_nodes() if isinstance(node, Stock)]
        written = {node.inputs[0] for node in ops if node.op in _TABLE_WRITES}
        tables += [
            (node.inputs[0].capture, node.attr("Tin"), node.attr("Tout"))
            for node in ops
            if node.attr("Tout")
            and node.inputs
            and node.inputs[0] in written
            and not node.functions
        ]
        self._tables = list({id(t[0]): t for t in tables if t[0] is not None}.values())
        self.reset = self.snapshot()

    def snapshot(self) -> Callable[[], None]:
        """Returns a function that brings the present state back."""
        values = [(variable, variable.read_value()) for variable in self._variables]
        export = tf.raw_ops.LookupTableExportV2
        contents = [
            (handle, unshared(export(table_handle=handle, Tkeys=keys, Tvalues=kind)))
            for handle, keys, kind in self._tables
        ]

        def restore() -> None:
            for variable, value in values:
                variable.assign(value)
            for handle, content in contents:
                fill_table(handle, content)

        return restore


class Original:
    """Calls the source's own traced functions, with the frozen graphs' copies of its state.

    `functions` pairs each with the places of its inputs in a batch. `captured` is the importer's.
    """

    def __init__(
        self,
        functions: Sequence[tuple[Any, Sequence[int]]],
        captured: Mapping[int, Tensor],
        state: State,
    ) -> None:
        self.state = state
        self._functions = functions
        self._copies = {key: t.capture for key, t in captured.items() if t.capture is not None}

    def __call__(self, batch: Sequence[Array]) -> list[tf.Tensor]:
        """The outputs of all the functions."""
        outputs = []
        for function, places in self._functions:
            pairs = zip(places, function.inputs, strict=False)
            inputs = [tf.convert_to_tensor(batch[i], parameter.dtype) for i, parameter in pairs]
            captures = [self._copies.get(id(c), c) for c in function.captured_inputs]
            outputs += _tf_private.call_with_captures(function, inputs, captures)
        return outputs
