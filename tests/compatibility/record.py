"""Adds what is new to the record of the public surface and of saved models. Rewrites nothing."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import saved_models
import surface


def record_model(name):
    target = saved_models.SAVED / name
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, name)
        if made.suffix == ".zip":
            x = saved_models.RECIPES[name](made.with_suffix(""))
            shutil.make_archive(made.with_suffix(""), "zip", made.with_suffix(""))
        else:
            x = saved_models.RECIPES[name](made)
        outputs = saved_models.outputs(made, x)[0]
        target.parent.mkdir(exist_ok=True)
        np.savez_compressed(target.with_suffix(".npz"), x, *outputs)
        shutil.copy(made, target)
    print(f"{name}: recorded")


def main():
    current = {part: describe() for part, describe in surface.PARTS.items()}
    broken = [b for part in current for b in surface.breaks(surface.recorded(part), current[part])]
    if broken:
        raise SystemExit(
            "\n".join(["Nothing was recorded, since these are incompatible:", *broken])
        )

    for name in saved_models.RECIPES:
        if not (saved_models.SAVED / name).exists():
            record_model(name)
    covered = set().union(*map(saved_models.ops_in, saved_models.files()))
    if missing := [op.name for op in surface.op_definitions() if op.name not in covered]:
        raise SystemExit(f"No saved model holds {missing}. Add a recipe to saved_models.py.")

    for part, lines in current.items():
        old = set(surface.recorded(part))
        new = [line for line in dict.fromkeys(lines) if line not in old]
        with (surface.FOLDER / f"{part}.txt").open("a") as file:
            file.writelines(f"{line}\n" for line in new)
        print(f"{part}.txt: {len(new)} new lines")


if __name__ == "__main__":
    main()
