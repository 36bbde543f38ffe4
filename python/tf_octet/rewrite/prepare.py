"""The first half of a conversion: from a model and its data to simplified graphs and batches."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from tf_octet.frontend import graph_size, language, naming, unbatched
from tf_octet.frontend.data import first_fit
from tf_octet.frontend.endpoint import Source
from tf_octet.frontend.freeze import freeze
from tf_octet.frontend.interface import CALL, Interface, Key
from tf_octet.frontend.keep_float import mark_float
from tf_octet.frontend.original import Original, State
from tf_octet.frontend.sources import QUANTIZED_ALREADY, open_source
from tf_octet.frontend.spool import Spool
from tf_octet.ir import products
from tf_octet.ir.graph import Array, Graph, Tensor
from tf_octet.ir.importer import import_function
from tf_octet.ir.stock import Stock, is_op
from tf_octet.operators.cast import QUANTIZERS
from tf_octet.rewrite import joining, rebatch
from tf_octet.rewrite.fold import fold
from tf_octet.rewrite.settle import settle
from tf_octet.rewrite.simplify import FITTED, simplify
from tf_octet.rewrite.widen import widen

# The samples are kept in a file, since the data may be readable once and is needed several times.
MAX_DATA_BYTES = 2**30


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
        graph, others = _simplify_all(self.imported, self.imported_others, names)
        return dataclasses.replace(self, graph=graph, others=others)


def prepare(
    model: Any, data: Any, keep_float: Sequence[str] = (), samples: int | None = None
) -> Prepared:
    source, data = open_source(model, data)
    captured: dict[int, Tensor] = {}
    source, graphs, resources = _import(source, keep_float, captured)
    graph_size.check(graphs.values())
    original = Original(source.endpoints, captured, State(graphs.values(), resources))
    interfaces = {key: endpoint.interface for key, endpoint in source.endpoints.items()}
    main, batches = _read_data(data, samples, graphs, interfaces)
    if source.language and batches:
        batches = Spool(language.calibration_batches(batches))
    batches = rebatch.to_fit(original, main, interfaces[main].flat_specs, batches)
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
    simplified, simplified_others = _simplify_all(graph, others)
    return Prepared(
        graph=simplified,
        batches=rebatch.to_memory(simplified, original.state, batches),
        interfaces=interfaces,
        parts=parts,
        others=simplified_others,
        resources=resources,
        original=original,
        imported=graph,
        imported_others=others,
        source=source,
    )


def _simplify_all(
    graph: Graph, others: dict[Key, Graph], without: Sequence[str] = ()
) -> tuple[Graph, dict[Key, Graph]]:
    # The others borrow `graph`'s layers, which must therefore be the same in all of them.
    if any(map(_weight_count, others.values())):
        without = [*without, *FITTED]
    return simplify(graph, without), {key: simplify(g, without) for key, g in others.items()}


def _import(
    source: Source, keep_float: Sequence[str], captured: dict[int, Tensor]
) -> tuple[Source, dict[Key, Graph], list[Any]]:
    distinct = {id(endpoint): endpoint for endpoint in source.endpoints.values()}
    imported = {key: import_function(e.function, captured) for key, e in distinct.items()}
    source = _without_weight_setters(
        source, {k: imported[id(e)] for k, e in source.endpoints.items()}
    )
    functions = list({id(e): e for e in source.endpoints.values()}.values())
    graphs = [imported[id(endpoint)] for endpoint in functions]
    for endpoint, graph in zip(functions, graphs, strict=True):
        naming.name_after_layers([*graph.all_nodes()], source.layers, endpoint.function.variables)
    nodes = [node for graph in graphs for node in graph.all_nodes()]
    if any(node.kind in QUANTIZERS for node in nodes):
        raise ValueError(QUANTIZED_ALREADY)
    if cudnn := next((node for node in nodes if node.kind.startswith("CudnnRNN")), None):
        raise ValueError(
            f"{cudnn.name} is a {cudnn.kind}, which no CPU can run. It was traced on a host with a "
            'GPU. Pass the Keras model itself, or export it again with CUDA_VISIBLE_DEVICES="".'
        )
    mark_float(nodes, keep_float, source.layers.values())
    graphs, resources = freeze(graphs)
    graphs = settle([graph.everywhere(lambda each: fold(widen(each))) for graph in graphs])
    folded = dict(zip(map(id, functions), graphs, strict=True))
    return source, {key: folded[id(e)] for key, e in source.endpoints.items()}, resources


def _without_weight_setters(source: Source, graphs: dict[Key, Graph]) -> Source:
    """A method that only gives the kernels new values would keep them all from being constants."""

    def written(graph: Graph) -> set[Tensor]:
        writes = (node for node in graph.all_nodes() if is_op(node, "AssignVariableOp"))
        return {node.inputs[0] for node in writes}

    nodes = list(graphs[CALL].all_nodes())
    operands = {
        tensor for node in nodes if node.kind in products.PRODUCTS for tensor in node.inputs
    }
    reads = (node for node in nodes if is_op(node, "ReadVariableOp") and node.output in operands)
    kernels = {node.inputs[0] for node in reads} - written(graphs[CALL])
    setters = [
        key for key, graph in graphs.items() if not graph.inputs and written(graph) & kernels
    ]
    notes = [
        f"{key.name!r} sets the weights, so the int8 model does not have it." for key in setters
    ]
    endpoints = {key: e for key, e in source.endpoints.items() if key not in setters}
    return dataclasses.replace(source, endpoints=endpoints, notes=[*source.notes, *notes])


def _read_data(
    data: Any, samples: int | None, graphs: dict[Key, Graph], interfaces: dict[Key, Interface]
) -> tuple[Key, Spool]:
    """Finds the function with the most weights that the data fits, and reads the data for it."""
    keys = sorted(graphs, key=lambda key: -_weight_count(graphs[key]))
    candidates = {key: interfaces[key].keyed_specs for key in keys if interfaces[key].flat_specs}
    if not candidates:
        raise ValueError("The model takes no inputs.")
    if data is None:
        return next(iter(candidates)), Spool()
    lone = {key for key in candidates if unbatched.takes_one_sample(graphs[key])}
    candidates |= {key: unbatched.with_batch_axis(candidates[key]) for key in lone}
    key, stream = first_fit(data, candidates, samples)
    if key in lone:
        stream = unbatched.without_batch_axis(stream, interfaces[key].flat_specs)

    def within_limit() -> Iterator[list[Array]]:
        size = 0
        for batch in stream:
            yield batch
            if (size := size + sum(array.nbytes for array in batch)) >= MAX_DATA_BYTES:
                return

    return key, Spool(within_limit())


def _weight_count(graph: Graph) -> int:
    layers = (
        node
        for node in graph.all_nodes()
        if is_op(node, *products.PRODUCTS, "GatherV2")
        or (isinstance(node, Stock) and node.functions)
    )
    constants = {t for node in layers for t in node.inputs if t.dtype.is_floating}
    return sum(t.value.size for t in constants if t.value is not None and t.value.ndim > 1)
