"""Benchmarks of tf-octet. Run them from the repository's root; see docs/benchmarks.md."""

import os
import sys

# The peers report usage as soon as they are imported, so this must run before anything else, in
# every process. OpenVINO and NNCF use a silent stub when their telemetry package is absent.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
os.environ["NNCF_CI"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

os.environ["KERAS_BACKEND"] = "tensorflow"
