"""min_sqnr, and metric with max_drop."""

import pytest
from converting import sqnr
from hard_layer import DATA, model_with_hard_layer

import tf_octet as octet
from tf_octet.plan.budget import _fewest


@pytest.fixture(scope="module")
def model():
    return model_with_hard_layer()


def float_layers(q):
    return [row.name for row in q.report.layers if not row.int8]


def test_min_sqnr_returns_only_the_hard_layer_to_float(model):
    q = octet.quantize(model, DATA, min_sqnr=30)
    assert float_layers(q) == ["hard"]
    assert q.report.sqnr == pytest.approx(sqnr(model(DATA), q(DATA)), abs=0.05)
    assert q.report.sqnr >= 30
    assert "budget" in q.report.layers[2].reason
    assert f"{1 - q.report.int8_fraction:.1%} of the multiply-adds to float" in str(q.report)


def test_a_metric_returns_only_the_hard_layer_to_float(model):
    def closeness(candidate):
        return -abs(candidate(DATA) - model(DATA)).numpy().mean()

    q = octet.quantize(model, DATA, metric=closeness, max_drop=0.01, fast=True)
    assert float_layers(q) == ["hard"]
    assert closeness(q) >= -0.01


def test_a_budget_that_holds_already_changes_nothing(model):
    q = octet.quantize(model, DATA, min_sqnr=0, fast=True)
    assert q.report.int8_fraction == 1
    assert "no weighted layer returned to float" in str(q.report)


@pytest.mark.parametrize("least", [100, 1000])
def test_a_budget_that_cannot_hold_says_so(model, least):
    with pytest.raises(ValueError, match=f"SQNR >= {least}, cannot hold"):
        octet.quantize(model, DATA[:8], min_sqnr=least, fast=True)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"metric": len}, ValueError, "go together"),
        ({"max_drop": 0.1}, ValueError, "go together"),
        ({"metric": "accuracy", "max_drop": 0.1}, TypeError, "function of a model"),
        ({"metric": len, "max_drop": -1}, ValueError, "negative"),
        ({"min_sqnr": float("nan")}, ValueError, "finite number"),
        ({"min_sqnr": "30"}, ValueError, "finite number"),
        ({"metric": lambda _: [1, 2], "max_drop": 1}, TypeError, "one number"),
        ({"metric": lambda _: float("nan"), "max_drop": 1}, ValueError, "nan for the float model"),
    ],
)
def test_bad_budgets_are_refused(model, options, error, message):
    with pytest.raises(error, match=message):
        octet.quantize(model, DATA[:8], fast=True, **options)


@pytest.mark.parametrize("needed", [[0], [1], [2, 4], [0, 1, 2], [3, 9], [10], list(range(11))])
def test_the_search_keeps_only_what_is_needed(needed):
    assert _fewest(list(range(11)), set(needed).issubset) == needed
