"""What makes a run the run that it is: its settings, its input files, and the code that ran it."""

import hashlib
import json
import platform
from collections.abc import Mapping
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

_PACKAGES = ("tensegra", "tensegra.audits", "tensegra.envs", "tensegra.experiments")
_LIBRARIES = ("tensegra", "torch", "numpy", "hydra-core")
_INCIDENTAL = ("out", "device", "threads", "launcher", "jobs_per_device", "logger", "save_every")


def config_hash(config: Mapping[str, Any]) -> str:
    """A hash of the settings that decide a result: not of where it runs or is kept."""
    decisive = {name: value for name, value in config.items() if name not in _INCIDENTAL}
    return hashlib.sha256(json.dumps(decisive, sort_keys=True).encode()).hexdigest()


def identity(verb: str, config: Mapping[str, Any], inputs: Mapping[str, str]) -> dict[str, Any]:
    """The content of `run.json`. `inputs` maps each input file to its hash."""
    return {
        "verb": verb,
        "config": {name: value for name, value in config.items() if name != "out"},
        "config_hash": config_hash(config),
        "inputs": dict(inputs),
        "source_hash": _source_hash(),
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}},
    }


def _source_hash() -> str:
    # A wheel nests the outer folders in the library's, and a checkout does not. Contents alone hash alike in both.
    files = {file for name in _PACKAGES for root in import_module(name).__path__ for file in Path(root).rglob("*.py")}
    return hashlib.sha256(b"".join(sorted(hashlib.sha256(file.read_bytes()).digest() for file in files))).hexdigest()
