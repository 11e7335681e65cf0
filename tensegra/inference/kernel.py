"""The loops of `compiled.py`, as kernels of `tensegra.jit`: filter each belief, then score its tree of policies.

The tree is stored as a heap: action u leads from node k to node k · actions + 1 + u. Actions are scored in groups, as
wide as suits the vector registers. A group's vector has a row for each observation and a last one for the ambiguity,
each with a lane for each action. With `fold`, B is multiplied into A once for each model, so that scoring a node is one
product with its belief, and no state is predicted beyond the last action.

An array of length 1 is shared by the batch, and one of length 0 is absent. In an index, `...` stands for a loop's own.
"""

from collections.abc import Iterator
from typing import Any

from tensegra.inference.arrays import FLOOR, TOLERANCE
from tensegra.jit import Code

_LANES, _ALL = 64, slice(None)


def forward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill `scores` for these beliefs, and after an action and an observation also `posterior` and `best`."""
    tree = _Tree(code, x)
    # G up to each node, from entry `actions − 1` on: the children of node k are then row k + 1.
    totals, lowest = tree.scratch(x.nodes + 1, tree.groups, tree.group), tree.scratch(1)
    by_node, start = totals.view(), (tree.inner + 1) * x.actions
    by_node[x.actions - 1] = 0
    for items in tree.models(first, last):
        for item in items:
            row = tree.grow(item)
            for node in code.range(0, x.nodes):
                so_far, weight = by_node[node + (x.actions - 1)], tree.weights[node]
                for group, outcomes, ambiguity in tree.predictions(node):
                    worth = outcomes.log() * x.beta - tree.preferred[0, :]
                    step = ambiguity * x.beta + _sum_rows(outcomes * worth, tree.group)
                    totals[node + 1, group, :] = step.times_plus(weight, so_far)
                    with code.when(tree.R.length > 0):
                        reward = tree.average(node, tree.group, tree.R, _own(tree.R, row), ..., group)
                        totals[node + 1, group, :] -= reward * weight
                    with code.when(tree.cost.length > 0):
                        totals[node + 1, group, :] += tree.cost[_own(tree.cost, row), group, :] * weight

            for policy in code.range(0, tree.policies):
                x.scores[item * tree.policies + policy] = by_node[start + policy]
            with code.when(x.action.length > 0):
                x.posterior.view(x.states)[item, :] = tree.beliefs[0, :]
                x.best[item], lowest[0] = 0, by_node[start]
                for policy in code.range(1, tree.policies):
                    with code.when(by_node[start + policy] < lowest[0]):
                        x.best[item], lowest[0] = policy * x.actions // tree.policies, by_node[start + policy]


def backward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill each gradient `d_…` that is present, for the whole batch. The tree is grown again: nothing was kept."""
    tree = _Tree(code, x)
    d = _Gradients(tree)
    for items in tree.models(first, last):
        _clear(code, d.emitted)
        _clear(code, d.folded)
        for item in items:
            d.through_tree(item, tree.grow(item))
            d.through_filter(item)
        d.through_tables()


class _Tree:
    """The arguments in their shapes, the tables of one model, and the nodes of one belief's tree."""

    def __init__(self, code: Code, x: Any) -> None:
        self.code, self.x = code, x
        states, observations, actions = x.states, x.observations, x.actions
        self.group, self.block = _divisor(actions, _LANES // observations), _divisor(states, _LANES // actions)
        self.groups, self.width = actions // self.group, (observations + 1) * self.group
        self.inner = (x.nodes - 1) // actions
        self.policies = (x.nodes - self.inner) * actions

        self.A = x.A.view(observations, states, actions if x.action_dependent else 1)
        self.B, self.R = x.B.view(states, states, self.groups, self.group), x.R.view(states, self.groups, self.group)
        self.C, self.cost = x.C.view(observations), x.cost.view(self.groups, self.group)
        self.given = x.belief.view(states)

        # So that no vector of a table straddles two cache lines.
        padded = -(-self.width // 16) * 16
        self.emitted = self.scratch(states, self.groups if x.action_dependent else 1, padded)
        self.folded, self.predicted = self.scratch(x.fold * states, self.groups, padded), self.scratch(1, padded)
        self.preferred, self.evidence = self.scratch(1, observations * self.group), self.scratch(2, states)
        self.beliefs, self.weights = self.scratch(x.nodes, states), self.scratch(x.nodes)
        self.spread, self.next = self.scratch(states, actions), self.scratch(states, actions)

    def scratch(self, length: Any, *shape: int) -> Any:
        return self.code.scratch(self.A.element, length, *shape)

    def models(self, first: Any, last: Any) -> Iterator[Iterator[Any]]:
        """Make the tables of each A and B that these beliefs use, and give a loop over its beliefs."""
        each = self.x.each.where((self.A.length > 1) | (self.B.length > 1), self.given.length)
        for row in self.code.range(first // each, (last - 1) // each + 1):
            self.a, self.b = _own(self.A, row), _own(self.B, row)
            self._tabulate()
            start, end = row * each, (row + 1) * each
            yield self.code.range(start.at_least(first), end.where(end < last, last))

    def _tabulate(self) -> None:
        code, x = self.code, self.x
        members = self.group if x.action_dependent else 1
        for after in code.range(0, x.states):
            for group in code.range(0, self.emitted.shape[0]):
                for seen in code.range(0, x.observations):
                    for member in range(members):
                        chance = self.A[self.a, seen, after, group * members + member]
                        self.emitted[after, group, seen * members + member] = chance
        for after in code.range(0, x.states):
            for group in code.range(0, self.emitted.shape[0]):
                column = self.emitted[after, group, : x.observations * members]
                entropy = -_sum_rows(column * column.at_least(FLOOR).log(), members)
                self.emitted[after, group, : self.width] = column.joined(entropy).repeated_each(self.group // members)
        for state in code.range(0, self.folded.length):
            for group in code.range(0, self.groups):
                self.folded[state, group, : self.width] = self.emit(group, self.B, self.b, ..., state)

    def grow(self, item: Any) -> Any:
        """Fill in the belief and the discount at every node, and the preferences. Gives the item's row."""
        code, x, row = self.code, self.x, item // self.x.each
        with code.when(x.validate > 0):
            given = self.given[item, :]
            sound = (abs(given.sum() - 1) < TOLERANCE) & (abs(given) - given).sum().equals(0)
            code.require(sound, "a belief is no distribution")
        self.beliefs[0, :], self.weights[0] = self.given[item, :], 1
        with code.when(x.action.length > 0):
            action, seen = self.happened(item)
            within = (action >= 0) & (action < x.actions) & (seen >= 0) & (seen < x.observations)
            code.require(within, "an action or an observation is out of range")
            self.advance(0)
            for after in code.range(0, x.states):
                self.evidence[0, after] = self.next[after, action].times_plus(-x.mixing + 1, x.mixing / x.states)
                self.evidence[1, after] = self.A[self.a, seen, after, action if x.action_dependent else 0]
            joint = self.evidence[0, :].at_least(FLOOR) * self.evidence[1, :].at_least(FLOOR)
            self.beliefs[0, :] = joint / joint.sum()
        for node in code.range(0, self.inner):
            self.advance(node)
            for action, child in self.children(node):
                self.weights[child] = self.weights[node] * x.discount
                for after in code.range(0, x.states):
                    self.beliefs[child, after] = self.next[after, action]
        self.preferred[0, :] = self.C[_own(self.C, row), :].repeated_each(self.group)
        return row

    def happened(self, item: Any) -> tuple[Any, Any]:
        x = self.x
        return x.action[_own(x.action, item)], x.observation[_own(x.observation, item)]

    def children(self, node: Any) -> Iterator[tuple[Any, Any]]:
        for action in self.code.range(0, self.x.actions):
            yield action, node * self.x.actions + 1 + action

    def advance(self, node: Any) -> None:
        """Fill `next` with the belief after each action."""
        self.lay_out(node)
        B, spread = self.in_blocks(self.B, self.spread)
        for after in self.code.range(0, self.x.states):

            def add(block: Any, total: Any, after: Any = after) -> Any:
                return B[self.b, after, block, :].times_plus(spread[block, :], total)

            blocks, lanes = B.shape[1:]
            self.next[after, :] = _sum_rows(self.code.fold(blocks, self.x.beta.full(lanes, 0), add), self.x.actions)

    def lay_out(self, node: Any) -> None:
        """Fill `spread` with the belief, once for each action, so that it lines up with a row of B."""
        for state in self.code.range(0, self.x.states):
            self.spread[state, :] = self.beliefs[node, state]

    def in_blocks(self, B: Any, spread: Any) -> tuple[Any, Any]:
        """With several states to a vector."""
        lanes = self.block * self.x.actions
        return B.view(self.x.states, self.x.states // self.block, lanes), spread.view(lanes)

    def predictions(self, node: Any) -> Iterator[tuple[Any, Any, Any]]:
        """A loop over the groups: the chance of each outcome after each action, and the ambiguity to expect."""
        code, x, size = self.code, self.x, self.width - self.group
        with code.when(x.fold.equals(0)):
            self.advance(node)
        for group in code.range(0, self.groups):
            with code.when(x.fold.equals(0)):
                self.predicted[0, : self.width] = self.emit(group, self.next.view(self.groups, self.group), ...)
            with code.when(x.fold > 0):
                self.predicted[0, : self.width] = self.average(node, self.width, self.folded, ..., group)
            yield group, self.predicted[0, :size] + FLOOR, self.predicted[0, size : self.width]

    def emit(self, group: Any, table: Any, *index: Any) -> Any:
        """A group's vector, where `table[*index, group]` has the chance of the next state `...` after each action."""

        def add(after: Any, total: Any) -> Any:
            chance = table[_at(after, *index, group, _ALL)].tiled(self.x.observations + 1)
            return self.emitted[self.emission(after, group)].times_plus(chance, total)

        return self.code.fold(self.x.states, self.x.beta.full(self.width, 0), add)

    def emission(self, after: Any, group: Any) -> tuple[Any, ...]:
        return after, group if self.x.action_dependent else 0, slice(self.width)

    def average(self, node: Any, lanes: int, table: Any, *index: Any) -> Any:
        """`table[*index, :lanes]` under a node's belief about the state `...`."""

        def add(state: Any, total: Any) -> Any:
            return table[_at(state, *index, slice(lanes))].times_plus(self.beliefs[node, state], total)

        return self.code.fold(self.x.states, self.x.beta.full(lanes, 0), add)


class _Gradients:
    """The gradient of each of a `_Tree`'s arrays, under the same name. `predicted` is that of the group in hand."""

    def __init__(self, tree: _Tree) -> None:
        self.tree, self.code, self.x = tree, tree.code, tree.x
        x = tree.x
        self.A, self.B, self.C = x.d_A.view(*tree.A.shape), x.d_B.view(*tree.B.shape), x.d_C.view(*tree.C.shape)
        self.R, self.cost = x.d_R.view(*tree.R.shape), x.d_cost.view(*tree.cost.shape)
        for result in (self.A, self.B, self.C, self.R, self.cost):
            _clear(self.code, result)
        self.emitted, self.folded, self.predicted, self.preferred, self.beliefs, self.spread, self.next = (
            tree.scratch(like.length, *like.shape)
            for like in (
                tree.emitted,
                tree.folded,
                tree.predicted,
                tree.preferred,
                tree.beliefs,
                tree.spread,
                tree.next,
            )
        )
        self.totals = tree.scratch(x.nodes + 1, tree.groups, tree.group)

    def through_tree(self, item: Any, row: Any) -> None:
        """From the scores to the tables and to the root's belief, children first."""
        tree, code, x, by_node = self.tree, self.code, self.x, self.totals.view()
        for policy in code.range(0, tree.policies):
            by_node[(tree.inner + 1) * x.actions + policy] = x.d_scores[item * tree.policies + policy]
        self.preferred[0, :] = 0
        for back in code.range(0, x.nodes):
            node = x.nodes - 1 - back
            by_node[node + (x.actions - 1)] = self.totals.view(x.actions)[node + 1, :].sum()
            self.beliefs[node, :] = 0
            advances = (node < tree.inner) | x.fold.equals(0)
            with code.when(advances):
                _clear(code, self.next)
            for group, outcomes, _ in tree.predictions(node):
                self._through_score(node, group, row, outcomes)
            with code.when(node < tree.inner):
                for action, child in tree.children(node):
                    for after in code.range(0, x.states):
                        self.next[after, action] += self.beliefs[child, after]
            with code.when(advances):
                self._through_advance(node)
        with code.when(self.C.length > 0):
            for seen in code.range(0, x.observations):
                self.C[_own(self.C, row), seen] += self.preferred.view(tree.group)[seen, :].sum()

    def _through_score(self, node: Any, group: Any, row: Any, outcomes: Any) -> None:
        tree, code, x, lanes = self.tree, self.code, self.x, slice(self.tree.width)
        step = self.totals[node + 1, group, :] * tree.weights[node]
        spread = step.tiled(x.observations)
        self.preferred[0, :] -= spread * outcomes
        slope = (outcomes.log() + 1) * x.beta - tree.preferred[0, :]
        self.predicted[0, lanes] = (spread * slope).joined(step * x.beta)
        with code.when(x.fold.equals(0)):
            self._through_emit(group, *(table.view(tree.groups, tree.group) for table in (tree.next, self.next)), ...)
        with code.when(x.fold > 0):
            for state in code.range(0, x.states):
                self.beliefs[node, state] += (tree.folded[state, group, lanes] * self.predicted[0, lanes]).sum()
                self.folded[state, group, lanes] += self.predicted[0, lanes] * tree.beliefs[node, state]
        with code.when(tree.R.length > 0):
            for state in code.range(0, x.states):
                self.beliefs[node, state] -= (tree.R[_own(tree.R, row), state, group, :] * step).sum()
                with code.when(self.R.length > 0):
                    self.R[_own(self.R, row), state, group, :] -= step * tree.beliefs[node, state]
        with code.when(self.cost.length > 0):
            self.cost[_own(self.cost, row), group, :] += step

    def through_filter(self, item: Any) -> None:
        """From the root's belief to the one that was given."""
        tree, code, x = self.tree, self.code, self.x
        with code.when(x.action.length > 0):
            with code.when(x.d_posterior.length > 0):
                self.beliefs[0, :] += x.d_posterior.view(x.states)[item, :]
            (action, seen), mean = tree.happened(item), (self.beliefs[0, :] * tree.beliefs[0, :]).sum()
            _clear(code, self.next)
            for after in code.range(0, x.states):
                logit = (self.beliefs[0, after] - mean) * tree.beliefs[0, after]
                prior, likelihood = tree.evidence[0, after], tree.evidence[1, after]
                self.next[after, action] = (logit / prior).where(prior >= FLOOR, 0) * (-x.mixing + 1)
                with code.when((self.A.length > 0) & (likelihood >= FLOOR)):
                    self.A[tree.a, seen, after, action if x.action_dependent else 0] += logit / likelihood
            tree.beliefs[0, :], self.beliefs[0, :] = tree.given[item, :], 0
            self._through_advance(0)
        with code.when(x.d_belief.length > 0):
            x.d_belief.view(x.states)[item, :] = self.beliefs[0, :]

    def through_tables(self) -> None:
        """From one model's tables to its A and B."""
        tree, code, x = self.tree, self.code, self.x
        for state in code.range(0, tree.folded.length):
            for group in code.range(0, tree.groups):
                self.predicted[0, : tree.width] = self.folded[state, group, : tree.width]
                self._through_emit(group, tree.B, self.B, tree.b, ..., state)
        with code.when(self.A.length > 0):
            for after in code.range(0, x.states):
                for group in code.range(0, tree.emitted.shape[0]):
                    place = tree.emission(after, group)
                    both, column = self.emitted[place], tree.emitted[place][: -tree.group]
                    slope = column.at_least(FLOOR).log()
                    slope = (slope + 1).where(column >= FLOOR, slope) * both[-tree.group :].tiled(x.observations)
                    self.preferred[0, :] = both[: -tree.group] - slope  # It is free, and has the shape.
                    for seen in code.range(0, x.observations):
                        lanes = self.preferred.view(tree.group)[seen, :]
                        if x.action_dependent:
                            by_group = self.A.view(x.observations, x.states, tree.groups, tree.group)
                            by_group[tree.a, seen, after, group, :] += lanes
                        else:
                            self.A[tree.a, seen, after, 0] += lanes.sum()

    def _through_emit(self, group: Any, table: Any, d_table: Any, *index: Any) -> None:
        tree, lanes = self.tree, slice(self.tree.width)
        for after in self.code.range(0, self.x.states):
            chance, emission = _at(after, *index, group, _ALL), tree.emission(after, group)
            self.emitted[emission] += table[chance].tiled(self.x.observations + 1) * self.predicted[0, lanes]
            with self.code.when(d_table.length > 0):
                d_table[chance] += _sum_rows(tree.emitted[emission] * self.predicted[0, lanes], tree.group)

    def _through_advance(self, node: Any) -> None:
        """From `next` to B and to the node's belief."""
        tree, code, x = self.tree, self.code, self.x
        tree.lay_out(node)
        (B, spread), (d_B, d_spread) = tree.in_blocks(tree.B, tree.spread), tree.in_blocks(self.B, self.spread)
        _clear(code, d_spread)
        for after in code.range(0, x.states):
            for block in code.range(0, B.shape[1]):
                d_spread[block, :] += B[tree.b, after, block, :] * self.next[after, :].tiled(tree.block)
                with code.when(self.B.length > 0):
                    d_B[tree.b, after, block, :] += spread[block, :] * self.next[after, :].tiled(tree.block)
        for state in code.range(0, x.states):
            self.beliefs[node, state] += self.spread[state, :].sum()


def _own(array: Any, row: Any) -> Any:
    return row.where(array.length > 1, 0)


def _at(own: Any, *index: Any) -> tuple[Any, ...]:
    return tuple(own if place is ... else place for place in index)


def _divisor(number: int, most: int) -> int:
    return max(part for part in range(1, max(most, 1) + 1) if number % part == 0)


def _sum_rows(rows: Any, width: int) -> Any:
    """Add up, by halves, the rows of this width that lie end to end in a vector."""
    if rows.lanes == width:
        return rows
    half = rows.lanes // width // 2 * width
    total = _sum_rows(rows[:half] + rows[half : 2 * half], width)
    return total if rows.lanes == 2 * half else total + rows[2 * half :]


def _clear(code: Code, array: Any) -> None:
    flat, wide = array.view(), array.view(16)
    for index in code.range(0, wide.length):
        wide[index, :] = 0
    for index in code.range(wide.length * 16, flat.length):
        flat[index] = 0
