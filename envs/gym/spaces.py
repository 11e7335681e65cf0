"""A Gymnasium environment's spaces as our features and operations."""

import itertools
import math
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from tensegra import InputError

MAX_OPERATIONS = 65_536
MAX_FEATURES = 1_000_000
# Some environments write "unbounded" as a huge number.
_WIDEST_BOUND = 1e4


class Actions:
    """A discrete action space as numbered operations. Those of a `MultiDiscrete` are its combinations."""

    def __init__(self, space: Space[Any], label: str) -> None:
        if isinstance(space, spaces.Discrete):
            sizes, starts = np.asarray(space.n), np.asarray(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec, space.start
        else:
            kind = "continuous" if isinstance(space, spaces.Box) and space.dtype.kind == "f" else "unsupported"
            raise InputError(f"{label} has the {kind} action space {space}; only Discrete and MultiDiscrete work")
        sizes, starts = sizes.ravel().tolist(), starts.ravel().tolist()
        if (count := math.prod(sizes)) > MAX_OPERATIONS:
            raise InputError(f"{label} has {count:,} actions in {space}, and the limit is {MAX_OPERATIONS:,}")
        self._space, self.width = space, sum(sizes)
        self._values = np.array(list(itertools.product(*(range(a, a + n) for a, n in zip(starts, sizes, strict=True)))))
        self._columns = self._values - starts + np.cumsum([0, *sizes[:-1]])
        self.names = tuple(",".join(map(str, values)) for values in self._values.tolist())

    def native(self, operation: int) -> Any:
        """The action as the environment takes it."""
        values = self._values[operation]
        if isinstance(self._space, spaces.MultiDiscrete):
            return values.astype(self._space.dtype).reshape(self._space.shape)
        return int(values[0])

    def features(self, operations: NDArray[np.int64]) -> NDArray[np.float32]:
        """A one-hot for each component of each action."""
        features = np.zeros((len(operations), self.width), dtype=np.float32)
        np.put_along_axis(features, self._columns[operations], 1, axis=1)
        return features


class Observations:
    """Flattens as Gymnasium does, with one-hots for discrete parts, and scales bounded features into [-1, 1]."""

    def __init__(self, space: Space[Any], label: str) -> None:
        if not space.is_np_flattenable:
            raise InputError(f"{label} has the observation space {space}, which does not flatten to a fixed size")
        self._space, self._label, self.width = space, label, spaces.flatdim(space)
        if self.width > MAX_FEATURES:
            raise InputError(f"{label} has {self.width:,} features an observation, and the limit is {MAX_FEATURES:,}")
        flat = spaces.flatten_space(space)
        assert isinstance(flat, spaces.Box)
        bound = np.maximum(np.abs(flat.low.astype(float)), np.abs(flat.high.astype(float)))
        self._scale = np.where((bound > 1) & (bound <= _WIDEST_BOUND), bound, 1).astype(np.float32)

    def features(self, observations: list[Any]) -> NDArray[np.float32]:
        """One row an observation."""
        flat = np.array([spaces.flatten(self._space, each) for each in observations], dtype=np.float32)
        if flat.shape[1] != self.width:
            raise InputError(
                f"{self._label} gave an observation of {flat.shape[1]} features; its space has {self.width}"
            )
        if not np.isfinite(flat).all():
            raise InputError(f"{self._label} gave an observation that holds NaN or infinity")
        return flat / self._scale
