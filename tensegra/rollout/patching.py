"""Activation patching: record a site, and patch the recording into other episodes.

Both key by episode index, so neither depends on how the episodes are batched.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Int64
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.batches import CPU, detach, move, take
from tensegra.errors import InputError
from tensegra.rollout import values
from tensegra.rollout.limits import shown
from tensegra.rollout.sites import Intervention, Moment


@dataclass(frozen=True, eq=False)
class _Frame:
    """The live episodes of one batch at one microstep."""

    kind: type
    nest: Any
    present: Bool[Tensor, "batch candidate"]


class Recording(Mapping[tuple[int, int], Any]):
    """An intervention that changes nothing, and keeps a copy on the CPU of what passes in each live episode.

    `recording[episode, microstep]` is a batch of one, padded as its batch was. A `Policy` is kept as its `parts`.
    Of a site that is passed several times in a microstep, that is the last, and `recording[episode, microstep, call]`
    is any.
    """

    def __init__(self) -> None:
        self._places: dict[int, dict[int, dict[int, tuple[_Frame, int]]]] = {}
        """By episode, microstep and call."""

    def __call__(self, value: Any, moment: Moment) -> Any:
        moment = moment.on_host()
        nest, rows = values.opened(value), moment.live.nonzero()[:, 0]
        values.check_batched(nest, len(moment.live))
        frame = _Frame(type(value), move(take(detach(nest), rows), CPU), _present(moment)[rows])
        for row, episode in enumerate(moment.episodes.index[rows].tolist()):
            places = self._places.setdefault(episode, {}).setdefault(moment.microstep, {})
            if moment.call in places:
                raise InputError(
                    f"this recording already holds episode {episode} at this microstep; use one for each site and run"
                )
            places[moment.call] = frame, row
        return value

    def __getitem__(self, key: tuple[int, int] | tuple[int, int, int]) -> Any:
        episode, microstep, *chosen = key
        calls = self._places.get(episode, {}).get(microstep, {})
        if (call := chosen[0] if chosen else max(calls, default=0)) not in calls:
            raise KeyError(key)
        frame, row = calls[call]
        return take(frame.nest, torch.tensor([row]))

    def __iter__(self) -> Iterator[tuple[int, int]]:
        return ((episode, microstep) for episode in sorted(self._places) for microstep in self._places[episode])

    def __len__(self) -> int:
        return sum(map(len, self._places.values()))

    def patch(self, sources: Mapping[int, int] | None = None) -> Intervention:
        """An intervention that puts in what was recorded at the same microstep and call, wherever something was.

        `sources` maps each episode to patch to the one whose recording it gets. By default each gets its own.
        """
        if not self._places:
            raise InputError("this recording is empty; run it as an intervention before patching from it")
        if missing := sorted(set((sources or {}).values()) - set(self._places)):
            raise InputError(f"episode {missing[0]} was not recorded, so it cannot be a source")
        targets = shown(frozenset(self._places if sources is None else sources))
        failure = f"the patch is for episodes {targets}, and none was played at a microstep recorded for its source"

        def patched(value: Any, moment: Moment) -> Any:
            moves: dict[_Frame, list[tuple[int, int]]] = defaultdict(list)
            moment = moment.on_host()
            rows = moment.live.nonzero()[:, 0]
            for row, episode in zip(rows.tolist(), moment.episodes.index[rows].tolist(), strict=True):
                source = episode if sources is None else sources.get(episode, -1)
                if place := self._places.get(source, {}).get(moment.microstep, {}).get(moment.call):
                    moves[place[0]].append((row, place[1]))
            moment.note(failure, bool(moves))
            for frame, pairs in moves.items():
                into, out_of = torch.tensor(pairs).unbind(1)
                value = _put(value, into, _present(moment), frame, out_of)
            return value

        return patched


def _present(moment: Moment) -> Bool[Tensor, "batch candidate"]:
    return torch.ones_like(moment.live)[:, None] if moment.present is None else moment.present


def _put(value: Any, rows: Int64[Tensor, " n"], present: Tensor, frame: _Frame, sources: Int64[Tensor, " n"]) -> Any:
    """The value with these rows of a frame in its own. The two batches may be padded differently."""
    if frame.kind is not type(value):
        raise InputError(f"expected {values.describe(value)}, but the recording holds a {frame.kind.__name__}")
    nest, recorded = values.opened(value), values.named(take(frame.nest, sources))
    room, had = present.shape[1], frame.present.shape[1]
    wanted, found = present[rows].sum(1), frame.present[sources].sum(1)

    def put(path: str, old: Any) -> Any:
        new = recorded.get(path)
        if isinstance(old, RuntimeGraph) and isinstance(new, RuntimeGraph):
            return values.spliced(old, rows, new)
        if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
            texts = old.copy()
            texts[rows.numpy()] = new
            return texts
        if not isinstance(old, Tensor):
            return old
        if not isinstance(new, Tensor) or (new.dtype, new.ndim) != (old.dtype, old.ndim):
            raise values.mismatch(path, old[rows], new)
        for axis, (ours, theirs) in enumerate(zip(old.shape[1:], new.shape[1:], strict=True)):
            if ours != theirs and (ours, theirs) != (room, had) and not (axis == 0 and values.is_separable(value)):
                raise values.mismatch(path, old[rows], new)
            if (ours, theirs) == (room, had) and (differs := wanted != found).any():
                counts = int(wanted[differs][0]), int(found[differs][0])
                raise InputError("expected a source episode with {} candidates, got one with {}".format(*counts))
        shared: tuple[Any, ...] = tuple(slice(min(sizes)) for sizes in zip(old.shape[1:], new.shape[1:], strict=True))
        result = old.clone()
        result[:, *shared][rows] = new[:, *shared].to(old.device)
        return result

    leaves = [put(path, leaf) for path, leaf in values.named(nest).items()]
    return values.closed(values.rebuilt(nest, leaves), value)
