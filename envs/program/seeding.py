"""NumPy's generators for many seeds at once. `default_rng` spends most of its time in hashing its one seed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random.bit_generator import ISeedSequence
from numpy.typing import NDArray

# The constants of `SeedSequence`, whose output NumPy keeps the same from version to version.
_MIXING = np.cumprod([0x43B0D7E5, *[0x931E8875] * 16], dtype=np.uint32)[:, None]
_OUTPUT = np.cumprod([0x8B51F9DD, *[0x58F38DED] * 8], dtype=np.uint32)[:, None]
_LEFT, _RIGHT = np.uint32(0xCA01F9DD), np.uint32(0x4973F715)


def generators(seeds: Sequence[int]) -> list[np.random.Generator]:
    """What `default_rng` gives for each of these 64-bit seeds."""
    pool = _hashed(np.array([(seed, 0) for seed in seeds], "<u8").view("<u4").T, _MIXING[:5])
    for word in range(4):
        others = np.arange(4) != word
        pool[others] = _folded(_LEFT * pool[others] - _RIGHT * _hashed(pool[word], _MIXING[4 + 3 * word :][:4]))
    states = np.ascontiguousarray(_hashed(np.vstack([pool, pool]), _OUTPUT).T, "<u4").view("<u8").astype(np.uint64)
    return [np.random.Generator(np.random.PCG64(_Hashed(state))) for state in states]  # type: ignore[arg-type]


class _Hashed(ISeedSequence):
    def __init__(self, state: NDArray[np.uint64]) -> None:
        self.state = state

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> NDArray[np.uint64]:
        return self.state


def _hashed(words: NDArray[np.uint32], constants: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return _folded((words ^ constants[:-1]) * constants[1:])


def _folded(words: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return np.asarray(words ^ words >> 16)
