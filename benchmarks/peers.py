"""Compares tf-octet with float TensorFlow, OpenVINO, ONNX Runtime and LiteRT on the same models."""

import statistics
import sys

from benchmarks.harness import Row, Run, make_parser
from benchmarks.models import MAIN
from benchmarks.runtimes import CONVOLUTION_PEERS, FLOAT, OURS, PEERS, RUNTIMES, SIGNATURE
from benchmarks.tables import cell, print_table

_CALIBRATION_PHOTOS = 100
_VALIDATION_PHOTOS = 500
# Accuracy with random weights only shows that a conversion works, so fewer photos will do.
_SEEDED_VALIDATION_PHOTOS = 50


def speed_against_peers(rows: dict[str, Row], runtime: str, setting: str) -> float | None:
    """The fastest peer's time divided by `runtime`'s. Above 1 is ahead."""
    times = {name: row["ms"][setting] for name, row in rows.items() if setting in row["ms"]}
    peers = [ms for name, ms in times.items() if name in PEERS]
    return min(peers) / times[runtime] if peers and runtime in times else None


def _print_results(run: Run) -> None:
    headers = ["Model", "Runtime", *(f"ms ({setting})" for setting in run.settings)]
    headers += ["SQNR, dB", "Agreement", "File, MB", "Conversion, s", "Peak, GB", "int8 fraction"]
    lines = [
        [
            model,
            RUNTIMES[runtime].title,
            *(cell(row["ms"].get(setting), ".2f") for setting in run.settings),
            cell(row.get("sqnr_db"), ".1f"),
            cell(row.get("agreement"), ".1%"),
            cell(row["file_bytes"], ".1f", 1e6),
            cell(None if runtime == FLOAT else row["convert_s"], ".0f"),
            cell(None if runtime == FLOAT else row["peak_bytes"], ".1f", 1e9),
            cell(row.get("int8_fraction"), ".3f"),
        ]
        for model, rows in run.rows.items()
        for runtime, row in rows.items()
    ]
    print_table(headers, lines)


def print_ratios(run: Run) -> None:
    lines = []
    for runtime in OURS:
        for setting in run.settings:
            ratios = [speed_against_peers(rows, runtime, setting) for rows in run.rows.values()]
            if known := [ratio for ratio in ratios if ratio]:
                mean = statistics.geometric_mean(known) if known == ratios else None
                cells = [cell(ratio, ".2f") for ratio in (*ratios, mean)]
                lines.append([f"{RUNTIMES[runtime].title} ({setting})", *cells])
    if lines:
        print_table(["Speed against the fastest peer", *run.rows, "Geometric mean"], lines)


def main() -> int:
    parser = make_parser(__doc__, "peers", MAIN)
    parser.add_argument(
        "--runtimes",
        nargs="+",
        choices=[FLOAT, "octet", SIGNATURE, "octet-fast", *CONVOLUTION_PEERS],
        default=[FLOAT, "octet", SIGNATURE, *CONVOLUTION_PEERS],
        help="default: all but octet-fast",
    )
    args = parser.parse_args()
    run = Run(args, args.runtimes)
    run.measure_photos(_CALIBRATION_PHOTOS, _VALIDATION_PHOTOS, _SEEDED_VALIDATION_PHOTOS)
    _print_results(run)
    print_ratios(run)
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
