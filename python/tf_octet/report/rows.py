"""The contents of a report, apart from the forms that show them."""

from __future__ import annotations

import dataclasses

# A node is named among the worst if it causes at least this part of the error.
_NOTABLE_SHARE = 0.05
# Or half as much as the worst, unless mending it would gain under 0.1 dB.
_LEAST_SHARE = 0.02
_MOST_WORST = 3


@dataclasses.dataclass(frozen=True)
class Row:
    """One layer, or one op without weights.

    Attributes:
        name: The Keras name, or the op's name outside Keras.
        kind: What it does, such as "Conv".
        weighted: Whether it sums products or is an embedding table.
        int8: Whether it runs in int8.
        reason: Why it stays float, or None.
        multiply_adds: For one sample.
        own_sqnr: In dB, of its result when it alone rounds its inputs and weights. None in float.
        accumulated_sqnr: In dB, of its result in the converted model. None in a loop.
        error_share: Its part of the error at the model's outputs, 0 to 1.
        clipped: The part of its input values that lie outside their range, 0 to 1.
        low: The least of its results in the float model.
        high: The greatest.
        histogram: Counts of a sample of those results, in equal bins from `low` to `high`.
        advice: What to try, for the worst layers.
        row_scales: Whether it finds a scale for each row of its input at run time.
        weight_bits: 8 or 4, if it is an int8 layer with weights.
    """

    name: str
    kind: str
    weighted: bool
    int8: bool
    reason: str | None
    multiply_adds: int
    own_sqnr: float | None
    accumulated_sqnr: float | None
    error_share: float
    clipped: float
    low: float
    high: float
    histogram: tuple[int, ...]
    advice: str | None = None
    row_scales: bool = False
    weight_bits: int = 8


@dataclasses.dataclass(frozen=True)
class Output:
    """How one output follows the float model's on the calibration data.

    Attributes:
        name: Its key, or its number.
        sqnr: In dB, unless it is discrete or was selected by scores.
        agreement: The share of equal values, 0 to 1, if it is discrete.
    """

    name: str
    sqnr: float | None
    agreement: float | None


@dataclasses.dataclass(frozen=True)
class Speed:
    """The median call of both models, on the CPU that converted them.

    Attributes:
        float_ms: Milliseconds for the float model.
        int8_ms: Milliseconds for the int8 model.
        batch: The number of samples in a call.
        isa: The family of kernels that ran.
    """

    float_ms: float
    int8_ms: float
    batch: int
    isa: str


@dataclasses.dataclass(frozen=True)
class Verdict:
    """What the report opens with.

    Attributes:
        name: The float model's.
        float_bytes: The size of its weights, with 16-bit ones counted as float32.
        int8_bytes: The size of the result's weights and scales.
        outputs: Empty without data.
        fast: Whether the costly accuracy steps were skipped.
        is_language_model: Whether its outputs are logits for the next token.
        speed: None without data. Reports are equal whatever their speeds.
    """

    name: str
    float_bytes: int
    int8_bytes: int
    outputs: tuple[Output, ...] = ()
    fast: bool = False
    is_language_model: bool = False
    speed: Speed | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass(frozen=True)
class Contents:
    """Everything that a report knows.

    Attributes:
        rows: The weighted layers and the other int8 ops that compute, in running order.
        sqnr: In dB, of the worst output on calibration samples.
        samples: The number of samples behind the rows' figures.
        notes: Sentences on the budget, the data and whatever else stayed float.
        verdict: Size, speed and fidelity. A model that an older release saved has none.
    """

    rows: tuple[Row, ...] = ()
    sqnr: float | None = None
    samples: int = 0
    notes: tuple[str, ...] = ()
    verdict: Verdict | None = None

    @property
    def layers(self) -> tuple[Row, ...]:
        """A row for each weighted layer, in running order."""
        return tuple(row for row in self.rows if row.weighted)

    @property
    def int8_fraction(self) -> float:
        """The share of multiply-adds done in int8, 0 to 1.

        Without data, a free dimension counts as 1, which understates the work of attention.
        """
        total = sum(row.multiply_adds for row in self.rows)
        return sum(row.multiply_adds for row in self.rows if row.int8) / total if total else 0.0

    @property
    def worst(self) -> tuple[Row, ...]:
        """Up to three rows that cause most of the error, the worst first."""
        ranked = sorted(self.rows, key=lambda row: -row.error_share)[:_MOST_WORST]
        least = min(_NOTABLE_SHARE, ranked[0].error_share / 2) if ranked else 0
        return tuple(row for row in ranked if row.error_share > max(least, _LEAST_SHARE))
