"""The loops of `compiled.py`, as kernels of `tensegra.jit`: filter each belief, then score its tree of policies.

B is folded into A once for each model, so that scoring a node is one product with its belief, and no state is
predicted beyond the last action. Actions are scored in groups, as wide as suits the vector registers. A group's vector
has a row for each observation and a last one for the ambiguity, each with a lane for each action.

The tree is stored as a heap: action u leads from node k to node k · actions + 1 + u. An array of length 1 is shared by
the batch, and one of length 0 is absent.
"""

from collections.abc import Iterator
from typing import Any

from tensegra.inference.arrays import FLOOR, TOLERANCE
from tensegra.jit import Code

_LANES = 64


def forward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill `scores` for these beliefs, and after an action and an observation also `posterior` and `best`."""
    tree = _Tree(code, x)
    # G up to each node, from entry `actions − 1` on: the children of node k are then row k + 1.
    totals, lowest = tree.scratch(x.nodes + 1, x.groups, tree.group), tree.scratch(1)
    by_node = totals.view()
    by_node[x.actions - 1] = 0
    for _, items in tree.models(first, last):
        for item in items:
            row = tree.grow(item)
            for node in code.range(0, x.nodes):
                so_far, weight = by_node[node + (x.actions - 1)], tree.weights[node]
                for group in code.range(0, x.groups):
                    outcomes, ambiguity = tree.predicted(node, group)
                    worth = outcomes.log() * x.beta - tree.preferred[0, : outcomes.lanes]
                    step = ambiguity * x.beta + _sum_rows(outcomes * worth, tree.group)
                    totals[node + 1, group, :] = step.times_plus(weight, so_far)
                    with code.when(tree.R.length > 0):
                        reward = tree.average(node, tree.R, _own(tree.R, row), ..., group, slice(tree.group))
                        totals[node + 1, group, :] -= reward * weight
                    with code.when(tree.cost.length > 0):
                        totals[node + 1, group, :] += tree.cost[_own(tree.cost, row), group, :] * weight

            start = (tree.inner + 1) * x.actions
            for policy in code.range(0, tree.policies):
                x.scores[item * tree.policies + policy] = by_node[start + policy]
            with code.when(x.action.length > 0):
                x.posterior.view(x.states)[item, :] = tree.beliefs[0, : x.states]
                x.best[item], lowest[0] = 0, by_node[start]
                for policy in code.range(1, tree.policies):
                    with code.when(by_node[start + policy] < lowest[0]):
                        x.best[item], lowest[0] = policy * x.actions // tree.policies, by_node[start + policy]


def backward(code: Code, first: Any, last: Any, x: Any) -> None:
    """Fill each gradient `d_…` that is present, for the whole batch. The tree is grown again: nothing was kept."""
    tree = _Tree(code, x)
    d = _Gradients(tree)
    for model, items in tree.models(first, last):
        for table in (d.folded, d.moves, d.likelihoods):
            _clear(code, table)
        for item in items:
            row = tree.grow(item)
            d.through_tree(item, row)
            d.through_filter(item)
        d.through_tables(model)


class _Tree:
    """The arguments in their shapes, the tables of one model, and the nodes of one belief's tree."""

    def __init__(self, code: Code, x: Any) -> None:
        self.code, self.x = code, x
        states, observations, actions = x.states, x.observations, x.actions
        self.group = max(n for n in range(1, max(_LANES // observations, 1) + 1) if actions % n == 0)
        x.groups, self.width = actions // self.group, (observations + 1) * self.group
        self.kinds = actions if x.action_dependent else 1
        self.inner = (x.nodes - 1) // actions
        self.policies = (x.nodes - self.inner) * actions

        self.A, self.C = x.A.view(observations, states, self.kinds), x.C.view(observations)
        self.B, self.R = x.B.view(states, states, x.groups, self.group), x.R.view(states, x.groups, self.group)
        self.cost, self.given = x.cost.view(x.groups, self.group), x.belief.view(states)

        self.likelihoods = self.scratch(self.kinds, observations, _padded(states))
        self.moves = self.scratch(states, actions, _padded(states))  # [state, action, next]
        self.emitted = self.scratch(states, x.groups if x.action_dependent else 1, _padded(self.width))
        self.folded = self.scratch(states, x.groups, _padded(self.width))
        self.preferred = self.scratch(1, _padded(self.width))
        self.beliefs, self.weights = self.scratch(x.nodes, _padded(states)), self.scratch(x.nodes)

    def scratch(self, length: Any, *shape: int) -> Any:
        return self.code.scratch(self.A.element, length, *shape)

    def models(self, first: Any, last: Any) -> Iterator[tuple[Any, Iterator[Any]]]:
        """Make the tables of each A and B that these beliefs use, and give its row with a loop over its beliefs."""
        each = self.x.each.where((self.A.length > 1) | (self.B.length > 1), self.given.length)
        for row in self.code.range(first // each, (last - 1) // each + 1):
            self._fold(row)
            start, end = row * each, (row + 1) * each
            yield row, self.code.range(start.at_least(first), end.where(end < last, last))

    def _fold(self, row: Any) -> None:
        code, x, size = self.code, self.x, self.width - self.group
        a, b = _own(self.A, row), _own(self.B, row)
        for after in code.range(0, x.states):
            for group in code.range(0, self.emitted.shape[0]):
                for seen, kind, lane in self.entries(group):
                    self.emitted[after, group, lane] = self.A[a, seen, after, kind]
                    self.likelihoods[kind, seen, after] = self.A[a, seen, after, kind]
            for state in code.range(0, x.states):
                for action in code.range(0, x.actions):
                    self.moves[state, action, after] = x.B.view(x.states, x.states, x.actions)[b, after, state, action]
        for after in code.range(0, x.states):
            for group in code.range(0, self.emitted.shape[0]):
                column = self.emitted[after, group, :size]
                entropy = -_sum_rows(column * column.at_least(FLOOR).log(), self.group)
                self.emitted[after, group, size : self.width] = entropy
        for state in code.range(0, x.states):
            for group in code.range(0, x.groups):

                def add(after: Any, total: Any, state: Any = state, group: Any = group) -> Any:
                    chance = self.B[b, after, state, group, :].tiled(x.observations + 1)
                    return self.emission(after, group).times_plus(chance, total)

                self.folded[state, group, : self.width] = code.fold(x.states, x.beta.full(self.width, 0), add)

    def entries(self, group: Any) -> Iterator[tuple[Any, Any, Any]]:
        """A loop over a group's lanes: each one's observation, its index on A's action axis, and its place."""
        for seen in self.code.range(0, self.x.observations):
            for member in self.code.range(0, self.group):
                yield seen, member + group * self.group if self.x.action_dependent else 0, seen * self.group + member

    def emission(self, after: Any, group: Any) -> Any:
        return self.emitted[after, group if self.x.action_dependent else 0, : self.width]

    def grow(self, item: Any) -> Any:
        """Fill in the belief and the discount at every node, and the preferences. Gives the item's row."""
        code, x, row = self.code, self.x, item // self.x.each
        with code.when(x.validate > 0):
            given = self.given[item, :]
            sound = (abs(given.sum() - 1) < TOLERANCE) & (abs(given) - given).sum().equals(0)
            code.require(sound, "a belief is no distribution")
        self.beliefs[0, : x.states], self.weights[0] = self.given[item, :], 1
        with code.when(x.action.length > 0):
            *_, prior, likelihood = self.filtered(item)
            joint = prior.at_least(FLOOR) * likelihood.at_least(FLOOR)
            self.beliefs[0, : x.states] = joint / joint.sum()
        for node in code.range(0, self.inner):
            for action in code.range(0, x.actions):
                child = node * x.actions + 1 + action
                self.beliefs[child, : x.states] = self.average(node, self.moves, ..., action, slice(x.states))
                self.weights[child] = self.weights[node] * x.discount
        self.preferred[0, : self.width - self.group] = self.C[_own(self.C, row), :].repeated_each(self.group)
        return row

    def filtered(self, item: Any) -> tuple[Any, Any, Any, Any]:
        """The action, the observation, the prior and the likelihood. The root must hold the last belief."""
        x = self.x
        action, seen = x.action[_own(x.action, item)], x.observation[_own(x.observation, item)]
        within = (action >= 0) & (action < x.actions) & (seen >= 0) & (seen < x.observations)
        self.code.require(within, "an action or an observation is out of range")
        moved = self.average(0, self.moves, ..., action, slice(x.states))
        prior = moved.times_plus(-x.mixing + 1, x.mixing / x.states)
        return action, seen, prior, self.likelihoods[action if x.action_dependent else 0, seen, : x.states]

    def predicted(self, node: Any, group: Any) -> tuple[Any, Any]:
        """The chance of each outcome after each action of a group, and the ambiguity to expect."""
        both = self.average(node, self.folded, ..., group, slice(self.width))
        return both[: -self.group] + FLOOR, both[-self.group :]

    def average(self, node: Any, table: Any, *index: Any) -> Any:
        """`table[index]` under a node's belief. In the index, `...` stands for the state."""

        def add(state: Any, total: Any) -> Any:
            entry = table[tuple(state if place is ... else place for place in index)]
            return entry.times_plus(self.beliefs[node, state], total)

        return self.code.fold(self.x.states, self.x.beta.full(index[-1].stop, 0), add)


class _Gradients:
    """The gradient of each of a `_Tree`'s arrays, under the same name."""

    def __init__(self, tree: _Tree) -> None:
        self.tree, self.code, self.x = tree, tree.code, tree.x
        x = tree.x
        self.A, self.B, self.C = x.d_A.view(*tree.A.shape), x.d_B.view(*tree.B.shape), x.d_C.view(*tree.C.shape)
        self.R, self.cost = x.d_R.view(*tree.R.shape), x.d_cost.view(*tree.cost.shape)
        for result in (self.A, self.B, self.C, self.R, self.cost):
            _clear(self.code, result)
        self.likelihoods, self.moves, self.folded, self.beliefs, self.preferred = (
            tree.scratch(like.length, *like.shape)
            for like in (tree.likelihoods, tree.moves, tree.folded, tree.beliefs, tree.preferred)
        )
        self.totals = tree.scratch(x.nodes + 1, x.groups, tree.group)
        self.held = tree.scratch(1, max(tree.width, x.states))

    def through_tree(self, item: Any, row: Any) -> None:
        """From the scores to the tables and to the root's belief, children first."""
        tree, code, x = self.tree, self.code, self.x
        size, by_node = tree.width - tree.group, self.totals.view()
        for policy in code.range(0, tree.policies):
            by_node[(tree.inner + 1) * x.actions + policy] = x.d_scores[item * tree.policies + policy]
        self.preferred[0, :size] = 0
        for back in code.range(0, x.nodes):
            node = x.nodes - 1 - back
            by_node[node + (x.actions - 1)] = self.totals.view(x.actions)[node + 1, :].sum()
            self.beliefs[node, : x.states] = 0
            for group in code.range(0, x.groups):
                outcomes, _ = tree.predicted(node, group)
                step = self.totals[node + 1, group, :] * tree.weights[node]
                spread = step.tiled(x.observations)
                self.preferred[0, :size] -= spread * outcomes
                slope = (outcomes.log() + 1) * x.beta - tree.preferred[0, :size]
                both = (spread * slope).joined(step * x.beta)
                self._through_average(node, both, tree.folded, self.folded, group)
                with code.when(tree.R.length > 0):
                    for state in code.range(0, x.states):
                        self.beliefs[node, state] -= (tree.R[_own(tree.R, row), state, group, :] * step).sum()
                        with code.when(self.R.length > 0):
                            self.R[_own(self.R, row), state, group, :] -= step * tree.beliefs[node, state]
                with code.when(self.cost.length > 0):
                    self.cost[_own(self.cost, row), group, :] += step
            with code.when(node < tree.inner):
                for action in code.range(0, x.actions):
                    child = self.beliefs[node * x.actions + 1 + action, : x.states]
                    self._through_average(node, child, tree.moves, self.moves, action)
        with code.when(self.C.length > 0):
            for seen, _, lane in tree.entries(0):
                self.C[_own(self.C, row), seen] += self.preferred[0, lane]

    def through_filter(self, item: Any) -> None:
        """From the root's belief to the one that was given."""
        tree, code, x = self.tree, self.code, self.x
        with code.when(x.action.length > 0):
            with code.when(x.d_posterior.length > 0):
                self.beliefs[0, : x.states] += x.d_posterior.view(x.states)[item, :]
            posterior, upstream = tree.beliefs[0, : x.states], self.beliefs[0, : x.states]
            tree.beliefs[0, : x.states], self.beliefs[0, : x.states] = tree.given[item, :], 0
            action, seen, prior, likelihood = tree.filtered(item)
            logits = (upstream - (upstream * posterior).sum()) * posterior
            kind = action if x.action_dependent else 0
            self.likelihoods[kind, seen, : x.states] += (logits / likelihood).where(likelihood >= FLOOR, 0)
            moved = (logits / prior).where(prior >= FLOOR, 0) * (-x.mixing + 1)
            self._through_average(0, moved, tree.moves, self.moves, action)
        with code.when(x.d_belief.length > 0):
            x.d_belief.view(x.states)[item, :] = self.beliefs[0, : x.states]

    def through_tables(self, row: Any) -> None:
        """From one model's tables to its A and B."""
        tree, code, x = self.tree, self.code, self.x
        a, b = _own(tree.A, row), _own(tree.B, row)
        for after in code.range(0, x.states):
            with code.when(self.B.length > 0):
                for state in code.range(0, x.states):
                    for group in code.range(0, x.groups):
                        products = tree.emission(after, group) * self.folded[state, group, : tree.width]
                        self.B[b, after, state, group, :] += _sum_rows(products, tree.group)
                for state in code.range(0, x.states):
                    for action in code.range(0, x.actions):
                        flat = self.B.view(x.states, x.states, x.actions)
                        flat[b, after, state, action] += self.moves[state, action, after]
            with code.when(self.A.length > 0):
                for group in code.range(0, x.groups):

                    def add(state: Any, total: Any, after: Any = after, group: Any = group) -> Any:
                        chance = tree.B[b, after, state, group, :].tiled(x.observations + 1)
                        return self.folded[state, group, : tree.width].times_plus(chance, total)

                    both = code.fold(x.states, x.beta.full(tree.width, 0), add)
                    column = tree.emission(after, group)[: -tree.group]
                    slope = column.at_least(FLOOR).log()
                    slope = (slope + 1).where(column >= FLOOR, slope) * both[-tree.group :].tiled(x.observations)
                    self.held[0, : column.lanes] = both[: -tree.group] - slope
                    for seen, kind, lane in tree.entries(group):
                        self.A[a, seen, after, kind] += self.held[0, lane]
                for seen in code.range(0, x.observations):
                    for kind in code.range(0, tree.kinds):
                        self.A[a, seen, after, kind] += self.likelihoods[kind, seen, after]

    def _through_average(self, node: Any, upstream: Any, table: Any, d_table: Any, column: Any) -> None:
        """Back through `table[..., column]` under a node's belief."""
        lanes = slice(upstream.lanes)
        self.held[0, lanes] = upstream  # LLVM would carry it into the loop lane by lane.
        for state in self.code.range(0, self.x.states):
            place, upstream = (state, column, lanes), self.held[0, lanes]
            self.beliefs[node, state] += (table[place] * upstream).sum()
            d_table[place] = upstream.times_plus(self.tree.beliefs[node, state], d_table[place])


def _own(array: Any, row: Any) -> Any:
    return row.where(array.length > 1, 0)


def _padded(lanes: int) -> int:
    """So that no vector of a table straddles two cache lines."""
    return -(-lanes // 16) * 16 if lanes > 16 else 1 << (lanes - 1).bit_length()


def _sum_rows(rows: Any, width: int) -> Any:
    """Add up, by halves, the rows of this width that lie end to end in a vector."""
    if rows.lanes == width:
        return rows
    half = rows.lanes // width // 2 * width
    total = _sum_rows(rows[:half] + rows[half : 2 * half], width)
    return total if rows.lanes == 2 * half else total + rows[2 * half :]


def _clear(code: Code, array: Any) -> None:
    flat = array.view()
    for index in code.range(0, flat.length):
        flat[index] = 0
