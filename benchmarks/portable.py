"""Compares a portable save with the float model, in a process that never loads the plugin."""

import sys

from benchmarks.cache import Cache
from benchmarks.harness import Run, make_parser
from benchmarks.models import TRAINED
from benchmarks.photos import list_photos
from benchmarks.runtimes import FLOAT, RUNTIMES
from benchmarks.tables import cell, print_table


def main() -> int:
    args = make_parser(__doc__, "peers", ["resnet18"], TRAINED).parse_args()
    calibration = list_photos(args.photos / "calibration", 100)
    validation = list_photos(args.photos / "validation", 500)
    run = Run(args, [FLOAT, "octet-portable"])
    run.measure([Cache(args.cache, model, calibration, validation) for model in args.models])
    times = [f"ms ({setting})" for setting in run.settings]
    lines = [
        [
            model,
            RUNTIMES[runtime].title,
            *(cell(row["ms"].get(setting), ".1f") for setting in run.settings),
            cell(row["file_bytes"], ".1f", 1e6),
            cell(row.get("sqnr_db"), ".1f"),
        ]
        for model, rows in run.rows.items()
        for runtime, row in rows.items()
    ]
    print_table(["Model", "Runtime", *times, "File, MB", "SQNR against float, dB"], lines)
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
