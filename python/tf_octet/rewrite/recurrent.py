"""Replaces the loop of an LSTM or a GRU with one product over all steps, and one fused node."""

from __future__ import annotations

from typing import NamedTuple

import tensorflow as tf

from tf_octet.ir.control import Loop
from tf_octet.ir.editor import Editor, rewrite
from tf_octet.ir.graph import Graph, Tensor, constant
from tf_octet.ir.sizes import Sizes
from tf_octet.ir.stock import Stock
from tf_octet.operators.recurrent import Recurrent
from tf_octet.rewrite.cells import Cell, Formulas
from tf_octet.rewrite.scans import Scan


class _Layer(NamedTuple):
    scan: Scan
    cell: Cell
    mask: Tensor | None


def fuse_recurrent(graph: Graph) -> Graph:
    loops = [node for node in graph.nodes if isinstance(node, Loop) and not node.float_reason]
    if not loops:
        return graph
    sizes, producers = Sizes(graph), graph.links().producer
    scans = {loop.output: Scan.of(loop, producers, sizes) for loop in loops}
    layers = {key: scan and _layer(scan) for key, scan in scans.items()}

    def fuse(loop: Loop, editor: Editor) -> list[Tensor] | None:
        layer = layers.get(loop.output)
        return _replace(loop, layer, editor) if layer else None

    return rewrite(rewrite(graph, Loop, fuse), Stock, _without_list)


def _without_list(node: Stock, editor: Editor) -> Tensor | None:
    if node.op != "TensorListStack":
        return None
    items = editor.stock(node.inputs[0], "TensorListFromTensor")
    return items.inputs[0] if items else None


def _layer(scan: Scan) -> _Layer | None:
    """The loop's cell, if all that the loop gives follows from the states."""
    formulas = Formulas(scan.body, [t for t in (*scan.items, *scan.carried) if t.rank == 2])
    for h, (mask, next_h, _) in scan.carried.items():
        cell = formulas.cell(h, next_h)
        if not cell or cell.x not in scan.items or not set(cell.states) <= set(scan.carried):
            continue
        wanted = dict.fromkeys(scan.carried, formulas.of[next_h])
        wanted |= dict.fromkeys(cell.states[1:], cell.carry or {})
        follows = all(
            (update.mask, formulas.of.get(update.new)) == (mask, wanted[variable])
            and update.otherwise in (None, variable)
            for variable, update in scan.carried.items()
        )
        shown = all(
            (row.mask, row.new) == (mask, next_h) and _is_filler(scan, cell, row.otherwise)
            for row, _ in scan.written.values()
        )
        if follows and shown:
            return _Layer(scan, cell, mask)
    return None


def _is_filler(scan: Scan, cell: Cell, tensor: Tensor | None) -> bool:
    """Whether a masked step's output is zero, an invariant or an earlier output."""
    if tensor is None or tensor in scan.carried:
        return tensor not in cell.states[1:]
    return tensor in scan.invariants or (tensor.value is not None and (tensor.rank or 0) <= 2)


def _replace(loop: Loop, layer: _Layer, editor: Editor) -> list[Tensor]:
    scan, cell, _ = layer
    outer = dict(zip(scan.body.inputs, loop.inputs, strict=True))

    def sequence(item: Tensor) -> Tensor:
        items = editor.producer(outer[scan.items[item]])
        assert items is not None
        return items.inputs[0]

    x, units, count = sequence(cell.x), len(cell.weights), len(cell.states)
    kernel = [constant(array, tf.float32) for array in (cell.input_weights, cell.input_bias)]
    inputs = editor.trace(loop, lambda x, w, b: tf.matmul(x, w) + b, x, *kernel)
    inputs += [outer[state] for state in cell.states]
    masks = [sequence(layer.mask)] if layer.mask else []
    inputs += [editor.trace(loop, lambda mask: mask[..., 0], mask)[0] for mask in masks]
    steps, batch = (x.shape or (None, None))[:2]
    shape = (None if steps is None else steps + count, None if batch == 1 else batch, units)
    rows = editor.build(
        Recurrent,
        loop,
        inputs,
        outputs=[Tensor(loop.name, tf.float32, shape)],
        cell=cell.kind,
        weights=cell.weights,
        bias=cell.bias,
    )

    def outputs(filler: Tensor | None, last_only: bool) -> Tensor:
        """`h` after each step, or what the loop shows in its place at a masked one."""

        def function(rows: tf.Tensor, *masking: tf.Tensor) -> tf.Tensor:
            h = rows[-count - 1 : -count] if last_only else rows[:-count]
            if not masking:
                return h
            mask, otherwise = masking
            if filler in scan.carried:  # It holds `h` once a step was not masked.
                mask = tf.cumsum(tf.cast(mask, tf.int32)) > 0
            return tf.where(mask[-1:] if last_only else mask, h, otherwise)

        masking = (
            []
            if filler is None or filler is cell.states[0]
            else [*masks, outer.get(filler, filler)]
        )
        return editor.trace(loop, function, rows, *masking)[0]

    def result(variable: Tensor) -> Tensor:
        if variable in cell.states:
            index = cell.states.index(variable) - count
            return editor.trace(loop, lambda rows: rows[index], rows)[0]
        if variable in scan.carried:
            last = outputs(scan.carried[variable].otherwise, True)
            return editor.trace(loop, lambda last: last[0], last)[0]
        if variable in scan.written:
            row, last_only = scan.written[variable]
            return editor.trace(loop, _as_list, outputs(row.otherwise, last_only))[0]
        if variable in scan.counters:
            return editor.trace(loop, lambda x: tf.shape(x, variable.dtype)[0], x)[0]
        return outer[variable]

    return list(map(result, scan.body.inputs))


def _as_list(rows: tf.Tensor) -> tf.Tensor:
    return tf.raw_ops.TensorListFromTensor(tensor=rows, element_shape=-1)
