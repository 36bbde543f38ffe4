"""The report as TensorBoard summaries."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from tf_octet.frontend import naming
from tf_octet.ops import Ops
from tf_octet.report.rows import Contents, Row

Summary = tf.compat.v1.Summary

_SCALARS = ("low", "high", "own_sqnr", "accumulated_sqnr", "error_share", "clipped")


def write(report: Contents, logdir: str, step: int) -> None:
    totals = _scalars("model", report, ("sqnr", "int8_fraction"))
    parts = [Summary(value=totals)]
    prefixes = naming.distinct(f"layers/{row.name}" for row in report.rows)
    for prefix, row in zip(prefixes, report.rows, strict=True):
        parts.append(Summary(value=_scalars(prefix, row, _SCALARS) + _histogram(prefix, row)))
    serialized = [tf.constant(part.SerializeToString()) for part in parts]
    merged = Ops.create().summary.merge_summary(serialized).summary
    writer = tf.summary.create_file_writer(logdir)
    with writer.as_default(), tf.summary.record_if(True):
        tf.summary.experimental.write_raw_pb(merged, step=step)
    writer.close()


def _scalars(prefix: str, source: object, names: Iterable[str]) -> list[tf.compat.v1.Summary.Value]:
    values = {f"{prefix}/{name}": getattr(source, name) for name in names}
    return [Summary.Value(tag=tag, simple_value=v) for tag, v in values.items() if v is not None]


def _histogram(prefix: str, row: Row) -> list[tf.compat.v1.Summary.Value]:
    if not row.histogram:
        return []
    counts = np.array(row.histogram, np.float64)
    edges = np.linspace(row.low, row.high, len(counts) + 1)
    centres = (edges[:-1] + edges[1:]) / 2
    histogram = tf.compat.v1.HistogramProto(
        min=row.low,
        max=row.high,
        num=counts.sum(),
        sum=counts @ centres,
        sum_squares=counts @ centres**2,
        bucket_limit=edges[1:],
        bucket=counts,
    )
    return [Summary.Value(tag=f"{prefix}/values", histo=histogram)]
