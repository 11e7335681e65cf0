"""What probes are fitted on: a site's vectors beside a variable's values, in the agent's own free-running episodes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any
from zlib import crc32

import torch
from jaxtyping import Float, Float64, Int64
from torch import Tensor, nn
from torch.nn.functional import pad

from tensegra.batches import batched, concatenate
from tensegra.rollout import Action, Microstep, Moment, Site, Task, Variable
from tensegra.runs import Subject

from ..vectors import Vectors, aligned, listening, reading_of
from .untrained import swapped, untrained_weights

_SINGLE_STEPS, _STEPS_OF_A_SPAN = 8, 4


@batched
class Samples:
    """Of one variable at one site, over one span of steps."""

    episode: Int64[Tensor, " sample"]
    """Its place among the subject's episodes."""
    value: Float64[Tensor, " sample"]
    input_type: Int64[Tensor, " sample"]
    """Equal in rows that have been shown the same features and text so far. The control labels these at random."""
    vector: Float[Tensor, "sample width"]
    untrained: Float[Tensor, "sample width"] | None


def span_of(step: int) -> range:
    """The steps that share a probe. The first few have one each, and then the spans double."""
    start = 1 << max(step.bit_length() - 1, 0)
    return range(step, step + 1) if step < _SINGLE_STEPS else range(start, 2 * start)


def step_of(site: Vectors, moment: Moment, task: bool) -> int | None:
    """A predictor's steps are its calls of the site. An agent's are its microsteps, each at its last call."""
    return moment.call if task else moment.microstep if moment.call == site.calls - 1 else None


def collect(
    subject: Subject, variables: Mapping[str, Variable], sites: Mapping[str, list[Vectors]]
) -> dict[tuple[str, Vectors], dict[range, Samples]]:
    """By variable and site, and then by span. The untrained agent is led through the states that the agent reached."""
    agent, fresh = subject.agent, {}
    if isinstance(agent, nn.Module):
        fresh = untrained_weights(agent, subject.env, subject.episodes.seeds("decode/untrained")[0])
    parts: dict[tuple[str, Vectors, range], list[Samples]] = defaultdict(list)
    first = 0
    for part in replace(subject, must_apply=False).batches():
        batch = _Batch(part, variables, sites)
        vectors, untrained = batch.play(), {}
        if fresh and isinstance(agent, nn.Module):
            with swapped(agent, fresh):
                untrained = batch.play()
        for key, vector in vectors.items():
            name, site, step = key
            episode, row, value = batch.picks[name, step]
            kind = batch.input_types(name, step, episode, row)
            parts[name, site, span_of(step)].append(Samples(first + episode, value, kind, vector, untrained.get(key)))
        first += len(part.episodes)
    found: dict[tuple[str, Vectors], dict[range, Samples]] = {(n, s): {} for n, own in sites.items() for s in own}
    for name, site, span in sorted(parts, key=lambda key: key[2].start):
        found[name, site][span] = concatenate(parts.pop((name, site, span)))
    return found


class _Batch:
    """Plays one batch freely, and after that along the same actions."""

    def __init__(self, subject: Subject, variables: Mapping[str, Variable], sites: Mapping[str, list[Vectors]]) -> None:
        self.subject, self.variables, self.sites, self.task = subject, variables, sites, isinstance(subject.env, Task)
        self.readings: dict[tuple[str, int], Tensor] = {}
        self.picks: dict[tuple[str, int], tuple[Tensor, Tensor, Tensor]] = {}
        self.actions: list[Action] = []
        self.types: list[Int64[Tensor, "batch row"]] = []

    def play(self) -> dict[tuple[str, Vectors, int], Tensor]:
        """The vectors at the picked places, by variable, site and step."""
        vectors: dict[tuple[str, Vectors, int], Tensor] = {}
        sites = dict.fromkeys(site for own in self.sites.values() for site in own)
        listeners = listening(sites, partial(self._listen, vectors))
        if self.actions:
            self.subject.play({**listeners, Site.PROPOSAL: lambda action, moment: self.actions[moment.microstep]})
        else:
            self.subject.play(listeners, None if self.task else self._watch)
        return vectors

    def _listen(
        self, vectors: dict[tuple[str, Vectors, int], Tensor], site: Vectors, value: Any, moment: Moment
    ) -> None:
        step = step_of(site, moment, self.task)
        if step is None or step % max(1, len(span_of(step)) // _STEPS_OF_A_SPAN):
            return
        for name in (name for name, own in self.sites.items() if site in own):
            if (name, step) not in self.picks:
                self.readings[name, step] = reading = reading_of(name, self.variables[name], moment)
                reading = reading.view(len(reading), -1)
                self.picks[name, step] = _pick(reading, moment.episodes.uniform("decode/rows", step, reading.shape[1:]))
            episode, row, _ = self.picks[name, step]
            if (
                len(episode)
                and (own := aligned(site.read(value, moment), self.readings[name, step], moment)) is not None
            ):
                vectors[name, site, step] = own[episode, row].cpu().nan_to_num(0, 0, 0)

    def _watch(self, step: Microstep) -> None:
        self.actions.append(step.action)
        bits = (step.observation.features.cpu().float() + 0.0).view(torch.int32).long()  # -0.0 + 0.0 is 0.0.
        # A polynomial hash, which wraps round.
        factors = torch.full((bits.shape[2] + 1,), 0x2545F4914F6CDD1D).cumprod(0)
        before = pad(self.types[-1], (0, bits.shape[1] - self.types[-1].shape[1])) if self.types else 0
        texts = step.observation.text
        told = 0 if texts is None else torch.tensor([[crc32(text.encode(errors="replace"))] for text in texts])
        self.types.append(
            ((bits * factors[:-1]).sum(2) + told + before + 1) * factors[-1] * step.observation.present.cpu()
        )

    def input_types(self, name: str, step: int, episode: Tensor, row: Tensor) -> Int64[Tensor, " sample"]:
        """Where the variable's rows are no observation's, as in a supervised task, each is a type of its own."""
        reading = self.readings[name, step]
        if self.types and reading.ndim == 1:
            return self.types[step].sum(1)[episode]
        if self.types and reading.shape == self.types[step].shape:
            return self.types[step][episode, row]
        return (self.subject.episodes.index[episode] << 24) + row


def _pick(reading: Float64[Tensor, "batch row"], draws: Float[Tensor, "batch row"]) -> tuple[Tensor, Tensor, Tensor]:
    """The episode, row and value of two rows an episode: one at random, and one with another value if there is any.

    So a rare class is not swamped, and memory does not grow with an example's size.
    """
    first = (draws * ~reading.isnan()).max(1)
    second = (draws * (~reading.isnan() & (reading != reading.gather(1, first.indices[:, None])))).max(1)
    episode, which = (torch.stack([first.values, second.values], 1) > 0).nonzero().unbind(1)
    row = torch.stack([first.indices, second.indices], 1)[episode, which]
    return episode, row, reading[episode, row]
