"""Tying a training run to its checkpoint: the hashes that its summary keeps, and the check against them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from tensegra.errors import InputError
from tensegra.runs.files import file_hash, json_hash, read_json

CHECKPOINT, CONFIG, WEIGHTS = "checkpoint", "config.json", "model.safetensors"
CONFIG_FORMAT = 1


def seal(run: Path) -> dict[str, str]:
    """The hashes of the weights and of the settings. Like a checkpoint's digest, they leave out results and layout."""
    settings = read_json(run / CHECKPOINT / CONFIG, CONFIG_FORMAT)
    settings.pop("results", None)
    return {WEIGHTS: file_hash(run / CHECKPOINT / WEIGHTS), CONFIG: json_hash(settings)}


def damage(run: Path, summary: Mapping[str, Any]) -> str | None:
    """Why a finished training run's checkpoint is not the one that it saved, as a clause; None if it is."""
    for name in (WEIGHTS, CONFIG):
        if not (run / CHECKPOINT / name).is_file():
            return f"{CHECKPOINT}/{name} is missing"
    if (run / WEIGHTS).exists():
        return f"another {WEIGHTS} lies beside its {CHECKPOINT} folder"
    if isinstance(sealed := summary.get(CHECKPOINT), dict):
        changed = [name for name, digest in seal(run).items() if sealed.get(name) != digest]
        return f"{CHECKPOINT}/{changed[0]} has changed since the run finished" if changed else None
    # Release 0.1 kept no hash. Saving other weights drops the training record, though, and another run's differs.
    training = read_json(run / CHECKPOINT / CONFIG, CONFIG_FORMAT).get("training") or {}
    if (run / "curve.jsonl").exists() and training.get("selected_step") != summary.get("selected_step"):
        return f"its {CHECKPOINT} is not the one that it selected"
    return None


def is_run(folder: Path) -> bool:
    """Whether the folder has a `run.json` of Tensegra's, and not another program's file of that name."""
    with suppress(OSError, ValueError):
        found = json.loads((folder / "run.json").read_bytes())
        return isinstance(found, dict) and "config_hash" in found
    return False


def check_outside_runs(folder: Path) -> None:
    """Refuse a run's folder, and anywhere in its checkpoint, by whatever links `folder` leads there."""
    for path in (folder.absolute(), folder.resolve()):
        inside = (one.parent for one in (path, *path.parents) if one.name.lower() == CHECKPOINT)
        for run in filter(is_run, (path, *(() if ".." in path.parts else inside))):
            raise InputError(
                f"{folder} belongs to the run in {run}, whose results are those of its own weights; save elsewhere"
            )
