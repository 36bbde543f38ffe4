"""The entry point: import, simplify, calibrate and plan, lower, export."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from tf_octet.calibrate import samples
from tf_octet.evaluate.goals import meet_budget
from tf_octet.evaluate.oracle import Oracle, check_rewrites
from tf_octet.model.assemble import assemble
from tf_octet.model.quantized import QuantizedModel
from tf_octet.plan import budget, choose
from tf_octet.plan.without_data import plan_without_data
from tf_octet.report import Report, advice, build_report
from tf_octet.rewrite.prepare import prepare


def quantize(
    model: Any,
    data: Any = None,
    *,
    keep_float: str | Iterable[str] = (),
    max_samples: int = 256,
    fast: bool = False,
    min_sqnr: float | None = None,
    metric: Callable[[QuantizedModel], float] | None = None,
    max_drop: float | None = None,
    progress: bool = False,
) -> QuantizedModel:
    """Converts a float model to int8. The float model is left as it was.

    Args:
        model: A Keras model, `tf.Module`, `tf.function` or concrete function, or the path of a
            `.keras` file, an `.h5` file or a SavedModel folder.
        data: Real inputs to calibrate on: an array of samples, or an iterable of batches such as
            a `tf.data.Dataset`. Labels are ignored. Without data, only matrix products and
            embedding tables become int8, and less accurately.
        keep_float: Layer names, Keras layer classes, op types or globs of them, to leave in float.
        max_samples: Reading stops after this many samples, so `data` may be endless.
        fast: Skips the costly parts of calibration, at some loss of accuracy.
        min_sqnr: A budget in dB. Layers return to float until every output reaches it on `data`.
        metric: A budget of your own, with `max_drop`. It gets a model of the kind that `quantize`
            returns, and gives a score of which more is better.
        max_drop: How far the metric may fall below its score for the float model.
        progress: Shows progress bars.

    Raises:
        ValueError: The data is empty or does not fit, a pattern matches nothing, or the budget
            leaves no layer in int8.
        TypeError: `model` is none of the above.
        FileNotFoundError: There is no model at the path.

    Warns:
        QuantizationWarning: An output ends under 20 dB, or is not finite where the float one is.
    """
    if not isinstance(max_samples, numbers.Integral) or max_samples < 1:
        raise ValueError(f"max_samples must be a positive integer, not {max_samples!r}.")
    wanted = budget.Budget(min_sqnr, metric, max_drop)
    if wanted and data is None:
        raise ValueError("A budget needs data to rank the layers on.")
    patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float or ())
    prepared = prepare(model, data, patterns, max_samples)
    if data is None:
        plan = plan_without_data(prepared.graph)
        report = build_report(prepared.graph, plan, None, notes=[advice.WITHOUT_DATA])
        return assemble(prepared, plan, report)
    effort, original, batches = (
        choose.FAST if fast else choose.FULL,
        prepared.original,
        prepared.batches,
    )
    oracle = Oracle(original, samples.spread(prepared.graph, batches, effort.probed_samples))
    prepared, notes = check_rewrites(prepared, oracle)
    original.state.reset()
    planner = choose.Planner(prepared.graph, batches, effort, progress)
    outcome = None
    if wanted:
        outcome = meet_budget(
            wanted, planner, original, batches, lambda p: assemble(prepared, p, Report())
        )
    plan = outcome.plan if outcome else planner.plan()
    notes += [*planner.statistics.notes(), *advice.on_constant_inputs(prepared.specs, batches)]
    report = build_report(
        prepared.graph, plan, oracle, notes=notes, budget=outcome, progress=progress
    )
    if (message := advice.on_result(report)) and not oracle.is_random:
        warnings.warn(message, advice.QuantizationWarning, stacklevel=2)
    return assemble(prepared, plan, report)
