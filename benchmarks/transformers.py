"""Compares tf-octet with float TensorFlow, OpenVINO and ONNX Runtime on trained transformers."""

import argparse
import sys

from benchmarks import texts
from benchmarks.cache import Cache, TextCache
from benchmarks.harness import Run, make_parser
from benchmarks.models import TRANSFORMERS
from benchmarks.peers import print_ratios
from benchmarks.photos import list_photos
from benchmarks.runtimes import FLOAT, OURS, RUNTIMES, SIGNATURE, TRANSFORMER_PEERS
from benchmarks.tables import cell, print_table

_CALIBRATION = 100
_VALIDATION = 500
_TIMED = 64
_VALIDATION_BATCH = 4


def _cache(args: argparse.Namespace, model: str) -> Cache:
    if isinstance(TRANSFORMERS[model].preprocessing, texts.Tokenizing):
        reviews = texts.read_reviews()
        openings = texts.openings(reviews[: _CALIBRATION + _VALIDATION])
        return TextCache(
            args.cache,
            model,
            openings[:_CALIBRATION],
            openings[_CALIBRATION:],
            _VALIDATION_BATCH,
            timed=texts.filling_a_row(reviews[len(openings) :])[:_TIMED],
        )
    calibration = list_photos(args.photos / "calibration", _CALIBRATION)
    validation = list_photos(args.photos / "validation", _VALIDATION)
    return Cache(args.cache, model, calibration, validation, _VALIDATION_BATCH)


def _print_results(run: Run) -> None:
    headers = ["Model", "Runtime", *(f"ms ({setting})" for setting in run.settings), "SQNR, dB"]
    headers += ["Mean cosine", "Worst cosine", "Agreement", "File", "int8 fraction"]
    lines = [
        [
            model,
            RUNTIMES[runtime].title,
            *(cell(row["ms"].get(setting), ".1f") for setting in run.settings),
            cell(row.get("sqnr_db"), ".1f"),
            cell(row.get("mean_cosine"), ".4f"),
            cell(row.get("worst_cosine"), ".4f"),
            cell(row.get("agreement"), ".1%"),
            cell(row["file_bytes"], ".1%", row["float_weight_bytes"]),
            cell(row.get("int8_fraction"), ".3f"),
        ]
        for model, rows in run.rows.items()
        for runtime, row in rows.items()
    ]
    print_table(headers, lines)


def main() -> int:
    parser = make_parser(__doc__, "transformers", list(TRANSFORMERS), TRANSFORMERS)
    parser.add_argument(
        "--runtimes",
        nargs="+",
        choices=[FLOAT, *OURS, *TRANSFORMER_PEERS],
        default=[FLOAT, "octet", SIGNATURE, "octet-no-data", *TRANSFORMER_PEERS],
        help="default: all but octet-fast",
    )
    parser.set_defaults(batch=[1, 16])
    args = parser.parse_args()
    run = Run(args, args.runtimes)
    run.measure([_cache(args, model) for model in args.models])
    _print_results(run)
    print_ratios(run)
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
