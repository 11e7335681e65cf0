"""One modality's share of the expected free energy at a node of the kernels' tree, with its derivatives.

Actions are scored in groups, as wide as suits the vector registers. A group's vector has a row for each observation and
a last one for the ambiguity, each with a lane for each action. With `fold`, which needs a model of one factor, B is
multiplied into A once for each model, so that scoring a node is one product with its belief.

In an index, `...` stands for a loop's own.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from torch.backends.cpu import get_cpu_capability

from tensegra.inference.arrays import FLOOR
from tensegra.inference.kernels.model import Model
from tensegra.inference.kernels.transitions import Transition
from tensegra.inference.kernels.vectors import ALL, LANES, cells, clear, divisor, own, product, sum_rows, without
from tensegra.jit.values import BYTES

_WIDE = 17 * 16  # The lanes of about half of AVX-512's registers.


class Outcomes:
    """Unless it folds, it reads each transition's `next`, which must be that of the node in hand."""

    def __init__(self, model: Model, modality: int, transitions: Sequence[Transition]) -> None:
        self.model, self.code, self.x = model, model.code, model.x
        x = model.x
        self.size, self.parents = x.observations[modality], [transitions[f] for f in x.A_on[modality]]
        # The group's size changes no bit of a score. It would of a gradient, which is to be the same on any processor.
        wide = get_cpu_capability() == "AVX512" and BYTES[model.given.element] == 4 and not model.learning
        self.group = divisor(x.actions, _WIDE // (self.size + 1) if wide else LANES // self.size)
        self.states = model.joint(x.A_on[modality])
        self.groups, self.width = x.actions // self.group, (self.size + 1) * self.group
        (self.A, self.d_A), (self.C, self.d_C) = model.A[modality], model.argument(f"C{modality}", self.size)

        padded = -(-self.width // 16) * 16  # So that no vector of a table straddles two cache lines.
        self.kinds, self.lanes = self.groups if x.action_dependent else 1, slice(self.width)
        self.members = self.group if x.action_dependent else 1
        self.emitted = model.scratch(self.states, self.kinds, (self.size + 1) * self.members)
        """What each state emits. A lane that all of a group's actions share is kept once, to stay in the cache."""
        self.d_emitted: Any = model.scratch(self.states, self.kinds, padded) if model.learning else None
        self.preferred, self.d_preferred = model.scratch_and_slope(1, self.size * self.group)
        if x.fold:
            self.folded, self.d_folded = model.scratch_and_slope(self.states, self.groups, padded)
        elif len(self.parents) > 1:
            self.reached, self.d_reached = model.scratch_and_slope(self.states, x.actions)
            """The chance of each joint state of the parents after each action."""
        else:
            self.reached, self.d_reached = self.parents[0].next, self.parents[0].d_next

    def tabulate(self, row: Any) -> None:
        """Lay out the A of a row, and fold its B into it."""
        code, members, a = self.code, self.members, own(self.A, row)
        for _, (after, group, seen) in cells(code, (self.states, self.kinds, self.size)):
            for member in range(members):
                self.emitted[after, group, seen * members + member] = self.A[a, seen, after, group * members + member]
        for _, (after, group) in cells(code, (self.states, self.kinds)):
            column = self.emitted[after, group, : self.size * members]
            entropy = -sum_rows(column * column.at_least(FLOOR).log(), members)
            self.emitted[after, group, :] = column.joined(entropy)
        if self.x.fold:
            B = self._by_group(self.parents[0].B, self.states, self.states)
            for _, (state, group) in cells(code, (self.states, self.groups)):
                self.folded[state, group, self.lanes] = self._emit(group, B, own(B, row), ..., state)
        if self.model.learning:
            for slope in (self.d_emitted, self.d_folded) if self.x.fold else (self.d_emitted,):
                clear(code, slope)

    def prefer(self, row: Any) -> None:
        self.preferred[0, :] = self.C[own(self.C, row), :].repeated_each(self.group)
        if self.model.learning:
            self.d_preferred[0, :] = 0

    def scores(self, beliefs: Any, node: Any) -> Iterator[tuple[Any, Any]]:
        """A loop over the groups, with the score of each action."""
        for group, outcomes, ambiguity in self._predictions(beliefs, node):
            worth = outcomes.log() * self.x.beta - self.preferred[0, :]
            yield group, ambiguity * self.x.beta + sum_rows(outcomes * worth, self.group)

    def through_scores(self, slopes: Any, beliefs: Any, d_beliefs: Any, node: Any) -> None:
        """From `slopes[node + 1]` to the tables; and to the node's belief if it folds, or else to each `d_next`."""
        code, x, joins = self.code, self.x, len(self.parents) > 1
        for state in code.range(0, self.states) if joins else ():
            self.d_reached[state, :] = 0
        for group, outcomes, _ in self._predictions(beliefs, node):
            step = self._by_group(slopes)[node + 1, group, :]
            spread = step.tiled(self.size)
            self.d_preferred[0, :] -= spread * outcomes
            slope = (spread * ((outcomes.log() + 1) * x.beta - self.preferred[0, :])).joined(step * x.beta)
            if x.fold:
                for state in code.range(0, self.states):
                    d_beliefs[node, state] += (self.folded[state, group, self.lanes] * slope).sum()
                    self.d_folded[state, group, self.lanes] += slope * beliefs[node, state]
            else:
                self._through_emit(slope, group, self._by_group(self.reached), self._by_group(self.d_reached), ...)
        for state, parts, chances in self._joint_states() if joins else ():
            for place, (parent, part) in enumerate(zip(self.parents, parts, strict=True)):
                parent.d_next[part, :] += product([self.d_reached[state, :], *without(chances, place)])

    def through_preferences(self, row: Any) -> None:
        with self.code.when(self.d_C.length > 0):
            by_member = [seen * self.group + member for member in range(self.group) for seen in range(self.size)]
            self.d_C[own(self.C, row), :] += sum_rows(self.d_preferred[0, :][by_member], self.size)

    def through_tables(self, row: Any) -> None:
        """From one model's tables to its A and B."""
        code, x, a = self.code, self.x, own(self.A, row)
        if x.fold:
            B, d_B = (self._by_group(one, self.states, self.states) for one in (self.parents[0].B, self.parents[0].d_B))
            for _, (state, group) in cells(code, (self.states, self.groups)):
                self._through_emit(self.d_folded[state, group, self.lanes], group, B, d_B, own(B, row), ..., state)
        with code.when(self.d_A.length > 0):
            for _, (after, group) in cells(code, (self.states, self.kinds)):
                both, column = self.d_emitted[after, group, self.lanes], self._emission(after, group)[: -self.group]
                slope = column.at_least(FLOOR).log()
                slope = (slope + 1).where(column >= FLOOR, slope) * both[-self.group :].tiled(self.size)
                self.d_preferred[0, :] = both[: -self.group] - slope  # It is free, and has the shape.
                for seen in code.range(0, self.size):
                    lanes = self.d_preferred.view(self.group)[seen, :]
                    if x.action_dependent:
                        self._by_group(self.d_A, self.size, self.states)[a, seen, after, group, :] += lanes
                    else:
                        self.d_A[a, seen, after, 0] += lanes.sum()

    def _predictions(self, beliefs: Any, node: Any) -> Iterator[tuple[Any, Any, Any]]:
        """A loop over the groups: the chance of each outcome after each action, and the ambiguity to expect."""
        for state, _, chances in self._joint_states() if len(self.parents) > 1 else ():
            self.reached[state, :] = product(chances)
        for group in self.code.range(0, self.groups):

            def add(state: Any, total: Any, group: Any = group) -> Any:
                return self.folded[state, group, self.lanes].times_plus(beliefs[node, state], total)

            both = self._sum(add) if self.x.fold else self._emit(group, self._by_group(self.reached), ...)
            yield group, both[: -self.group] + FLOOR, both[-self.group :]

    def _joint_states(self) -> Iterator[tuple[Any, tuple[Any, ...], list[Any]]]:
        """A loop over the parents' joint states: the parts of each, and their chances after each action."""
        for state, parts in cells(self.code, [parent.size for parent in self.parents]):
            yield state, parts, [parent.next[part, :] for parent, part in zip(self.parents, parts, strict=True)]

    def _emit(self, group: Any, table: Any, *index: Any) -> Any:
        """A group's vector, where `table[*index, group]` has the chance of the next state `...` after each action."""

        def add(after: Any, total: Any) -> Any:
            chance = table[_at(after, *index, group, ALL)].tiled(self.size + 1)
            return self._emission(after, group).times_plus(chance, total)

        return self._sum(add)

    def _through_emit(self, slope: Any, group: Any, table: Any, d_table: Any, *index: Any) -> None:
        for after in self.code.range(0, self.states):
            chance, kind = _at(after, *index, group, ALL), group if self.x.action_dependent else 0
            self.d_emitted[after, kind, self.lanes] += table[chance].tiled(self.size + 1) * slope
            with self.code.when(d_table.length > 0):
                d_table[chance] += sum_rows(self._emission(after, group) * slope, self.group)

    def _sum(self, add: Any) -> Any:
        return self.code.fold(self.states, self.x.beta.full(self.width, 0), add)

    def _emission(self, after: Any, group: Any) -> Any:
        kept = self.emitted[after, group if self.x.action_dependent else 0, :]
        return kept.repeated_each(self.group // self.members)

    def _by_group(self, array: Any, *lead: int) -> Any:
        """With its last axis, the actions, split into groups."""
        return array.view(*lead, self.groups, self.group)


def _at(own_index: Any, *index: Any) -> tuple[Any, ...]:
    return tuple(own_index if place is ... else place for place in index)
