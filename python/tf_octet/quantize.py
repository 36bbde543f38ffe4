"""The entry point: import, simplify, calibrate and plan, lower, export."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from tf_octet.backend.export import Export, export
from tf_octet.backend.sampling import sampled_batches
from tf_octet.calibrate.progress import is_watched
from tf_octet.evaluate.oracle import Oracle, check_rewrites
from tf_octet.evaluate.survey import Survey
from tf_octet.evaluate.trials import Trials
from tf_octet.frontend.data import check_limit
from tf_octet.frontend.endpoint import Source
from tf_octet.frontend.interface import CALL
from tf_octet.frontend.sources import open_source
from tf_octet.ir.plan import Plan
from tf_octet.model import generator
from tf_octet.model.outputs import attribute_names
from tf_octet.model.quantized import QuantizedModel
from tf_octet.ops import devices
from tf_octet.plan.budget import Budget
from tf_octet.plan.choose import FAST, FULL, Effort, Planner
from tf_octet.plan.without_data import plan_without_data
from tf_octet.report import Report, advice, build_report
from tf_octet.report.build import measured_verdict, sized_verdict
from tf_octet.rewrite.prepare import Prepared, prepare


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
    progress: bool | None = None,
    inputs: str | Sequence[str] | Mapping[str, str] | None = None,
    outputs: str | Sequence[str] | Mapping[str, str] | None = None,
    weight_bits: int = 8,
) -> QuantizedModel:
    """Converts a float model to int8. The float model is left as it was.

    Without a budget, the few layers that ruin an output, if there are any, stay float.

    Args:
        model: A Keras model, `tf.Module`, `tf.function` or concrete function, or the path of a
            `.keras` file, an `.h5` file, a SavedModel folder or a frozen graph's `.pb` file.
        data: Real inputs to calibrate on: an array of samples, or an iterable of batches such as
            a `tf.data.Dataset`. Labels are ignored. Without data, only matrix products and
            embedding tables become int8, and less accurately, unless the model comes from
            quantization-aware training, or is a keras-hub language model, which samples its own.
        keep_float: Layer names, Keras layer classes, op types or globs of them, to leave in float.
        max_samples: Reading stops after this many samples, so `data` may be endless.
        fast: Skips the costly parts of calibration, at some loss of accuracy.
        min_sqnr: A budget in dB. Layers return to float until every output reaches it on `data`.
        metric: A budget of your own, with `max_drop`. It gets a model of the kind that `quantize`
            returns, and gives a score of which more is better.
        max_drop: How far the metric may fall below its score for the float model.
        progress: Whether to show progress bars. By default, on a terminal or in a notebook.
        inputs: The names of a frozen graph's input tensors. By default, its placeholders.
        outputs: The same for its outputs. By default, the tensors that nothing reads.
        weight_bits: With 4, most matrix products and embedding tables get 4-bit weights.

    Raises:
        ValueError: The data is empty or does not fit, a pattern matches nothing, or the budget
            leaves no layer in int8.
        TypeError: `model` is none of the above.
        FileNotFoundError: There is no model at the path.

    Warns:
        QuantizationWarning: An output ends under 20 dB (10 with 4-bit weights) or is not finite
            where the float one is, or every layer had to stay float.
    """
    check_limit(max_samples)
    if weight_bits not in (4, 8):
        raise ValueError(f"weight_bits must be 8 or 4, not {weight_bits!r}.")
    wanted = Budget(min_sqnr, metric, max_drop)
    if wanted and data is None:
        raise ValueError("A budget needs data to rank the layers on.")
    patterns = [keep_float] if isinstance(keep_float, str) else list(keep_float or ())
    shown, narrow = is_watched() if progress is None else progress, weight_bits == 4
    with devices.as_without_gpu():
        source, data = open_source(model, data, inputs, outputs)
        prepared = prepare(source, data, patterns, max_samples)
        if data is None and source.language:
            batches = sampled_batches(prepared.graph, source.language.longest, max_samples)
            prepared = dataclasses.replace(prepared, batches=batches)
        if data is None and not source.language:
            result = _without_data(prepared, narrow)
        else:
            notes = [advice.SELF_SAMPLED] * (data is None)
            result = _with_data(prepared, wanted, fast, narrow, shown, notes)
    if devices.has_usable_gpu():  # The weights go where the model will run.
        return _model(source, export(result.prepared, result.plan), result.report)
    return _model(source, result.exported, result.report)


class _Result(NamedTuple):
    prepared: Prepared
    plan: Plan
    exported: Export
    report: Report


def _without_data(prepared: Prepared, narrow: bool) -> _Result:
    plan = plan_without_data(prepared.graph, narrow)
    survey, exported = Survey(prepared.graph, plan, prepared.original.state), export(prepared, plan)
    notes = [advice.FROM_TRAINING if plan.encodings else advice.WITHOUT_DATA]
    report = build_report(survey, {}, sized_verdict(prepared, exported), notes)
    return _Result(prepared, plan, exported, report)


def _with_data(
    prepared: Prepared, wanted: Budget, fast: bool, narrow: bool, progress: bool, last: list[str]
) -> _Result:
    """`last` are notes for the end of the report."""
    source, oracle = prepared.source, Oracle(prepared, prepared.batches, progress)
    effort = dataclasses.replace(FAST if fast else FULL, language=bool(source.language))
    prepared, planner, notes = _calibrate(prepared, oracle, effort, progress)
    trials = Trials(prepared, oracle, planner, progress)
    outcome = None
    if wanted:
        outcome = trials.meet(wanted, lambda each: _model(source, each, Report()), narrow)
    plan, mended = (outcome.plan, []) if outcome else trials.default(narrow)

    on_data = planner.statistics.notes()
    notes += [*mended, *on_data, *advice.on_constant_inputs(prepared.specs, prepared.batches)]
    notes += [advice.ESTIMATED] * trials.estimates + last
    verdict = measured_verdict(prepared, trials, plan, fast)
    report = build_report(trials.survey(plan), trials.scores(plan), verdict, notes, outcome)
    if (message := advice.on_result(report, on_data)) and not oracle.is_random:
        warnings.warn(message, advice.QuantizationWarning, stacklevel=3)
    return _Result(prepared, plan, trials.export(plan), report)


def _calibrate(
    prepared: Prepared, oracle: Oracle, effort: Effort, progress: bool
) -> tuple[Prepared, Planner, list[str]]:
    """One run over the data calibrates and checks the rewrites, unless one of them is wrong."""

    def planner_of(each: Prepared) -> Planner:
        oracle.state.reset()
        return Planner(each.graph, each.batches, effort, progress)

    planner = planner_of(prepared)
    checked, notes = check_rewrites(prepared, oracle, planner.statistics.outputs)
    return checked, planner if checked is prepared else planner_of(checked), notes


def _model(source: Source, exported: Export, report: Report) -> QuantizedModel:
    module = exported.module
    report = dataclasses.replace(report, notes=(*report.notes, *exported.notes))
    call = module.interfaces[CALL]
    parameters, attributes = list(call.parameters), attribute_names(call.outputs)
    # What a metric gets for the float model cannot generate.
    language = source.language if hasattr(module.root, "generate") else None
    preprocessor = generator.describe(language.preprocessor) if language else None
    return QuantizedModel(
        module.root, module.signatures, parameters, report, attributes, source.serving, preprocessor
    )
