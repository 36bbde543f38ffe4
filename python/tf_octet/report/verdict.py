"""Words for the report's first question: can this model be shipped?"""

from __future__ import annotations

from tf_octet.evaluate.fidelity import LIMIT_DB
from tf_octet.plan.mend import GOOD_DB, USELESS_DB
from tf_octet.report.rows import Contents, Output, Speed, Verdict

_CLOSENESS = (
    (40, "very close to float"),
    (GOOD_DB, "close to float"),
    (USELESS_DB, "noticeably different from float"),
    (-LIMIT_DB, "far from float"),
)
# Ratios nearer to 1 are within the noise of a timing.
_CLEAR_RATIO = 1.15
_MOSTLY_INT8 = 0.9
_DOMINANT_SHARE = 0.3
_MOST_OUTPUTS = 8


def headline(report: Contents, verdict: Verdict) -> str:
    parts = [_ratio(verdict.float_bytes, verdict.int8_bytes, "smaller", "larger", "the same size")]
    if verdict.speed:
        parts.append(_speed_up(verdict.speed))
    parts.append("accuracy not measured" if report.sqnr is None else _closeness(report.sqnr))
    return f"{verdict.name} in int8: {', '.join(parts)}."


def lines(report: Contents, verdict: Verdict) -> list[tuple[str, str]]:
    """A label and a sentence each."""
    sizes = f"{_size(verdict.int8_bytes)} of weights, from {_size(verdict.float_bytes)} in float."
    found = [("Size", sizes), ("Speed", _times(verdict.speed))]
    outputs = sorted(verdict.outputs, key=lambda y: LIMIT_DB if y.sqnr is None else y.sqnr)
    found += [("Output", f"{y.name} {_fidelity(y, report)}.") for y in outputs[:_MOST_OUTPUTS]]
    if more := len(outputs[_MOST_OUTPUTS:]):
        found.append(("Output", f"The JSON report has {more} more."))
    return [*found, ("Next", _next_step(report, verdict))]


def _ratio(before: float, after: float, less: str, more: str, same: str) -> str:
    if not (before and after) or 1 / _CLEAR_RATIO < before / after < _CLEAR_RATIO:
        return f"about {same}"
    return f"{max(before / after, after / before):.1f} times {less if after < before else more}"


def _speed_up(speed: Speed) -> str:
    return _ratio(speed.float_ms, speed.int8_ms, "faster", "slower", "as fast")


def _closeness(sqnr: float) -> str:
    return next(words for least, words in _CLOSENESS if sqnr >= least)


def _size(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def _times(speed: Speed | None) -> str:
    if speed is None:
        return "Not measured. The command tf-octet bench times a saved model."
    return (
        f"{speed.int8_ms:.2f} ms a call, from {speed.float_ms:.2f} ms in float, at batch "
        f"{speed.batch} on the CPU that converted it ({speed.isa})."
    )


def _fidelity(output: Output, report: Contents) -> str:
    if output.agreement is not None:
        return f"equals float in {output.agreement:.1%} of its values"
    if output.sqnr is None:
        source = "" if report.sqnr is None else f", which are {_closeness(report.sqnr)}"
        return f"is judged by the scores that it comes from{source}"
    if abs(output.sqnr) >= LIMIT_DB:
        return "equals float" if output.sqnr > 0 else "is not finite, or is all noise"
    error = f"{100 * 10 ** (-output.sqnr / 20):.2g}%" if output.sqnr > 0.05 else "100% or more"
    words = _closeness(output.sqnr)
    return f"is {words}: its error is {error} of its size (SQNR {output.sqnr:.1f} dB)"


def _next_step(report: Contents, verdict: Verdict) -> str:
    if report.sqnr is None:
        return "Convert with about 100 real samples, which lower the error and measure it."
    if not report.int8_fraction:
        return "Keep the float model, unless you can remove a cause under Float layers or Notes."
    if verdict.is_language_model:
        return "Compare generated text or perplexity on your own prompts. SQNR is harsh on logits."
    if report.sqnr < GOOD_DB:
        if verdict.fast:
            return "Convert without fast=True, which costs accuracy."
        if report.worst and report.worst[0].error_share >= _DOMINANT_SHARE:
            return f"{report.worst[0].name} causes the most error. {report.worst[0].advice}"
        return f"Check your own metric on other data. If it drops, pass min_sqnr={GOOD_DB:g}."
    if verdict.speed and verdict.speed.float_ms < _CLEAR_RATIO * verdict.speed.int8_ms:
        if report.int8_fraction < _MOSTLY_INT8:
            return "Much of the work stayed float. The causes are under Float layers."
        return "Time the batch size that you serve, with tf-octet bench --batch N --layers."
    return "Check it on other data, with tf-octet compare or your own metric, and ship it."
