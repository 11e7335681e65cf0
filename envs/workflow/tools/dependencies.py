"""What a call may depend on outside its function: files, folders, the environment and the shared generators."""

import hashlib
import os
import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from stat import S_IFMT
from typing import Any, NamedTuple

import numpy as np
import torch

from .fingerprints import digest

ABSENT = "no file"


class Aspect(StrEnum):
    """What can be asked of the world. Each is worded for the trace, around its subject."""

    CONTENT = "its file {}"
    TREE = "its folder {}"
    EXISTENCE = "the existence of {}"
    STATUS = "the size or time of {}"
    LISTING = "the listing of {}"
    VARIABLE = "the environment variable {}"
    ENVIRONMENT = "the set of environment variables"
    DIRECTORY = "the working directory"


class Dependency(NamedTuple):
    """A relative path stays relative, so that it is looked up where the step would look now."""

    aspect: Aspect
    subject: str
    state: str


@dataclass(frozen=True)
class Effects:
    """A record holds while every one of its `dependencies` does, unless it has `impurities`."""

    dependencies: tuple[Dependency, ...] = ()
    impurities: tuple[str, ...] = ()
    """What the step does that cannot be checked, each worded to follow "it"."""
    generators: tuple[tuple[str, str], ...] = ()
    """The state in which it left each shared generator that it seeded."""


def state_of(aspect: Aspect, subject: str) -> str:
    """The state now. It is a digest wherever the text itself could be private."""
    try:
        return _STATES[aspect](subject)
    except (FileNotFoundError, NotADirectoryError, ValueError):  # The last is for a name that no file can have.
        return ABSENT
    except OSError as error:
        return f"error {error.errno}"


def state_below(path: str, aspect: Aspect) -> str:
    """That aspect of a file, or of every file below a folder."""

    def attempt(file: str) -> str:
        return state_of(aspect, file) if os.path.isfile(file) else ABSENT

    if not os.path.isdir(path):
        return attempt(path)
    walk = os.walk(path, followlinks=True)
    entries = sorted(os.path.join(folder, name) for folder, folders, files in walk for name in folders + files)
    return digest(*(part for entry in entries for part in (entry, attempt(entry))))


def _content(file: str) -> str:
    if not os.path.isfile(file):  # Opening a pipe would block.
        return _existence(file)
    with open(file, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _existence(path: str) -> str:
    link = os.readlink(path) if os.path.islink(path) else ""
    allowed = [os.access(path, mode) for mode in (os.R_OK, os.W_OK, os.X_OK)]
    return digest(
        link, str(allowed), "" if link and not os.path.exists(path) else str(S_IFMT(Path(path).stat().st_mode))
    )


def _status(path: str) -> str:
    status = Path(path).stat()
    return f"{status.st_size} {status.st_mtime_ns} {status.st_mode}"


def _listing(folder: str) -> str:
    with os.scandir(folder) as entries:
        return digest(*sorted(entry.name + "/" * entry.is_dir() for entry in entries))


_STATES: dict[Aspect, Callable[[str], str]] = {
    Aspect.CONTENT: _content,
    Aspect.TREE: lambda folder: state_below(folder, Aspect.CONTENT),
    Aspect.EXISTENCE: _existence,
    Aspect.STATUS: _status,
    Aspect.LISTING: _listing,
    Aspect.VARIABLE: lambda name: digest(repr(os.environ.get(name))),
    Aspect.ENVIRONMENT: lambda _: digest(*sorted(os.environ)),
    Aspect.DIRECTORY: lambda _: digest(os.getcwd()),
}


def _torch_state() -> list[bytes]:
    cards = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *cards)]


def _set_torch_state(states: list[bytes]) -> None:
    host, *cards = (torch.frombuffer(bytearray(state), dtype=torch.uint8) for state in states)
    torch.set_rng_state(host)
    torch.cuda.set_rng_state_all(cards[: torch.cuda.device_count()])


RNGS: dict[str, tuple[Callable[[], Any], Callable[[Any], None]]] = {
    "random": (random.getstate, random.setstate),
    "numpy": (lambda: np.random.get_state(legacy=False), np.random.set_state),
    "torch": (_torch_state, _set_torch_state),
}


def rng_state(name: str) -> str:
    return pickle.dumps(RNGS[name][0]()).hex()


def restore_rng(name: str, saved: str) -> None:
    """`saved` is a pickle, so it must come from `rng_state` or from a signed record."""
    RNGS[name][1](pickle.loads(bytes.fromhex(saved)))
