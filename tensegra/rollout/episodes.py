"""Which episodes a batch holds, and randomness that depends on the episode alone."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float, Int64
from numpy.typing import NDArray
from torch import Tensor

from tensegra.batches import batched


class Split(StrEnum):
    """Disjoint streams of episodes. Settings and checkpoints are chosen on `SELECTION`, and reported on `HELD_OUT`."""

    TRAIN = "train"
    SELECTION = "selection"
    HELD_OUT = "held_out"


@batched
class Episodes:
    """The identities of a batch of episodes, and the source of their random draws.

    Episode `index` of a seed and split is the same whatever the batch around it, and whichever agent plays it.
    """

    seed: int
    split: Split
    index: Int64[Tensor, " batch"]

    @classmethod
    def range(cls, count: int, *, seed: int = 0, split: Split = Split.HELD_OUT, start: int = 0) -> "Episodes":
        """`count` consecutive episodes."""
        return cls(seed, split, torch.arange(start, start + count))

    def __len__(self) -> int:
        return len(self.index)

    def batches(self, size: int) -> Iterator["Episodes"]:
        """The same episodes, at most `size` at a time."""
        return (replace(self, index=index) for index in self.index.split(size))

    def redrawn(self) -> "Episodes":
        """The same indices with other luck: under a seed that no run can be given."""
        return replace(self, seed=~self.seed)

    def seeds(self, stream: str) -> list[int]:
        """A 64-bit seed an episode, for ordinary generators. Each `stream` is independent of the others."""
        return [int(key) for key in self._keys(stream)]

    def uniform(self, stream: str, step: int | Tensor = 0, shape: tuple[int, ...] = ()) -> Float[Tensor, "batch ..."]:
        """Draws from (0, 1), for one `step` or one an episode. A draw depends on its coordinates, never on `shape`."""
        keys = _mix(np.add(self._keys(stream), np.asarray(step).astype(np.uint64)))
        for size in shape:
            keys = _mix(np.add(keys[..., None], np.arange(size, dtype=np.uint64)))
        # 23 bits and a half are exact in float32, so neither 0 nor 1 can occur.
        return (torch.from_numpy((keys >> np.uint64(41)).astype(np.float32)) + 0.5) / 2**23

    def normal(self, stream: str, step: int | Tensor = 0, shape: tuple[int, ...] = ()) -> Float[Tensor, "batch ..."]:
        """Standard normal draws."""
        draws: Tensor = torch.special.ndtri(self.uniform(stream, step, shape))
        return draws

    def integers(self, stream: str, count: int, shape: tuple[int, ...] = ()) -> Int64[Tensor, "batch ..."]:
        """Uniform draws from 0 to `count - 1`."""
        return (self.uniform(stream, shape=shape).double() * count).long()

    def permutation(self, stream: str, shape: tuple[int, ...]) -> Int64[Tensor, "batch ..."]:
        """A random order of the places along the last axis of `shape`."""
        return self.uniform(stream, shape=shape).argsort(dim=-1, stable=True)

    def _keys(self, stream: str) -> NDArray[np.uint64]:
        return _mix(self.index.cpu().numpy().astype(np.uint64) + _root(self.seed, self.split, stream))


@lru_cache(maxsize=1024)
def _root(seed: int, split: Split, stream: str) -> np.uint64:
    return np.uint64(int.from_bytes(hashlib.blake2b(f"{seed}/{split}/{stream}".encode(), digest_size=8).digest()))


def _mix(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function: a counter-based generator, which neither torch nor NumPy offers row by row."""
    keys = (keys + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
