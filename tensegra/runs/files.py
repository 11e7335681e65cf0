"""Reading and writing the versioned JSON files of runs and checkpoints."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensegra.errors import InputError


def write_atomically(path: Path, content: bytes) -> None:
    """A reader sees the old file or the new, never a part."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def write_json(path: Path, version: int, content: Mapping[str, Any]) -> None:
    """Write `content` under a format version."""
    write_atomically(path, json.dumps({"format": version, **content}, indent=2, allow_nan=False).encode() + b"\n")


def read_json(path: Path, version: int) -> dict[str, Any]:
    """The content of a file of this format version."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is truncated or is not JSON: {error}") from None
    found = content.pop("format", None) if isinstance(content, dict) else None
    if isinstance(found, int) and found > version:
        raise InputError(f"{path} has format {found}, and this Tensegra reads up to {version}; upgrade Tensegra")
    if found != version:
        raise InputError(f"{path} was not written by Tensegra: it has no format version")
    return dict(content)
