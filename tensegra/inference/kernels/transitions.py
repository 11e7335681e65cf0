"""The kernels' two ways to carry a factor's belief through B, with their derivatives.

`Transition` reads B as it lies, which gives the belief after every action at once. `Chosen` gives it after one action,
from a copy of B in another order, which pays only if many beliefs use it.
"""

from collections.abc import Sequence
from typing import Any

from tensegra.inference.kernels.model import Model
from tensegra.inference.kernels.vectors import LANES, cells, clear, divisor, own, product, sum_rows, without


def through_joint(slope: Any, beliefs: Any, d_beliefs: Any, node: Any, places: Sequence[Any]) -> None:
    """From the chance of one joint state to those of its parts."""
    for part, place in enumerate(places):
        d_beliefs[node, place] += product([slope, *(beliefs[node, other] for other in without(places, part))])


class Transition:
    """One factor's B. A vector of it has several of its parents' states, each with a lane for each of its settings."""

    def __init__(self, model: Model, factor: int) -> None:
        self.model, self.code, x = model, model.code, model.x
        self.size, self.parents, self.by_action = x.states[factor], x.B_on[factor], list(x.settings[factor])
        joint, self.settings = model.joint(self.parents), max(self.by_action) + 1
        self.block = divisor(joint, LANES // self.settings)
        self.blocks, self.lanes = joint // self.block, self.block * self.settings
        self.B, self.d_B = (B and B.view(self.size, self.blocks, self.lanes) for B in model.B[factor])
        self.spread, self.d_spread = model.scratch_and_slope(joint, self.settings)
        """The parents' joint belief, once for each setting, so that it lines up with a row of B."""
        self.next, self.d_next = model.scratch_and_slope(self.size, x.actions)
        self.column = model.scratch(1, self.size)

    def advance(self, row: Any, beliefs: Any, node: Any) -> None:
        """Fill `next` with the factor's belief after each action."""
        self._lay_out(beliefs, node)
        spread, row = self.spread.view(self.lanes), own(self.B, row)
        for after in self.code.range(0, self.size):

            def add(block: Any, total: Any, after: Any = after) -> Any:
                return self.B[row, after, block, :].times_plus(spread[block, :], total)

            total = self.code.fold(self.blocks, self.model.x.mixing.full(self.lanes, 0), add)
            self.next[after, :] = sum_rows(total, self.settings)[self.by_action]

    def through_advance(self, row: Any, beliefs: Any, d_beliefs: Any, node: Any) -> None:
        """From `d_next` to B, and to what is added to the node's gradient."""
        self._lay_out(beliefs, node)
        spread, d_spread, row = self.spread.view(self.lanes), self.d_spread.view(self.lanes), own(self.B, row)
        # Every setting has as many actions, so these lanes are rows with one action of each.
        actions = sorted(range(len(self.by_action)), key=self.by_action.__getitem__)
        shares = len(actions) // self.settings
        in_rows = [action for share in range(shares) for action in actions[share::shares]]
        for block in self.code.range(0, self.blocks):
            d_spread[block, :] = 0
        for after in self.code.range(0, self.size):
            slope = sum_rows(self.d_next[after, :][in_rows], self.settings).tiled(self.block)
            for block in self.code.range(0, self.blocks):
                d_spread[block, :] += self.B[row, after, block, :] * slope
                with self.code.when(self.d_B.length > 0):
                    self.d_B[row, after, block, :] += spread[block, :] * slope
        for state, places in self.model.states(self.parents):
            through_joint(self.d_spread[state, :].sum(), beliefs, d_beliefs, node, places)

    def predict(self, row: Any, belief: Any, action: Any) -> Any:
        """The factor's belief after one action, from `belief[0]`."""
        self.advance(row, belief, 0)
        for after in self.code.range(0, self.size):
            self.column[0, after] = self.next[after, action]
        return self.column[0, :]

    def through_predict(self, slope: Any, row: Any, belief: Any, d_belief: Any, action: Any) -> None:
        self.column[0, :] = slope
        self.clear_slope()
        for after in self.code.range(0, self.size):
            self.d_next[after, action] = self.column[0, after]
        self.through_advance(row, belief, d_belief, 0)

    def clear_slope(self) -> None:
        for after in self.code.range(0, self.size):
            self.d_next[after, :] = 0

    def _lay_out(self, beliefs: Any, node: Any) -> None:
        for state, places in self.model.states(self.parents):
            self.spread[state, :] = product(beliefs[node, place] for place in places)


class Chosen:
    """One factor's B, with a vector of next states for each setting and each of its parents' states."""

    def __init__(self, model: Model, factor: int) -> None:
        self.model, self.code, x = model, model.code, model.x
        self.parents, (self.B, self.d_B) = x.B_on[factor], model.B[factor]
        self.size, joint, settings = self.B.shape
        self.table, self.d_table = model.scratch_and_slope(settings, joint, self.size)
        self.chances, self.settings = model.scratch(joint), self.code.scratch(x.action.element, x.actions)
        for action, setting in enumerate(x.settings[factor]):
            self.settings[action] = setting

    def tabulate(self, row: Any) -> None:
        row = own(self.B, row)
        for _, (after, state, setting) in cells(self.code, self.B.shape):
            self.table[setting, state, after] = self.B[row, after, state, setting]
        if self.model.learning:
            clear(self.code, self.d_table)

    def predict(self, row: Any, belief: Any, action: Any) -> Any:
        """As `Transition.predict`, for the row that was last given to `tabulate`."""
        setting = self.settings[action]
        for state, places in self.model.states(self.parents):
            self.chances[state] = product(belief[0, place] for place in places)

        def add(state: Any, total: Any) -> Any:
            return self.table[setting, state, :].times_plus(self.chances[state], total)

        return self.code.fold(self.B.shape[1], self.model.x.mixing.full(self.size, 0), add)

    def through_predict(self, slope: Any, row: Any, belief: Any, d_belief: Any, action: Any) -> None:
        setting = self.settings[action]
        for state, places in self.model.states(self.parents):
            self.d_table[setting, state, :] += slope * self.chances[state]
            through_joint((self.table[setting, state, :] * slope).sum(), belief, d_belief, 0, places)

    def through_tables(self, row: Any) -> None:
        row = own(self.B, row)
        with self.code.when(self.d_B.length > 0):
            for _, (after, state, setting) in cells(self.code, self.B.shape):
                self.d_B[row, after, state, setting] += self.d_table[setting, state, after]
