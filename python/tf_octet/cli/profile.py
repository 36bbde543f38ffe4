"""Times each node of a SavedModel's optimized graph, from TensorFlow's step statistics."""

import ctypes
import dataclasses
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf

from tf_octet.frontend import paths
from tf_octet.ir.graph import Array
from tf_octet.ops.library import library_path

Shape = tuple[int, ...]

# The axes of an op's weights that one output sums over.
_SUMMED_AXES = {
    "OctetConv2D": 3,
    "OctetDepthwiseConv2D": 2,
    "OctetMatMul": 1,
    "OctetDynamicMatMul": 1,
}
# These do no work, and an untraced call skips them.
_BOOKKEEPING = frozenset({"Const", "NoOp", "_Arg", "_Retval"})


@dataclasses.dataclass(frozen=True)
class NodeTime:
    """One node's work in one call. Only int8 layers and attention have `macs`."""

    name: str
    op: str
    output: Shape
    weights: Shape
    macs: int
    ms: float


def peak_macs() -> float:
    """Multiply-adds a second that one core reaches with the active kernel family."""
    function = ctypes.CDLL(library_path()).OctetPeakMacs
    function.restype = ctypes.c_double
    return float(function())


class Profiler:
    """Runs one signature in a session, TensorFlow's only public source of per-node shapes."""

    def __init__(self, path: Path, signature: str, inputs: Mapping[str, Array], threads: int):
        # One node at a time, so that the times add up.
        config = tf.compat.v1.ConfigProto(
            intra_op_parallelism_threads=threads,
            inter_op_parallelism_threads=1,
            device_count={"GPU": 0},
        )
        # At this level the library forms no chains, so each layer stays a node.
        config.graph_options.optimizer_options.opt_level = tf.compat.v1.OptimizerOptions.L0
        self._session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
        with self._session.graph.as_default():
            saved = tf.compat.v1.saved_model.load(self._session, ["serve"], paths.literal(path))
        ends = saved.signature_def[signature]
        self._feeds = {ends.inputs[name].name: value for name, value in inputs.items()}
        self._fetches = [output.name for output in ends.outputs.values()]
        self._micros: list[dict[str, int]] = []

    def warm_up(self) -> None:
        self._trace()

    def sample(self) -> None:
        """Records one call. A node in a loop counts once for each turn."""
        micros: dict[str, int] = defaultdict(int)
        for stats in _node_stats(self._trace()):
            micros[stats.node_name] += stats.op_end_rel_micros - stats.op_start_rel_micros
        self._micros.append(micros)

    def nodes(self) -> list[NodeTime]:
        """The median of the recorded calls for each node, in the order in which they run."""
        metadata = self._trace(output_partition_graphs=True)
        graph = {node.name: node for part in metadata.partition_graphs for node in part.node}
        shapes = {
            f"{stats.node_name}:{output.slot}": _shape(output.tensor_description.shape)
            for stats in _node_stats(metadata)
            for output in stats.output
        }
        result = []
        for name in self._micros[0]:
            node = graph.get(name)
            if node is None or node.op in _BOOKKEEPING:
                continue
            output, macs = shapes.get(f"{name}:0", ()), 0
            weights: Shape = ()
            if node.op in _SUMMED_AXES:
                weights = shapes[_tensor(node.input[1])]
                macs = math.prod(output) * math.prod(weights[: _SUMMED_AXES[node.op]])
            elif node.op in ("OctetLSTM", "OctetGRU"):
                weights = shapes[_tensor(node.input[1])]
                macs = math.prod(shapes[_tensor(node.input[0])]) * weights[0]
            elif node.op == "OctetAttention":
                key_size, value_size = node.attr["key_size"].i, node.attr["value_size"].i
                pairs = math.prod(output) // value_size * shapes[_tensor(node.input[1])][1]
                macs = pairs * (key_size + value_size)
            ms = statistics.median(micros.get(name, 0) for micros in self._micros) / 1000
            result.append(NodeTime(_layer_name(name), node.op, output, weights, macs, ms))
        return result

    def _trace(self, **options: bool) -> Any:
        metadata = tf.compat.v1.RunMetadata()
        level = tf.compat.v1.RunOptions.SOFTWARE_TRACE
        run_options = tf.compat.v1.RunOptions(trace_level=level, **options)
        self._session.run(self._fetches, self._feeds, run_options, metadata)
        return metadata


def _node_stats(metadata: Any) -> list[Any]:
    found = [stats for device in metadata.step_stats.dev_stats for stats in device.node_stats]
    return sorted(found, key=lambda stats: stats.all_start_micros)


def _tensor(name: str) -> str:
    return name if ":" in name else f"{name}:0"


def _shape(proto: Any) -> Shape:
    return tuple(dim.size for dim in proto.dim)


def _layer_name(node_name: str) -> str:
    """Drops the scopes that inlined function calls add."""
    *scopes, name = node_name.split("/")
    return "/".join([*(scope for scope in scopes if "PartitionedCall" not in scope), name])
