"""A Gymnasium environment's spaces as our features and operations."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space, spaces
from numpy.typing import NDArray

from tensegra import InputError

MAX_OPERATIONS = 65_536
MAX_FEATURES = 1_000_000
# Some environments write "unbounded" as a huge number.
_WIDEST_BOUND = 1e4


class ActionCodec:
    """A discrete action space as numbered operations. Those of a space with several parts are its combinations."""

    def __init__(self, space: Space[Any], label: str) -> None:
        if isinstance(space, spaces.Discrete):
            sizes, starts = np.asarray(space.n), np.asarray(space.start)
        elif isinstance(space, spaces.MultiDiscrete):
            sizes, starts = space.nvec, space.start
        elif isinstance(space, spaces.MultiBinary):
            sizes, starts = np.full(space.shape, 2), np.zeros(space.shape, dtype=int)
        elif isinstance(space, spaces.Tuple) and space and all(isinstance(part, spaces.Discrete) for part in space):
            sizes, starts = np.array([(part.n, part.start) for part in space]).T
        else:
            kind = "continuous" if isinstance(space, spaces.Box) and space.dtype.kind == "f" else "unsupported"
            raise InputError(
                f"{label} has the {kind} action space {_describe(space)}; "
                "only Discrete, MultiDiscrete, MultiBinary and a Tuple of Discrete work"
            )
        sizes, starts = sizes.ravel().tolist(), starts.ravel().tolist()
        if (count := math.prod(sizes)) > MAX_OPERATIONS:
            amount = f"{count:,}" if count < 10**30 else "more than 1e30"
            raise InputError(f"{label} has {amount} actions in {space}, and the limit is {MAX_OPERATIONS:,}")
        self._space, self._label, self.width = space, label, sum(sizes)
        self._values = np.array(list(itertools.product(*(range(a, a + n) for a, n in zip(starts, sizes, strict=True)))))
        self._columns = self._values - starts + np.cumsum([0, *sizes[:-1]])
        self.names = tuple(",".join(map(str, values)) for values in self._values.tolist())

    def native(self, operation: int) -> Any:
        """The action as the environment takes it."""
        values = self._values[operation]
        if isinstance(self._space, spaces.MultiDiscrete | spaces.MultiBinary):
            return values.astype(self._space.dtype).reshape(self._space.shape)
        return tuple(values.tolist()) if isinstance(self._space, spaces.Tuple) else int(values[0])

    def available(self, mask: Any) -> NDArray[np.bool_]:
        """The operations allowed by a mask in the form that the space's own `sample` takes."""
        flags, binary = _flattened(mask), isinstance(self._space, spaces.MultiBinary)
        length, values = (self.width // 2, (0, 1, 2)) if binary else (self.width, (0, 1))
        if len(flags) != length or not np.isin(flags, values).all():
            raise InputError(
                f"{self._label} gave the action_mask {mask!r:.100}; {self._space} needs {length} entries in {values}"
            )
        if binary:
            # 0 and 1 fix a bit, and 2 leaves it free.
            flags = np.column_stack([flags != 1, flags != 0]).ravel()
        allowed: NDArray[np.bool_] = flags.astype(bool)[self._columns]
        # An agent must act, so a part with nothing allowed, as at the end of a game, is left free.
        return np.asarray((allowed | ~allowed.any(0)).all(1))

    def features(self, operations: NDArray[np.int64]) -> NDArray[np.float32]:
        """A one-hot for each component of each action."""
        features = np.zeros((len(operations), self.width), dtype=np.float32)
        np.put_along_axis(features, self._columns[operations], 1, axis=1)
        return features


class ObservationCodec:
    """Flattens as Gymnasium does, with one-hots for discrete parts, and scales bounded features into [-1, 1]."""

    def __init__(self, space: Space[Any], label: str) -> None:
        for place, part in _unflattenable(space):
            raise InputError(
                f"{label} has the observation space {_describe(part)}{f' at observation{place}' if place else ''}, "
                "which does not flatten to a fixed size. Register the environment under an id of your own, inside "
                "gymnasium.wrappers.FilterObservation to leave that part out, or TransformObservation to encode it"
            )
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


def _unflattenable(space: Space[Any], place: str = "") -> Iterator[tuple[str, Space[Any]]]:
    """The parts of a space that are no array of fixed size, each with the subscripts that lead to it."""
    if isinstance(space, spaces.Dict | spaces.Tuple | spaces.OneOf):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from _unflattenable(part, f"{place}[{key!r}]")
        return
    try:
        fixed = space.is_np_flattenable and isinstance(spaces.flatten_space(space), spaces.Box)
    except NotImplementedError:  # A user's own space, which Gymnasium has not been taught to flatten.
        fixed = False
    if not fixed:
        yield place, space


def _describe(space: Space[Any]) -> str:
    return type(space).__name__ if type(space).__repr__ is object.__repr__ else repr(space)


def _flattened(mask: Any) -> NDArray[Any]:
    """The parts of a mask, which may differ in length, end to end."""
    if isinstance(mask, tuple | list) and mask:
        return np.concatenate([_flattened(part) for part in mask])
    return np.ravel(mask)
