"""Runs examples/serve.c with the ops linked in, and checks a recorded model's bits."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

saved = Path(__file__).resolve().parents[1] / "tests/compatibility/saved"
x, expected = np.load(saved / "converted.npz").values()
with tempfile.TemporaryDirectory() as model:
    shutil.unpack_archive(saved / "converted.zip", model)
    command = [sys.argv[1], model, *map(str, x.shape)]
    output = subprocess.check_output(command, input=x.tobytes())
assert output == expected.tobytes(), np.frombuffer(output, np.float32)
print(f"{sys.argv[1]} gives the recorded bits")
