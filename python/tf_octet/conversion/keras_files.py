"""Reads Keras's model files, always in safe mode."""

from __future__ import annotations

from pathlib import Path

import keras


def load(path: Path) -> keras.Model:
    return keras.saving.load_model(path, compile=False, safe_mode=True)
