"""Writes keras-hub's BERT, DistilBERT and ViT as the ONNX graphs that the peers are tuned for.

tf2onnx keeps Keras's Einsum projections, which ONNX Runtime neither fuses nor quantizes. The plain
form here is spelled as a PyTorch export is. The fused form holds the ops that ONNX Runtime's
transformer optimizer makes of such an export. Both take their weights from the Keras model.
"""

from pathlib import Path
from typing import Any

import keras_hub
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from benchmarks.inputs import Inputs, batches, named
from benchmarks.photos import Floats

_MICROSOFT = "com.microsoft"
_MASKED_SCORE = -10000.0
# Of the output's norm. Float rounding stays well below this, and the wrong kind of GELU does not.
_TOLERANCE = 1e-4

# An op's input: another op's output, or a constant.
Value = str | np.ndarray
Weights = list[Floats]


class _Graph:
    def __init__(self, fused: bool, epsilon: float) -> None:
        self.fused = fused
        self.epsilon = epsilon
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def op(self, kind: str, *inputs: Value, **attributes: Any) -> str:
        name = f"{kind}_{len(self.nodes)}"
        names = [x if isinstance(x, str) else self._constant(x) for x in inputs]
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def _constant(self, array: np.ndarray) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name

    def dense(self, x: str, kernel: Floats, bias: Floats) -> str:
        product = self.op("MatMul", x, kernel.reshape(-1, bias.size))
        return self.op("Add", product, bias.ravel())

    def norm(self, x: str, weights: Weights) -> str:
        return self.op("LayerNormalization", x, *weights, epsilon=self.epsilon)

    def add_and_norm(self, x: str, y: str, weights: Weights) -> tuple[str, str]:
        """The sum, and the normalized sum."""
        if not self.fused:
            total = self.op("Add", x, y)
            return total, self.norm(total, weights)
        result = self.op(
            "SkipLayerNormalization", x, y, *weights, epsilon=self.epsilon, domain=_MICROSOFT
        )
        self.nodes[-1].output.extend(["", "", f"{result}_sum"])
        return f"{result}_sum", result

    def key_mask(self, padding_mask: str) -> str:
        """The mask as `attention` takes it: lengths, or what to add to the scores."""
        if self.fused:
            return self.op("ReduceSum", padding_mask, np.array([1]), keepdims=0)
        padded = self.op("Sub", _float(1), self.op("Cast", padding_mask, to=onnx.TensorProto.FLOAT))
        return self.op("Mul", self.op("Unsqueeze", padded, np.array([1, 2])), _float(_MASKED_SCORE))

    def attention(self, x: str, weights: Weights, mask: str = "") -> str:
        """`weights` holds the kernel and bias of the query, key, value and output."""
        kernels, biases = weights[0:6:2], weights[1:6:2]
        width, heads, depth = kernels[0].shape
        if self.fused:
            kernel = np.concatenate(kernels, axis=1).reshape(width, -1)
            bias = np.concatenate(biases).ravel()
            mixed = self.op("Attention", x, kernel, bias, mask, num_heads=heads, domain=_MICROSOFT)
            return self.dense(mixed, *weights[6:])
        query, key, value = (
            self.op("Reshape", self.dense(x, kernel, bias), np.array([0, 0, heads, depth]))
            for kernel, bias in zip(kernels, biases, strict=True)
        )
        query, value = (self.op("Transpose", y, perm=[0, 2, 1, 3]) for y in (query, value))
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[0, 2, 3, 1]))
        scores = self.op("Div", scores, _float(depth**0.5))
        if mask:
            scores = self.op("Add", scores, mask)
        mixed = self.op("MatMul", self.op("Softmax", scores, axis=-1), value)
        mixed = self.op("Transpose", mixed, perm=[0, 2, 1, 3])
        return self.dense(self.op("Reshape", mixed, np.array([0, 0, heads * depth])), *weights[6:])

    def feed_forward(self, x: str, weights: Weights, tanh_gelu: bool = False) -> str:
        x = self.dense(x, *weights[:2])
        if self.fused:
            x = self.op("FastGelu" if tanh_gelu else "Gelu", x, domain=_MICROSOFT)
        else:
            x = self.op("Gelu", x, approximate="tanh" if tanh_gelu else "none")
        return self.dense(x, *weights[2:])

    def first_token(self, x: str) -> str:
        return self.op("Gather", x, np.array(0), axis=1)


def _float(value: float) -> Floats:
    return np.array(value, np.float32)


def _embed(graph: _Graph, words: Floats, positions: Floats) -> str:
    """Not EmbedLayerNormalization, whose quantized form also rounds gamma and beta to 8 bits."""
    length = graph.op("Shape", "token_ids", start=1)
    positions_used = graph.op("Slice", positions, np.array([0]), length, np.array([0]))
    return graph.op("Add", graph.op("Gather", words, "token_ids"), positions_used)


def _encode_text(graph: _Graph, backbone: Any, embedded: str, tanh_gelu: bool) -> str:
    x = graph.norm(embedded, backbone.embeddings_layer_norm.get_weights())
    mask = graph.key_mask("padding_mask")
    for layer in backbone.transformer_layers:
        weights = layer.get_weights()
        # The sublayers are private. Their order is attention, both norms, then feed-forward.
        _, x = graph.add_and_norm(graph.attention(x, weights[:8], mask), x, weights[8:10])
        y = graph.feed_forward(x, weights[12:], tanh_gelu)
        _, x = graph.add_and_norm(y, x, weights[10:12])
    return x


def _bert_embedder(model: Any, fused: bool) -> _Graph:
    backbone = model.backbone
    graph = _Graph(fused, backbone.embeddings_layer_norm.epsilon)
    tables = (*backbone.token_embedding.get_weights(), *backbone.position_embedding.get_weights())
    segments = graph.op("Gather", *backbone.segment_embedding.get_weights(), "segment_ids")
    x = graph.op("Add", _embed(graph, *tables), segments)
    x = _encode_text(graph, backbone, x, tanh_gelu=True)
    mask = graph.op("Cast", "padding_mask", to=onnx.TensorProto.FLOAT)
    x = graph.op("Mul", x, graph.op("Unsqueeze", mask, np.array([2])))
    total = graph.op("ReduceSum", x, np.array([1]), keepdims=0)  # Normalizes as the mean does.
    graph.op("Div", total, graph.op("ReduceL2", total, np.array([1])))
    return graph


def _distilbert_classifier(model: Any, fused: bool) -> _Graph:
    backbone = model.backbone
    graph = _Graph(fused, backbone.embeddings_layer_norm.epsilon)
    x = _embed(graph, *backbone.embeddings.get_weights())
    x = graph.first_token(_encode_text(graph, backbone, x, tanh_gelu=False))
    x = graph.op("Relu", graph.dense(x, *model.pooled_dense.get_weights()))
    graph.dense(x, *model.output_dense.get_weights())
    return graph


def _embed_patches(graph: _Graph, layer: Any) -> str:
    """By MatMul, since ONNX Runtime's ConvInteger has no per-channel scales."""
    kernel, bias = layer.patch_embedding.get_weights()
    side, _, channels, width = kernel.shape
    rows, columns = (size // side for size in layer.image_size)
    x = graph.op("Reshape", "image", np.array([0, rows, side, columns, side * channels]))
    x = graph.op("Transpose", x, perm=[0, 1, 3, 2, 4])
    x = graph.dense(graph.op("Reshape", x, np.array([0, rows * columns, -1])), kernel, bias)
    shape = graph.op("Concat", graph.op("Shape", "image", end=1), np.array([1, width]), axis=0)
    x = graph.op("Concat", graph.op("Expand", layer.class_token.numpy(), shape), x, axis=1)
    return graph.op("Add", x, *layer.position_embedding.get_weights())


def _vit_classifier(model: Any, fused: bool) -> _Graph:
    _, patches, encoder = model.backbone.layers
    graph = _Graph(fused, encoder.layer_norm_epsilon)
    blocks = encoder.encoder_layers
    norms = [block.layer_norm_1 for block in blocks] + [encoder.layer_norm]
    x = _embed_patches(graph, patches)
    y = graph.norm(x, norms[0].get_weights())
    for block, next_norm in zip(blocks, norms[1:], strict=True):
        y = graph.attention(y, block.mha.get_weights())
        x, y = graph.add_and_norm(y, x, block.layer_norm_2.get_weights())
        y = graph.feed_forward(y, block.mlp.get_weights())
        x, y = graph.add_and_norm(y, x, next_norm.get_weights())
    graph.dense(graph.first_token(y), *model.output_dense.get_weights())
    return graph


_BUILDERS = {
    keras_hub.models.BertTextEmbedder: _bert_embedder,
    keras_hub.models.DistilBertTextClassifier: _distilbert_classifier,
    keras_hub.models.ViTImageClassifier: _vit_classifier,
}


def export(model: Any, inputs: Inputs, file: Path, *, fused: bool) -> None:
    """Writes the float graph, and checks it against `model` on the first two samples."""
    graph = _BUILDERS[type(model)](model, fused)
    sources = [
        helper.make_tensor_value_info(
            name,
            helper.np_dtype_to_tensor_dtype(x.dtype),
            ["batch", "tokens"] if isinstance(inputs, dict) else ["batch", *x.shape[1:]],
        )
        for name, x in named(inputs).items()
    ]
    result = helper.make_tensor_value_info(
        graph.nodes[-1].output[0], onnx.TensorProto.FLOAT, ["batch", model.output_shape[-1]]
    )
    proto = helper.make_graph(graph.nodes, file.stem, sources, [result], graph.constants)
    opsets = [helper.make_opsetid("", 20), helper.make_opsetid(_MICROSOFT, 1)]
    onnx.save(helper.make_model(proto, opset_imports=opsets, ir_version=9), file)

    batch = batches(inputs, 2)[0]
    expected = np.asarray(model(batch, training=False))
    session = ort.InferenceSession(file, providers=["CPUExecutionProvider"])
    error = np.linalg.norm(session.run(None, named(batch))[0] - expected) / np.linalg.norm(expected)
    if not error < _TOLERANCE:
        raise ValueError(f"The ONNX graph differs from the Keras model by {error:.1e} of its norm.")
