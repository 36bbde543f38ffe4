"""Converts one member of each family in keras.applications, and compares it with float."""

import sys

from benchmarks.harness import Row, Run, make_parser
from benchmarks.models import APPLICATIONS
from benchmarks.runtimes import FLOAT
from benchmarks.tables import cell, print_table

_PHOTOS = 16


def _timing_cells(source: Row, row: Row, setting: str) -> list[str]:
    before, after = source["ms"].get(setting), row["ms"].get(setting)
    return [cell(before, ".1f"), cell(after, ".1f"), cell(before, ".1f", after)]


def main() -> int:
    parser = make_parser(__doc__, "applications", list(APPLICATIONS))
    parser.add_argument("--fast", action="store_true", help="convert in the fast mode")
    parser.set_defaults(rounds=3)
    args = parser.parse_args()
    ours = "octet-fast" if args.fast else "octet"
    run = Run(args, [FLOAT, ours])
    run.measure_photos(_PHOTOS, _PHOTOS, _PHOTOS)

    headers = ["Model", "int8 fraction", "SQNR, dB"]
    for setting in run.settings:
        headers += [f"Float, ms ({setting})", "int8, ms", "Speed-up"]
    lines = []
    for model, rows in run.rows.items():
        if {FLOAT, ours} <= rows.keys():
            row = rows[ours]
            lines.append(
                [model, cell(row["int8_fraction"], ".3f"), cell(row.get("sqnr_db"), ".1f")]
            )
            for setting in run.settings:
                lines[-1] += _timing_cells(rows[FLOAT], row, setting)
    print_table(headers, lines)
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
