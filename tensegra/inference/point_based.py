"""Point-based value iteration: leaf values from backups at a sample of reachable beliefs.

A plan's return is linear in the belief (an alpha vector), so a set of plans gives a lower bound on the optimal value
everywhere. Each round finds beliefs by simulation, then alternates choosing the best plan at each of them (a backup)
with cheap sweeps that lengthen the chosen plans. For an episode of known length, one backup is made for each step.

The work follows the model's sparsity: only the observations that can follow a belief are visited, and transitions and
beliefs that are mostly zeros are multiplied as such.
"""

import math
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize
from tqdm import tqdm

from tensegra.errors import InputError
from tensegra.inference.arrays import check_size
from tensegra.inference.batch import joint
from tensegra.inference.leaves import LeafValues, fully_observed_values, net_payoff
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective, Scorer
from tensegra.inference.sparse import Matrix, SparseMatrix, chosen_product, compress
from tensegra.options import real_number, whole_number

ROUNDS = 4
WALKS = 4
BACKUPS = 10
MAX_SWEEPS = 2000
# The share of a value that may still be missing without a warning.
SHORTFALL = 0.01
WALKERS = 256
PIECE_ENTRIES = 2**20
MAX_HORIZON = 500
# Seconds before a solve shows its progress, and between updates of it.
PATIENCE = 1.0


@torch.no_grad()
def point_based_values(
    model: GenerativeModel, objective: Objective, points: int = 512, seed: int = 0, *, progress: bool = False
) -> LeafValues:
    """Leaf values over all time: a lower bound on the optimal return, which counts what information will earn.

    It warns if the values were still rising when it stopped, which takes a discount very near 1.

    Args:
        model: One model for the batch, with every action available. Beliefs are sampled from its D onwards.
        objective: Its discount must be below 1. Its `beta` and `novelty` are ignored.
        points: The most beliefs to back up at. Time grows with its square.
        seed: The same seed gives the same values on any device.
        progress: Show a bar on standard error, if it takes more than a second.
    """
    discount = real_number("discount", objective.gamma, 0, 1)
    if discount == 1:
        raise InputError("point-based values need a discount below 1")
    with _bar(model, model.preference_steps - 1, progress) as advance:
        solver, branches = _solve(model, objective, discount, points, seed, advance)
        for step in reversed(range(model.preference_steps - 1)):
            solver.step_back(branches, step)
            advance(1)
    if solver.shortfall:
        warnings.warn(
            f"point-based values have not converged at discount {discount}: they are lower bounds, and would rise "
            f"by roughly {solver.shortfall:.3g}; lower the discount",
            RuntimeWarning,
            stacklevel=3,
        )
    return solver.leaves().for_model(model)


@torch.no_grad()
def finite_horizon_values(
    model: GenerativeModel,
    objective: Objective,
    horizon: int,
    points: int = 512,
    seed: int = 0,
    *,
    progress: bool = False,
) -> tuple[LeafValues, ...]:
    """`point_based_values` with 1, 2, ... `horizon` steps left, in that order, under any discount up to 1."""
    horizon, points = whole_number("horizon", horizon, 1, MAX_HORIZON), whole_number("points", points, 1)
    discount = real_number("discount", objective.gamma, 0, 1)
    entries = horizon * (points + model.actions) * math.prod(model.states)
    check_size(f"a set of plans for each of {horizon} steps", entries, "shorten the horizon, or use fewer points")
    with _bar(model, horizon - 1, progress) as advance:
        # Plans over all time, under a discount as long as the episode, serve only to find the beliefs that matter.
        solver, branches = _solve(model, objective, min(discount, 1 - 1 / horizon), points, seed, advance)
        solver.end_after(horizon - 1, discount)
        values = [solver.leaves().for_model(model)]
        for step in reversed(range(horizon - 1)):
            solver.step_back(branches, step)
            values.append(solver.leaves().for_model(model))
            advance(1)
    return tuple(values)


@contextmanager
def _bar(model: GenerativeModel, further: int, shown: bool) -> Iterator[Callable[[int], object]]:
    """A bar over the backups of `_solve`, and `further` ones."""
    label, total = f"solving {math.prod(model.states):,} states", ROUNDS * BACKUPS + further
    bar = tqdm(
        desc=label, total=total, delay=PATIENCE, mininterval=PATIENCE, miniters=1, leave=False, disable=not shown
    )
    with bar:
        yield bar.update


def _solve(
    model: GenerativeModel,
    objective: Objective,
    discount: float,
    points: int,
    seed: int,
    advance: Callable[[int], object],
) -> tuple["_Solver", "_Branches"]:
    """Plans over all time under `discount` and the last preferences, and the beliefs at which they were improved."""
    points, seed = whole_number("points", points, 1), whole_number("seed", seed, 0, 2**63 - 1)
    exact = model.replace(validate=False).to("cpu", torch.float64)
    scorer = Scorer(exact, Objective(discount, 0.0, objective.charge), join=True)
    if model.rows or scorer.rows or model.available is not None:
        raise InputError("point-based values need one model and cost for the batch, with every action available")
    width = math.prod(model.observations) * (math.prod(model.states) + model.actions)
    check_size(f"a point-based backup at {points:,} beliefs", points * max(width, points), "use fewer points")

    solver = _Solver(scorer, discount, torch.Generator().manual_seed(seed))
    beliefs = joint([prior.unsqueeze(-1) for prior in exact.D], range(len(exact.D))).T
    guide = torch.cat(fully_observed_values(exact, Objective(discount, 0.0, objective.charge)).vectors)
    for round_ in range(1, ROUNDS + 1):
        wanted = math.ceil(points * round_ / ROUNDS)
        for _ in range(WALKS):
            known = len(beliefs)
            beliefs = _farthest(beliefs, solver.explore(beliefs, guide), wanted)
            if len(beliefs) in (known, wanted):
                break
        branches = _Branches(solver, beliefs)
        solver.improve(branches, advance)
    return solver, branches


class _Branches:
    """The beliefs to back up at, and the unnormalised posterior after each action and observation that can follow.

    A plan must also say what to do after an observation that its own belief rules out, since other beliefs will use
    it. There it goes on as suits the likelihood alone, which is the posterior of one more belief, a flat one.

    `slot[belief, action, observation]` numbers the posteriors, and `possible` tells those that are the belief's own.
    """

    def __init__(self, solver: "_Solver", beliefs: Float[Tensor, "point state"]) -> None:
        self.beliefs, self.compressed, self._likelihood = beliefs, compress(beliefs.float()), solver.likelihood.float()
        after = torch.stack([(matrix @ beliefs.T).T for matrix in solver.forward]).float()
        self._after = torch.cat([after, torch.ones_like(after[:, :1])], 1)  # [action, point, next]
        live = (self._after @ self._likelihood.mT > 0).transpose(0, 1)
        live[-1] = True
        self._place, number = live.nonzero(), live.flatten().cumsum(0).view(live.shape) - 1
        self.possible, self.slot = live[:-1], number.where(live, number[-1])[:-1]
        self._pieces = torch.arange(len(self._place)).split(max(PIECE_ENTRIES // max(beliefs.shape), 1))
        # Dense posteriors would take too much memory to keep, and are cheap to make again beside their products.
        compressed = (compress(self.posteriors(piece)) for piece in self._pieces)
        self._kept = [matrix if isinstance(matrix, SparseMatrix) else None for matrix in compressed]

    def posteriors(self, slots: Int[Tensor, " branch"]) -> Float[Tensor, "branch state"]:
        point, action, observation = self._place[slots].T
        return self._after[action, point] * self._likelihood[action, observation]

    def best(self, plans: Float[Tensor, "plan state"]) -> tuple[Tensor, Int[Tensor, " branch"]]:
        """The worth of each posterior's best plan, and which it is. Single precision is enough to rank plans."""
        columns, pieces = plans.float().T.contiguous(), zip(self._pieces, self._kept, strict=True)
        found = [((kept or self.posteriors(piece)) @ columns).max(-1) for piece, kept in pieces]
        return torch.cat([best.values for best in found]), torch.cat([best.indices for best in found])


class _Solver:
    """The state of point-based value iteration.

    `plans` holds the returns `[plan, state]` of real plans, and `first` the action that each starts with.
    """

    def __init__(self, scorer: Scorer, discount: float, generator: torch.Generator) -> None:
        self.scorer, self.discount, self.generator = scorer, discount, generator
        self.payoff = net_payoff(scorer, scorer.model.preference_steps - 1)
        actions, states = self.payoff.shape
        transition, likelihood = scorer.tables.transitions[0], scorer.tables.joint_likelihood
        # Columns that sum to a little over 1 would compound over a long horizon.
        transition = (transition / transition.sum(0)).permute(1, 2, 0).contiguous()  # [action, state, next]
        self.backward: list[Matrix] = [compress(matrix) for matrix in transition]
        self.forward: list[Matrix] = [compress(matrix.T) for matrix in transition]
        self.likelihood = (likelihood / likelihood.sum(0)).expand(-1, actions, -1).transpose(0, 1).contiguous()
        # What a state can lead to and show, and no more: `[action, state, next]` and `[action, observation, state]`.
        self.moves = transition.topk(int(transition.count_nonzero(2).max()), 2)
        self.shows = self.likelihood.topk(int(self.likelihood.count_nonzero(1).max()), 1)
        reach = max(math.ceil(2 / (1 - discount)), 10)
        # Unless capped, the sweeps after one backup lengthen a plan by the discount's own horizon.
        self.steps, self.sweeps = min(reach, 200), min(reach // 2, MAX_SWEEPS)
        self.shortfall = 0.0
        # Repeating one action for ever is a plan, and keeping those gives every action a value.
        identity, pairs = torch.eye(states), zip(transition, self.payoff, strict=True)
        self.blind = torch.stack([torch.linalg.solve(identity - discount * moves, payoff) for moves, payoff in pairs])
        self.plans, self.first = self.blind, torch.arange(actions)

    def explore(self, known: Tensor, guide: Float[Tensor, "action state"]) -> Float[Tensor, "point state"]:
        """Beliefs met by walkers. Half follow the plans; the rest act at random or as if they saw the state.

        Half of each kind set out from the first known belief and half from any, so that each walk gets further.
        """
        walker = torch.arange(WALKERS)
        origin = torch.randint(len(known), (WALKERS,), generator=self.generator)
        belief, found = known[origin * (walker < WALKERS // 2)], []
        state = self._draw(belief)
        randomness = torch.tensor([0.02, 0.2, 0.2, 1.0])[walker % 4]
        plans, informed = self.plans.float().T.contiguous(), guide.argmax(0)
        for _ in range(self.steps):
            action = self.first[(compress(belief.float()) @ plans).max(-1).indices]
            action = torch.where(walker % 4 == 2, informed[state], action)
            chance = torch.randint(len(guide), (WALKERS,), generator=self.generator)
            action = torch.where(torch.rand(WALKERS, generator=self.generator) < randomness, chance, action)
            state = self.moves.indices[action, state, self._draw(self.moves.values[action, state])]
            seen = self.shows.indices[action, self._draw(self.shows.values[action, :, state]), state]
            belief = normalize(chosen_product(self.forward, action)(belief) * self.likelihood[action, seen], 1, eps=0)
            found.append(belief)
        return torch.cat(found)

    def improve(self, branches: _Branches, advance: Callable[[int], object]) -> None:
        """Back up until the values settle. If they do not, `shortfall` estimates how much they have yet to gain."""
        scale, self.shortfall = float(self.payoff.max() - self.payoff.min()), 0.0
        for done in range(BACKUPS):
            before, held = (branches.beliefs @ self.plans.T).max(-1)
            action, slot, best = self._choose(branches)
            heir = self._heirs(branches, held, slot, best)
            value = self._lengthen(branches.beliefs, held, action, best[slot], heir)
            if (gain := float((value - before).max())) <= 1e-6 * scale:
                advance(BACKUPS - done)
                return
            advance(1)
        decay = self.discount**self.sweeps
        if (rest := gain * decay / (1 - decay)) > SHORTFALL * max(float(value.abs().max()), scale):
            self.shortfall = rest

    def end_after(self, step: int, discount: float) -> None:
        """Start again, from the last action of an episode."""
        self.plans = self.blind = net_payoff(self.scorer, step)
        self.first, self.discount = torch.arange(len(self.plans)), discount

    def step_back(self, branches: _Branches, step: int) -> None:
        """From the plans that start at `step + 1`, make those that start at `step` and are best at some belief."""
        self.payoff, actions = net_payoff(self.scorer, step), torch.arange(len(self.blind))
        action, slot, best = self._choose(branches)
        distinct = torch.column_stack([action, best[slot]]).unique(dim=0)
        self.blind = self.payoff + self.discount * chosen_product(self.backward, actions)(self.blind)
        self.plans = torch.cat([self._prefix(distinct[:, 0], distinct[:, 1:])(self.plans), self.blind])
        self.first = torch.cat([distinct[:, 0], actions])

    def leaves(self) -> LeafValues:
        return LeafValues(tuple(self.plans[self.first == action] for action in range(len(self.blind))))

    def _choose(self, branches: _Branches) -> tuple[Tensor, Tensor, Tensor]:
        """Each belief's best action, the slots `[point, observation]` that follow it, and every slot's best plan."""
        worth, best = branches.best(self.plans)
        future = (worth[branches.slot] * branches.possible).sum(-1)
        action = (branches.beliefs @ self.payoff.T + self.discount * future).argmax(-1)
        return action, branches.slot[torch.arange(len(action)), action], best

    def _heirs(self, branches: _Branches, held: Tensor, slot: Tensor, best: Tensor) -> Int[Tensor, "point observation"]:
        """For each slot, the belief nearest to its posterior among those whose plan, `held`, is its best one.

        Where there is none, the heir is that plan itself, numbered after the beliefs.
        """
        distinct, place = slot.unique(return_inverse=True)
        lengths, heirs = branches.beliefs.float().square().sum(-1), []
        for piece in distinct.split(max(PIECE_ENTRIES // max(branches.beliefs.shape), 1)):
            overlap = (branches.compressed @ normalize(branches.posteriors(piece), 1).T).T
            gap, nearest = (lengths - 2 * overlap).masked_fill(held != best[piece, None], math.inf).min(-1)
            heirs.append(torch.where(gap.isinf(), len(held) + best[piece], nearest))
        return torch.cat(heirs)[place]

    def _prefix(
        self, action: Int[Tensor, " plan"], successor: Int[Tensor, "plan observation"]
    ) -> Callable[[Tensor], Tensor]:
        """From the returns of some plans, those of taking each action and going on with the successors among them."""
        chance, payoff, move_back = (
            self.shows.values[action],
            self.payoff[action],
            chosen_product(self.backward, action),
        )
        followed = successor.gather(1, self.shows.indices[action].flatten(1)).view(-1, chance.shape[-1])

        def returns(plans: Tensor) -> Tensor:
            onward = plans.gather(0, followed).view(chance.shape).mul_(chance).sum(1)
            return payoff.add(move_back(onward), alpha=self.discount)

        return returns

    def _lengthen(self, beliefs: Tensor, held: Tensor, action: Tensor, successor: Tensor, heir: Tensor) -> Tensor:
        """Back up once, then repeatedly through the heirs, keeping each belief's best plan. Gives their values."""
        pool, first = torch.cat([self.plans[held], self.plans]), self.first[held]
        best = pool[: len(held)]
        value: Tensor = (best * beliefs).sum(-1)
        plans = self._prefix(action, successor)(self.plans)
        through_heirs = self._prefix(action, heir)
        for _ in range(self.sweeps):
            worth = (plans * beliefs).sum(-1)
            (better,) = (worth > value).nonzero(as_tuple=True)
            if not better.numel():
                break
            for kept, new in ((best, plans), (first, action), (value, worth)):
                kept.index_copy_(0, better, new.index_select(0, better))
            plans = through_heirs(pool)
        useful = (beliefs @ best.T).argmax(-1).unique()
        self.plans = torch.cat([best[useful], self.blind])
        self.first = torch.cat([first[useful], torch.arange(len(self.blind))])
        return value

    def _draw(self, weights: Tensor) -> Tensor:
        return torch.multinomial(weights, 1, generator=self.generator).squeeze(-1)


def _farthest(kept: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Grow `kept` to `count` beliefs, adding each time the candidate farthest from all of them."""
    lengths, rows, added = torch.linalg.vector_norm(candidates, dim=-1).square(), compress(candidates), []
    gap = lengths + (kept.square().sum(-1) - 2 * (rows @ kept.T)).amin(-1)
    for _ in range(count - len(kept)):
        index = int(gap.argmax())
        if gap[index] < 1e-8:
            break
        added.append(index)
        gap = torch.minimum(gap, lengths + lengths[index] - 2 * (rows @ candidates[index]))
    return torch.cat([kept, candidates[added]])
