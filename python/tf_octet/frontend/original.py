"""The user's own model, runnable on state that is not the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tf_octet import _tf_private
from tf_octet.frontend.endpoint import Endpoint
from tf_octet.frontend.freeze import MUTABLE_TABLES, export_table, fill_table
from tf_octet.frontend.interface import Key
from tf_octet.ir.graph import Graph, Tensor
from tf_octet.ir.stock import Stock

_TABLE_WRITES = ("LookupTableInsertV2", "LookupTableRemoveV2")


class State:
    """The variables and tables that running a model can change."""

    def __init__(self, graphs: Iterable[Graph], resources: Sequence[Any]) -> None:
        self._variables = [r for r in resources if isinstance(r, tf.Variable)]
        copies = (r for r in resources if isinstance(r, MUTABLE_TABLES))
        tables = [(t.resource_handle, t.key_dtype, t.value_dtype) for t in copies]
        # A table that raw ops made has no owner to copy, but its ops have its types.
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
        contents = [(table[0], export_table(*table)) for table in self._tables]

        def restore() -> None:
            for variable, value in values:
                variable.assign(value)
            for handle, content in contents:
                fill_table(handle, content)

        return restore


class Original:
    """Calls the source's own traced functions, with the frozen graphs' copies of its state.

    `captured` is the importer's.
    """

    def __init__(
        self, endpoints: Mapping[Key, Endpoint], captured: Mapping[int, Tensor], state: State
    ) -> None:
        self.state = state
        self._functions = {key: e.original or e.function for key, e in endpoints.items()}
        self._copies = {key: t.capture for key, t in captured.items() if t.capture is not None}

    def __call__(self, key: Key, inputs: Sequence[Any]) -> list[tf.Tensor]:
        """From a flat list of inputs to one of outputs."""
        function = self._functions[key]
        captures = [self._copies.get(id(c), c) for c in function.captured_inputs]
        return list(_tf_private.call_with_captures(function, inputs, captures))
