"""Compares a portable save with the float model and with the same model on the plugin."""

import sys

import numpy as np

from benchmarks.cache import Cache
from benchmarks.harness import Run, make_parser
from benchmarks.models import TRAINED
from benchmarks.photos import list_photos
from benchmarks.runtimes import FLOAT, RUNTIMES
from benchmarks.tables import cell, print_table

_PLUGIN, _PORTABLE = "octet", "octet-portable"


def _distance(cache: Cache) -> list[str]:
    plugin, portable = (cache.logits(name).astype(np.float64) for name in (_PLUGIN, _PORTABLE))
    with np.errstate(divide="ignore"):
        sqnr = 10 * np.log10(np.sum(plugin**2) / np.sum((plugin - portable) ** 2))
    same = [(plugin == portable).all(-1), plugin.argmax(-1) == portable.argmax(-1)]
    return [cache.model, f"{sqnr:.1f}", *(f"{share.mean():.1%}" for share in same)]


def main() -> int:
    args = make_parser(__doc__, "peers", ["resnet18"], TRAINED).parse_args()
    calibration = list_photos(args.photos / "calibration", 100)
    validation = list_photos(args.photos / "validation", 500)
    caches = [Cache(args.cache, model, calibration, validation) for model in args.models]
    run = Run(args, [FLOAT, _PLUGIN, _PORTABLE])
    run.measure(caches)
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
    if not (run.failures or args.no_accuracy):
        headers = ["Portable against the plugin", "SQNR, dB", "Same bits", "Same top class"]
        print_table(headers, [_distance(cache) for cache in caches])
    return run.finish()


if __name__ == "__main__":
    sys.exit(main())
