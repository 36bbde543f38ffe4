"""Watches each model's folder of numbered versions, and says which one a request means."""

import ctypes
import gc
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tensorflow_serving.apis.get_model_status_pb2 import GetModelStatusResponse, ModelVersionStatus

from tf_octet.frontend import paths
from tf_octet.serve import api
from tf_octet.serve.errors import invalid, not_found, status_of
from tf_octet.serve.servable import Servable, Settings

Note = Callable[[str], None]


class Versions:
    """Of one `ModelConfig`. One thread refreshes them, and replaces the dicts that others read."""

    def __init__(self, config: Any, settings: Settings, note: Note) -> None:
        self.name, self.labels = config.name, dict(config.version_labels)
        self.served: dict[int, Servable] = {}
        self.states: dict[int, Any] = {}
        self._base, self._policy = paths.local(config.base_path), config.model_version_policy
        self._settings, self._note = settings, note
        self._broken: dict[int, Any] = {}  # With the files as they were, to retry after a change.
        if not self._base.is_dir():
            raise FileNotFoundError(f"The base path {config.base_path} is not a local folder.")

    def refresh(self) -> None:
        """An old version goes only once those that replace it are warm."""
        try:
            folders = {int(p.name): p for p in self._base.iterdir() if _is_version(p)}
        except OSError:
            return  # The file system may come back.
        kind = self._policy.WhichOneof("policy_choice") or "latest"
        room = max(self._policy.latest.num_versions, 1) if kind == "latest" else len(folders)
        wanted: list[int] = []
        for version in sorted(folders, reverse=True):
            is_named = kind != "specific" or version in self._policy.specific.versions
            if is_named and len(wanted) < room and self._load(version, folders[version]):
                wanted.append(version)
        if wanted and (old := self.served.keys() - set(wanted)):
            self.served = {version: self.served[version] for version in wanted}
            for version in old:
                self._set(version, ModelVersionStatus.END)
            _free_memory()

    def _load(self, version: int, path: Path) -> bool:
        if version in self.served:
            return True
        stamp = _stamp(path)
        if self._broken.get(version) == stamp:
            return False
        self._set(version, ModelVersionStatus.LOADING)
        try:
            model = Servable(self.name, version, path, self._settings)
            if self._settings.warms_up:
                api.warm_up(model)
        except Exception as error:  # TensorFlow's loader has many kinds.
            self._broken[version] = stamp
            code, message = status_of(error)
            self._set(version, ModelVersionStatus.END, error_code=code, error_message=message)
            self._note(f"{self.name} version {version} cannot be loaded: {message}")
            return False
        self.served = {**self.served, version: model}
        self._set(version, ModelVersionStatus.AVAILABLE)
        batches = f", and batches {model.batched_signatures}" * bool(self._settings.batching)
        self._note(f"{self.name} version {version} is available{batches}")
        return True

    def _set(self, version: int, state: int, **status: Any) -> None:
        new = ModelVersionStatus(version=version, state=state, status=status)
        self.states = {**self.states, version: new}


class Models:
    def __init__(self, configs: Iterable[Any], settings: Settings, note: Note) -> None:
        self.by_name = {config.name: Versions(config, settings, note) for config in configs}
        self.refresh()
        for name, versions in self.by_name.items():
            if versions.states and not versions.served:
                raise ValueError(f"No version of {name} can be loaded.")
            if not versions.served:
                note(f"{name} has no version yet: its base path must hold numbered folders")

    def refresh(self) -> None:
        for versions in self.by_name.values():
            versions.refresh()

    def find(self, spec: Any) -> Servable:
        version = self._version(spec)
        served = self.by_name[spec.name].served if spec.name in self.by_name else {}
        if model := served.get(max(served, default=0) if version is None else version):
            return model
        wanted = f"Latest({spec.name})" if version is None else f"Specific({spec.name}, {version})"
        raise not_found(f"Servable not found for request: {wanted}")

    def status(self, request: Any) -> Any:
        name, version = request.model_spec.name, self._version(request.model_spec)
        states = self.by_name[name].states if name in self.by_name else {}
        found = [states[each] for each in sorted(states, reverse=True) if version in (None, each)]
        if not found:
            what = "any versions" if version is None else f"version {version}"
            raise not_found(f"Could not find {what} of model {name}")
        return GetModelStatusResponse(model_version_status=found)

    def _version(self, spec: Any) -> int | None:
        if not spec.name:
            raise invalid("Missing model name in request.")
        if not spec.HasField("version_label"):
            return int(spec.version.value) if spec.HasField("version") else None
        labels = self.by_name[spec.name].labels if spec.name in self.by_name else {}
        if spec.version_label not in labels:
            raise invalid(f"Unrecognized servable version label: {spec.version_label}")
        return int(labels[spec.version_label])


def _is_version(path: Path) -> bool:
    return path.name.isascii() and path.name.isdigit() and int(path.name) < 2**63 and path.is_dir()


def _stamp(path: Path) -> Any:
    try:
        return [(p, p.stat().st_size, p.stat().st_ctime_ns) for p in sorted(path.rglob("*"))]
    except OSError:
        return []


def _free_memory() -> None:
    """A graph has cycles, and glibc keeps what other threads have freed."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
