"""The first half of a conversion: from a model and its data to simplified graphs and batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.frontend import graph_size, naming
from tf_octet.frontend.data import first_fit
from tf_octet.frontend.freeze import freeze
from tf_octet.frontend.interface import Interface, Key
from tf_octet.frontend.keep_float import mark_float
from tf_octet.frontend.original import Original, State
from tf_octet.frontend.sources import Source, open_source
from tf_octet.frontend.spool import Spool
from tf_octet.ir import execute
from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.importer import import_function
from tf_octet.operators import Attention
from tf_octet.rewrite import joining
from tf_octet.rewrite.fold import fold
from tf_octet.rewrite.simplify import simplify
from tf_octet.rewrite.widen import widen

# The samples are kept in a file, since the data may be readable once and is needed several times.
MAX_DATA_BYTES = 2**30
# Float attention holds all its scores at once, several times over.
_MAX_SCORES = 2**24


@dataclasses.dataclass(eq=False)
class Prepared:
    """A model that is ready to be planned.

    Attributes:
        graph: The functions that the data fits, joined and simplified.
        batches: The calibration data, in the order of `graph.inputs`. Empty if there is none.
        interfaces: Every signature and method, with `CALL` first.
        parts: For those in `graph`, where they lie.
        others: The simplified graphs of the rest.
        resources: The variables, tables and assets that the graphs capture.
        original: The source's own functions.
        imported: `graph` before it was simplified.
        imported_others: The same for `others`.
        source: The float model, which the captured tables need alive.
    """

    graph: Graph
    batches: Spool
    interfaces: dict[Key, Interface]
    parts: dict[Key, joining.Part]
    others: dict[Key, Graph]
    resources: list[Any]
    original: Original
    imported: Graph
    imported_others: dict[Key, Graph]
    source: Source

    @property
    def specs(self) -> list[tf.TensorSpec]:
        """Those of `graph.inputs`."""
        return self.interfaces[next(iter(self.parts))].flat_specs

    def run_parts(self, call: Callable[[Key, list[Any]], Any], batch: Sequence[Array]) -> list[Any]:
        """The outputs of `graph`, from a `call` of its functions by key on flat inputs."""
        keys = joining.distinct(self.parts)
        return [y for key in keys for y in call(key, [batch[i] for i in self.parts[key].inputs])]

    def without(self, names: Sequence[str]) -> Prepared:
        """The same with some passes of `simplify` left out."""
        graph = simplify(self.imported, names)
        others = {key: simplify(other, names) for key, other in self.imported_others.items()}
        return dataclasses.replace(self, graph=graph, others=others)


def prepare(
    model: Any, data: Any, keep_float: Sequence[str] = (), samples: int | None = None
) -> Prepared:
    source, data = open_source(model, data)
    captured: dict[int, Tensor] = {}
    graphs, resources = _import(source, keep_float, captured)
    graph_size.check(graphs.values())
    state = State(graphs.values(), resources)
    interfaces = {key: endpoint.interface for key, endpoint in source.endpoints.items()}
    main, batches = _read_data(data, samples, graphs, interfaces)
    graph, parts, others = graphs[main], {main: joining.whole(graphs[main])}, {}
    for key, other in graphs.items():
        twin = next((k for k in parts if graphs[k] is other), None)
        specs = interfaces[main].flat_specs, interfaces[key].flat_specs
        if twin is not None:
            parts[key] = parts[twin]
        elif joined := joining.join(graph, specs[0], other, specs[1]):
            graph, parts[key] = joined
        else:
            others[key] = other
    simplified = simplify(graph)
    return Prepared(
        graph=simplified,
        batches=_cut_for_attention(simplified, batches),
        interfaces=interfaces,
        parts=parts,
        others={key: simplify(other) for key, other in others.items()},
        resources=resources,
        original=Original(source.endpoints, captured, state),
        imported=graph,
        imported_others=others,
        source=source,
    )


def _cut_for_attention(graph: Graph, batches: Spool) -> Spool:
    """Splits batches of long sequences, where the graph's batch size is free."""
    free = all(tensor.shape and tensor.shape[0] is None for tensor in graph.inputs)
    if not (batches and free and any(isinstance(node, Attention) for node in graph.nodes)):
        return batches

    def length(batch: list[Array]) -> int:
        return max(1, *(array[:1].size for array in batch))

    longest = max(batches, key=length)
    scores = max(
        node.heads * inputs[0].shape[0] * inputs[0].shape[1] * inputs[1].shape[1]
        for node, inputs, _ in execute.walk(graph, [array[:1] for array in longest])
        if isinstance(node, Attention)
    )

    def pieces(batch: list[Array]) -> Iterator[list[Array]]:
        count = max(1, _MAX_SCORES * length(longest) // max(1, scores * length(batch)))
        for start in range(0, len(batch[0]), count):
            yield [array[start : start + count] for array in batch]

    return Spool(piece for batch in batches for piece in pieces(batch))


def _import(
    source: Source, keep_float: Sequence[str], captured: dict[int, Tensor]
) -> tuple[dict[Key, Graph], list[Any]]:
    functions = list({id(e): e for e in source.endpoints.values()}.values())
    graphs = [import_function(endpoint.function, captured) for endpoint in functions]
    for endpoint, graph in zip(functions, graphs, strict=True):
        naming.name_after_layers([*graph.all_nodes()], source.layers, endpoint.function.variables)
    nodes = [node for graph in graphs for node in graph.all_nodes()]
    # A portable model has only stock ops, but is known by its root, as `q` itself is.
    ours = hasattr(getattr(source.root, "_root", source.root), "octet_weights")
    if ours or any(node.kind in ("OctetQuantize", "OctetDynamicMatMul") for node in nodes):
        raise ValueError("The model is quantized already. Start from the float model.")
    mark_float(nodes, keep_float, source.layers.values())
    graphs, resources = freeze(graphs)
    folded = {
        id(endpoint): graph.everywhere(lambda each: fold(widen(each)))
        for endpoint, graph in zip(functions, graphs, strict=True)
    }
    return {key: folded[id(endpoint)] for key, endpoint in source.endpoints.items()}, resources


def _read_data(
    data: Any, samples: int | None, graphs: dict[Key, Graph], interfaces: dict[Key, Interface]
) -> tuple[Key, Spool]:
    """Finds the function with the most weights that the data fits, and reads the data for it."""
    keys = sorted(graphs, key=lambda key: -_weight_count(graphs[key]))
    candidates = {key: interfaces[key].specs for key in keys if interfaces[key].flat_specs}
    if not candidates:
        raise ValueError("The model takes no inputs.")
    if data is None:
        return next(iter(candidates)), Spool()
    key, stream = first_fit(data, candidates, samples)

    def within_limit() -> Iterator[list[Array]]:
        size = 0
        for batch in stream:
            yield batch
            if (size := size + sum(array.nbytes for array in batch)) >= MAX_DATA_BYTES:
                return

    return key, Spool(within_limit())


def _weight_count(graph: Graph) -> int:
    constants = {t for node in graph.all_nodes() for t in node.inputs if t.dtype.is_floating}
    return sum(t.value.size for t in constants if t.value is not None and t.value.ndim > 1)
