"""The kernels' open-loop planner: the tree of one belief's policies, with its derivatives.

The tree is stored as a heap: action u leads from node k to node k · actions + 1 + u.
"""

from collections.abc import Iterator
from typing import Any

from tensegra.inference.kernels.model import Model
from tensegra.inference.kernels.outcomes import Outcomes
from tensegra.inference.kernels.transitions import Transition, through_joint
from tensegra.inference.kernels.vectors import own, product


class Tree:
    """Grows from the belief in `beliefs[0]`, under the model that was last given to `tabulate`."""

    def __init__(self, model: Model) -> None:
        self.model, self.code, self.x = model, model.code, model.x
        x, self.factors = model.x, range(len(model.factors))
        self.inner = (x.nodes - 1) // x.actions
        self.last = x.nodes - self.inner
        """The number of nodes on the last level. Each has a row of the scores."""
        self.beliefs, self.d_beliefs = model.scratch_and_slope(x.nodes, model.width)
        self.weights = model.scratch(x.nodes)
        # G up to each node, or its gradient, from entry `actions − 1` on: the children of node k are then row k + 1.
        self.totals = model.scratch(x.nodes + 1, x.actions)
        self.by_node = self.totals.view()
        self.weights[0], self.by_node[x.actions - 1] = 1, 0
        self.transitions = [Transition(model, factor) for factor in self.factors]
        self.modalities = [Outcomes(model, modality, self.transitions) for modality in range(len(x.observations))]
        if x.rewarded:
            self.R, self.d_R = model.argument("R0", model.joint(self.factors), x.actions)
        if x.charged:
            self.cost, self.d_cost = model.argument("cost", x.actions)

    def tabulate(self, row: Any) -> None:
        for modality in self.modalities:
            modality.tabulate(row)

    def score(self, item: Any) -> None:
        """Fill the item's `scores`."""
        code, x, row, totals = self.code, self.x, self._begin(item), self.totals
        for node in code.range(0, x.nodes):
            with code.when(self._advances(node)):
                self._advance(row, node)
            with code.when(node < self.inner):
                self._branch(node)
            weight = self.weights[node]
            totals[node + 1, :] = self.by_node[node + (x.actions - 1)]
            if x.charged:
                totals[node + 1, :] += self.cost[own(self.cost, row), :] * weight
            for state, places in self.model.states(self.factors) if x.rewarded else ():
                chance = product(self.beliefs[node, place] for place in places)
                totals[node + 1, :] -= self.R[own(self.R, row), state, :] * (chance * weight)
            for modality in self.modalities:
                by_group = totals.view(modality.groups, modality.group)
                for group, step in modality.scores(self.beliefs, node):
                    by_group[node + 1, group, :] = step.times_plus(weight, by_group[node + 1, group, :])
        for node in code.range(0, self.last):
            x.scores.view(x.actions)[item * self.last + node, :] = totals[self.inner + 1 + node, :]

    def choose(self, item: Any) -> None:
        """Fill the item's `best` with the first action of its best policy."""
        x, leaves = self.x, (self.inner + 1) * self.x.actions

        def lower(policy: Any, best: list[Any]) -> list[Any]:
            score = self.by_node[leaves + policy]
            return [score.where(score < best[0], best[0]), policy.where(score < best[0], best[1])]

        _, policy = self.code.fold_all(self.last * x.actions, [self.by_node[leaves], item * 0], lower)
        x.best[item] = policy // self.last

    def through_scores(self, item: Any) -> Any:
        """From the item's scores to the tables, children first. Gives the gradient of the root's belief."""
        code, x, row, transitions = self.code, self.x, self._begin(item), self.transitions
        for node in code.range(0, self.inner):
            self._advance(row, node)
            self._branch(node)
        for node in code.range(0, self.last):
            self.totals[self.inner + 1 + node, :] = x.d_scores.view(x.actions)[item * self.last + node, :]
        for back in code.range(0, x.nodes):
            node = x.nodes - 1 - back
            self.by_node[node + (x.actions - 1)] = self.totals[node + 1, :].sum()
            self.totals[node + 1, :] *= self.weights[node]
            self.d_beliefs[node, :] = 0
            with code.when(self._advances(node)):
                for transition in transitions:
                    transition.clear_slope()
            if not x.fold:
                self._advance(row, node)
            self._through_payoffs(row, node)
            for modality in self.modalities:
                modality.through_scores(self.totals, self.beliefs, self.d_beliefs, node)
            with code.when(node < self.inner):
                for transition, after, action, place in self._children(node):
                    transition.d_next[after, action] += self.d_beliefs[place]
            with code.when(self._advances(node)):
                for transition in transitions:
                    transition.through_advance(row, self.beliefs, self.d_beliefs, node)
        for modality in self.modalities:
            modality.through_preferences(row)
        return self.d_beliefs[0, :]

    def through_tables(self, row: Any) -> None:
        for modality in self.modalities:
            modality.through_tables(row)

    def _through_payoffs(self, row: Any, node: Any) -> None:
        code, x, slope = self.code, self.x, self.totals[node + 1, :]
        if x.charged:
            with code.when(self.d_cost.length > 0):
                self.d_cost[own(self.cost, row), :] += slope
        for state, places in self.model.states(self.factors) if x.rewarded else ():
            reward = self.R[own(self.R, row), state, :]
            through_joint(-(reward * slope).sum(), self.beliefs, self.d_beliefs, node, places)
            with code.when(self.d_R.length > 0):
                self.d_R[own(self.R, row), state, :] -= slope * product(self.beliefs[node, place] for place in places)

    def _begin(self, item: Any) -> Any:
        """Gives the item's row."""
        row = item // self.x.each
        for modality in self.modalities:
            modality.prefer(row)
        return row

    def _advances(self, node: Any) -> Any:
        """With B folded into A, no state is predicted beyond the last action."""
        return node < (self.inner if self.x.fold else self.x.nodes)

    def _advance(self, row: Any, node: Any) -> None:
        for transition in self.transitions:
            transition.advance(row, self.beliefs, node)

    def _branch(self, node: Any) -> None:
        """Give the children of a node that has just been advanced their beliefs and their discount."""
        for action in self.code.range(0, self.x.actions):
            self.weights[node * self.x.actions + 1 + action] = self.weights[node] * self.x.discount
        for transition, after, action, place in self._children(node):
            self.beliefs[place] = transition.next[after, action]

    def _children(self, node: Any) -> Iterator[tuple[Any, Any, Any, tuple[Any, Any]]]:
        """A loop over the entries of each transition's `next`, with their places among the children's beliefs."""
        for action in self.code.range(0, self.x.actions):
            for start, transition in zip(self.model.starts, self.transitions, strict=True):
                for after in self.code.range(0, transition.size):
                    yield transition, after, action, (node * self.x.actions + 1 + action, after + start)
