"""The kernels' filter: `predict`, `infer` and `variational_free_energy` for one belief, with their derivatives."""

from collections.abc import Iterator, Sequence
from functools import reduce
from operator import add, mul
from typing import Any

from tensegra.inference.arrays import FLOOR
from tensegra.inference.kernels.model import Model
from tensegra.inference.kernels.transitions import Chosen, Transition
from tensegra.inference.kernels.vectors import (
    LANES,
    cells,
    divisor,
    own,
    product,
    safe_log,
    softmax,
    through_safe_log,
    without,
)


class Filter:
    """Updates the belief in `last`. The other methods refer to the latest update."""

    def __init__(self, model: Model, transitions: Sequence[Transition | Chosen]) -> None:
        self.model, self.code, self.x, self.transitions = model, model.code, model.x, transitions
        x = model.x
        self.actions, self.observations = x.action, x.observation.view(len(x.observations))
        self.evidence = [_Evidence(model, modality) for modality in range(len(x.observations))]
        self.coupled = [evidence for evidence in self.evidence if len(evidence.parents) > 1]
        self.rounds = x.iterations if self.coupled else 1
        self.last, self.d_belief = model.scratch_and_slope(1, model.width)
        self.prior, self.logits = model.scratch(1, model.width), model.scratch(1, model.width)
        self.settled, self.d_settled = model.scratch_and_slope(1, model.width)
        """The logits that no iteration changes: those of the prior, and of the modalities with one parent."""
        self.iterates = model.scratch(self.rounds + 1, model.width)
        for factor, size in zip(model.factors, x.states, strict=True):
            self.iterates[0, factor] = 1 / size
        if model.learning:
            self.d_settled[0, :] = 0

    def update(self, item: Any, action: Any, observation: Any) -> Any:
        """The posterior, after the action and the observation at these places. At a place of -1 is no action."""
        self._read(item, action, observation)
        self._settle()
        for iteration in self.code.range(0, self.rounds):
            self.logits[0, :] = self.settled[0, :]
            for evidence in self.coupled:
                for outer, places, chances in evidence.rows(self.iterates, iteration):
                    _send(evidence.logs[outer, :], self.logits, places, chances)
            for factor in self.model.factors:
                self.iterates[iteration + 1, factor] = softmax(self.logits[0, factor])
        return self.iterates[self.rounds, :]

    def recall(self, item: Any, action: Any, observation: Any, posterior: Any) -> None:
        """`update`, for the sake of the gradient. Only mean-field iteration needs more than the posterior."""
        if self.coupled:
            self.update(item, action, observation)
        else:
            self._read(item, action, observation)
            self.iterates[1, :] = posterior

    def _read(self, item: Any, action: Any, observation: Any) -> None:
        self.row, self.acts = item // self.x.each, action >= 0
        self.action = self._predict(action)
        for modality, evidence in enumerate(self.evidence):
            evidence.read(self.row, self.observations[observation, modality], self.action)

    def _settle(self) -> None:
        self.settled[0, :] = safe_log(self.prior[0, :])
        for evidence in self.evidence:
            evidence.take_logs()
            if evidence not in self.coupled:
                self.settled[0, evidence.inner] += evidence.logs[0, :]

    def _predict(self, place: Any) -> Any:
        """Fill `prior`, and give the action, which means nothing if none is taken."""
        code, x = self.code, self.x
        action = self.actions[place.at_least(0)]
        self.prior[0, :] = self.last[0, :]
        with code.when(self.acts):
            code.require((action >= 0) & (action < x.actions), "an action is out of range")
            for factor, transition in zip(self.model.factors, self.transitions, strict=True):
                chances = transition.predict(self.row, self.last, action)
                self.prior[0, factor] = chances.times_plus(-x.mixing + 1, x.mixing / transition.size)
        return action

    def free_energy(self) -> Any:
        belief = self.iterates[self.rounds, :]
        self.logits[0, :] = belief * (safe_log(belief) - self.settled[0, :])
        for evidence in self.coupled:
            for outer, _, chances in evidence.rows(self.iterates, self.rounds):
                self.logits[0, evidence.inner] -= product([evidence.logs[outer, :], *chances])
        return self.logits[0, :].sum()

    def through_free_energy(self, slope: Any) -> None:
        """Call it between `recall` and `through_update`."""
        if not self.coupled:
            self._settle()
        belief = self.iterates[self.rounds, :]
        surprise = safe_log(belief) - self.settled[0, :]
        self.d_belief[0, :] += (surprise + 1).where(belief >= FLOOR, surprise) * slope
        self.d_settled[0, :] = -belief * slope
        for evidence in self.coupled:
            for outer, places, chances in evidence.rows(self.iterates, self.rounds):
                evidence.d_logs[outer, :] -= product([slope, *chances])
                _send(evidence.logs[outer, :] * -slope, self.d_belief, places, chances)

    def through_update(self) -> None:
        """Turn `d_belief` from the gradient of the posterior into that of `last`, and add to those of A and B."""
        code, x, model, d_logits = self.code, self.x, self.model, self.logits
        for back in code.range(0, self.rounds):
            iteration = back * -1 + (self.rounds - 1)
            for factor in model.factors:
                slope, belief = self.d_belief[0, factor], self.iterates[iteration + 1, factor]
                d_logits[0, factor] = (slope - (slope * belief).sum()) * belief
            self.d_settled[0, :] += d_logits[0, :]
            self.d_belief[0, :] = 0
            for evidence in self.coupled:
                self._through_messages(evidence, iteration)
        for evidence in self.evidence:
            if evidence not in self.coupled:
                evidence.d_logs[0, :] = self.d_settled[0, evidence.inner]
            evidence.through_read()
        d_prior = through_safe_log(self.d_settled[0, :], self.prior[0, :])
        self.d_belief[0, :], self.d_settled[0, :] = d_prior.where(~self.acts, 0), 0
        with code.when(self.acts):
            for factor, transition in zip(model.factors, self.transitions, strict=True):
                slope = d_prior[factor] * (-x.mixing + 1)
                transition.through_predict(slope, self.row, self.last, self.d_belief, self.action)

    def _through_messages(self, evidence: "_Evidence", iteration: Any) -> None:
        """From the gradient of an iteration's logits, which is in `logits`."""
        for outer, places, chances in evidence.rows(self.iterates, iteration):
            for part, place in enumerate(places):
                slope = self.logits[0, place]
                evidence.d_logs[outer, :] += product([slope, *without(chances, part)])
                for other, its_place in without(list(enumerate(places)), part):
                    others = without(chances, part, other)
                    _add(self.d_belief, its_place, product([slope, evidence.logs[outer, :], *others]))


class _Evidence:
    """ln A[o] of one modality. A vector of it has the states of the `inner` parent, which is the largest."""

    def __init__(self, model: Model, modality: int) -> None:
        self.model, self.code, self.x = model, model.code, model.x
        self.axes, (self.A, self.d_A) = model.x.A_on[modality], model.A[modality]
        self.parents = tuple(sorted(self.axes, key=model.x.states.__getitem__))
        self.inner, joint = model.factors[self.parents[-1]], model.joint(self.parents)
        self.logs, self.d_logs = model.scratch_and_slope(model.joint(self.parents[:-1]), model.joint(self.parents[-1:]))
        self.lanes = divisor(joint, LANES) if len(self.parents) > 1 else joint
        self.blocks, self.chances = joint // self.lanes, model.scratch(joint)
        self.gathers = self.x.action_dependent or self.parents != self.axes
        """A row of A is not in the order of `logs`, and so is copied to `chances`."""

    def read(self, row: Any, seen: Any, action: Any) -> None:
        code = self.code
        code.require((seen >= 0) & (seen < self.A.shape[0]), "an observation is out of range")
        self.row, self.seen, self.action = own(self.A, row), seen, action if self.x.action_dependent else 0
        for ours, theirs in self._entries() if self.gathers else ():
            self.chances[ours] = self.A[theirs]

    def take_logs(self) -> None:
        for block in self.code.range(0, self.blocks):
            self.logs.view(self.lanes)[block, :] = safe_log(self._chances(block))
            if self.model.learning:
                self.d_logs.view(self.lanes)[block, :] = 0

    def rows(self, beliefs: Any, index: Any) -> Iterator[tuple[Any, list[Any], list[Any]]]:
        """A loop over the vectors: each one's number, and its parents' places and chances in one of the beliefs."""
        for outer, places in self.model.states(self.parents[:-1]):
            yield outer, [*places, self.inner], [beliefs[index, place] for place in (*places, self.inner)]

    def through_read(self) -> None:
        with self.code.when(self.d_A.length > 0):
            for block in self.code.range(0, self.blocks):
                slope = through_safe_log(self.d_logs.view(self.lanes)[block, :], self._chances(block))
                if self.gathers:
                    self.d_logs.view(self.lanes)[block, :] = slope
                else:
                    self._in_blocks(self.d_A)[self.row, self.seen, block, :] += slope
            for ours, theirs in self._entries() if self.gathers else ():
                self.d_A[theirs] += self.d_logs.view()[ours]

    def _entries(self) -> Iterator[tuple[Any, tuple[Any, ...]]]:
        """A loop over the parents' joint states: the place of each in `logs`, and in A."""
        strides = [self.model.joint(self.parents[self.parents.index(factor) + 1 :]) for factor in self.axes]
        for state, parts in cells(self.code, [self.x.states[factor] for factor in self.axes]):
            yield reduce(add, map(mul, parts, strides)), (self.row, self.seen, state, self.action)

    def _chances(self, block: Any) -> Any:
        if self.gathers:
            return self.chances.view(self.lanes)[block, :]
        return self._in_blocks(self.A)[self.row, self.seen, block, :]

    def _in_blocks(self, A: Any) -> Any:
        return A.view(A.shape[0], self.blocks, self.lanes)


def _send(logs: Any, belief: Any, places: list[Any], chances: list[Any]) -> None:
    """Add to each parent's place a vector of evidence, weighed by the chances of the other parents."""
    *outer, inner = chances
    belief[0, places[-1]] += product([logs, *outer])
    mean = (logs * inner).sum()
    for part, place in enumerate(places[:-1]):
        belief[0, place] += product([mean, *without(outer, part)])


def _add(belief: Any, place: Any, vector: Any) -> None:
    """A place is all of the inner parent's states, or one state of another parent, which takes the lanes' sum."""
    belief[0, place] += vector if isinstance(place, slice) else vector.sum()
