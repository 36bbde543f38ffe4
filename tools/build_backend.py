"""setuptools' build backend, which also finds the TensorFlow that will run the library.

pip hides the environment that it installs into from the build, so a plain build requirement could
bring another release than the one that is installed there.
"""

import json
import os
import subprocess
import sys
from typing import Any, NamedTuple

from packaging.requirements import Requirement
from setuptools.build_meta import *  # noqa: F403  (the other hooks)

# The Makefile reads this line too.
SUPPORTED = "tensorflow>=2.21,<2.23"

_VERSION = """
from importlib import metadata
found = [d for name in ("tensorflow", "tensorflow-cpu") for d in metadata.distributions(name=name)]
result = [found[0].name, found[0].version] if found else ["", ""]
"""
_FLAGS = """
import tensorflow as tf
result = tf.sysconfig.get_compile_flags(), tf.sysconfig.get_link_flags()
"""


class TensorFlow(NamedTuple):
    """An installed TensorFlow, and the environment variables under which Python imports it."""

    distribution: str
    version: str
    environment: dict[str, str]

    @property
    def supported(self) -> bool:
        return Requirement(SUPPORTED).specifier.contains(self.version, prereleases=True)

    def flags(self) -> tuple[list[str], list[str]]:
        """For the compiler and for the linker."""
        compiler, linker = _evaluate(_FLAGS, self.environment)
        return compiler, linker


def find_tensorflow() -> TensorFlow | None:
    """That of the target environment, else the build's own. A supported one comes first."""
    environments = [dict(os.environ)]
    if "pip-build-env-" in os.environ.get("PYTHONPATH", ""):
        isolation = ("PYTHONPATH", "PYTHONNOUSERSITE")
        environments.insert(0, {k: v for k, v in os.environ.items() if k not in isolation})
    found = [TensorFlow._make([*_evaluate(_VERSION, each), each]) for each in environments]
    return max((tf for tf in found if tf.version), key=lambda tf: tf.supported, default=None)


def pinned(tensorflow: TensorFlow | None) -> list[str]:
    """What a wheel requires. An sdist may be made without TensorFlow, and then gives the range.

    `tensorflow` and `tensorflow-cpu` overwrite each other's files, and `tf_keras` requires the
    first by name. A wheel for other machines cannot know which one they have, so it leaves
    TensorFlow to an extra.
    """
    if not (tensorflow and tensorflow.supported):
        return [SUPPORTED, SUPPORTED.replace("tensorflow", "tf_keras")]
    minor = ".".join(tensorflow.version.split(".")[:2])
    full = [f"tensorflow=={tensorflow.version}", f"tf_keras=={minor}.*"]
    if os.environ.get("TF_OCTET_DIST") == "1":
        return [f'{requirement}; extra == "tensorflow"' for requirement in full]
    if not tensorflow.distribution.endswith("cpu"):
        return full
    return [f"tensorflow-cpu=={tensorflow.version}"]


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    tensorflow = find_tensorflow()
    return [] if tensorflow and tensorflow.supported else [SUPPORTED]


get_requires_for_build_editable = get_requires_for_build_wheel


def _evaluate(code: str, environment: dict[str, str]) -> Any:
    """The `result` of `code` in a new process."""
    command = [sys.executable, "-c", f"{code}\nimport json; print(); print(json.dumps(result))"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    if run.returncode:
        raise SystemExit(f"tf-octet: {sys.executable} cannot use its TensorFlow:\n{run.stderr}")
    return json.loads(run.stdout.splitlines()[-1])
