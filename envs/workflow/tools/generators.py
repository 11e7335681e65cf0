"""The shared random generators of Python, NumPy and PyTorch."""

import pickle
import random
from collections.abc import Callable
from typing import Any

import numpy as np
import torch


def _torch_state() -> list[bytes]:
    cards = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
    return [state.numpy().tobytes() for state in (torch.get_rng_state(), *cards)]


def _set_torch_state(states: list[bytes]) -> None:
    host, *cards = (torch.frombuffer(bytearray(state), dtype=torch.uint8) for state in states)
    torch.set_rng_state(host)
    torch.cuda.set_rng_state_all(cards[: torch.cuda.device_count()])


GENERATORS: dict[str, tuple[Callable[[], Any], Callable[[Any], None]]] = {
    "random": (random.getstate, random.setstate),
    "numpy": (lambda: np.random.get_state(legacy=False), np.random.set_state),
    "torch": (_torch_state, _set_torch_state),
}


def state(name: str) -> str:
    return pickle.dumps(GENERATORS[name][0]()).hex()


def restore(name: str, saved: str) -> None:
    """`saved` is a pickle, so it must come from `state` or from a signed record."""
    GENERATORS[name][1](pickle.loads(bytes.fromhex(saved)))
