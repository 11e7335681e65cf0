"""Point-based value iteration: leaf values from backups at a sample of reachable beliefs.

A plan's return is linear in the belief (an alpha vector), so a set of plans gives a lower bound on the optimal value
everywhere. Each round finds beliefs by simulation, then alternates choosing the best plan at each of them (a backup)
with cheap sweeps that lengthen the chosen plans. For an episode of known length, one backup is made for each step.
"""

import math
import warnings

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import normalize

from tensegra.errors import InputError
from tensegra.inference.arrays import check_size
from tensegra.inference.batch import joint
from tensegra.inference.leaves import LeafValues, fully_observed_values, net_payoff
from tensegra.inference.model import GenerativeModel
from tensegra.inference.objective import Objective, Scorer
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


@torch.no_grad()
def point_based_values(model: GenerativeModel, objective: Objective, points: int = 512, seed: int = 0) -> LeafValues:
    """Leaf values over all time: a lower bound on the optimal return, which counts what information will earn.

    It warns if the values were still rising when it stopped, which takes a discount very near 1.

    Args:
        model: One model for the batch, with every action available. Beliefs are sampled from its D onwards.
        objective: Its discount must be below 1. Its `beta` and `novelty` are ignored.
        points: The most beliefs to back up at. Time grows with its square.
        seed: The same seed gives the same values on any device.
    """
    discount = real_number("discount", objective.gamma, 0, 1)
    if discount == 1:
        raise InputError("point-based values need a discount below 1")
    solver, _ = _solve(model, objective, discount, points, seed)
    if solver.shortfall:
        warnings.warn(
            f"point-based values have not converged at discount {discount}: they are lower bounds, and would rise "
            f"by roughly {solver.shortfall:.3g}; lower the discount",
            RuntimeWarning,
            stacklevel=3,
        )
    return LeafValues(tuple(solver.plans[solver.first == u] for u in range(model.actions))).for_model(model)


@torch.no_grad()
def finite_horizon_values(
    model: GenerativeModel, objective: Objective, horizon: int, points: int = 512, seed: int = 0
) -> tuple[LeafValues, ...]:
    """`point_based_values` with 1, 2, ... `horizon` steps left, in that order, under any discount up to 1."""
    horizon, points = whole_number("horizon", horizon, 1, MAX_HORIZON), whole_number("points", points, 1)
    discount = real_number("discount", objective.gamma, 0, 1)
    entries = horizon * (points + model.actions) * math.prod(model.states)
    check_size(f"a set of plans for each of {horizon} steps", entries, "shorten the horizon, or use fewer points")
    # Plans over all time, under a discount as long as the episode, serve only to find the beliefs that matter.
    solver, beliefs = _solve(model, objective, min(discount, 1 - 1 / horizon), points, seed)

    actions, values = torch.arange(model.actions), []
    # Repeating one action to the end is a plan, and keeping those gives every action a value.
    plans = blind = solver.payoff
    first = actions
    for left in range(1, horizon + 1):
        values.append(LeafValues(tuple(plans[first == action] for action in actions)).for_model(model))
        if left < horizon:
            best, first = solver.back_up(beliefs, plans, discount)
            blind = solver.payoff + discount * (solver.transition @ blind.unsqueeze(-1)).squeeze(-1)
            plans, first = torch.cat([best, blind]), torch.cat([first, actions])
    return tuple(values)


def _solve(
    model: GenerativeModel, objective: Objective, discount: float, points: int, seed: int
) -> tuple["_Solver", Float[Tensor, "point state"]]:
    """Plans over all time under `discount`, and the beliefs at which they were improved."""
    points, seed = whole_number("points", points, 1), whole_number("seed", seed, 0, 2**63 - 1)
    exact = model.replace(validate=False).to("cpu", torch.float64)
    scorer = Scorer(exact, Objective(discount, 0.0, objective.charge), join=True)
    if model.rows or scorer.rows or model.available is not None:
        raise InputError("point-based values need one model and cost for the batch, with every action available")
    branches = math.prod(model.observations) * (math.prod(model.states) + model.actions)
    check_size(f"a point-based backup at {points:,} beliefs", points * max(branches, points), "use fewer points")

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
        solver.improve(beliefs)
    return solver, beliefs


class _Solver:
    """The state of point-based value iteration.

    `plans` holds the returns `[plan, state]` of real plans, and `first` the action that each starts with.
    """

    def __init__(self, scorer: Scorer, discount: float, generator: torch.Generator) -> None:
        self.discount, self.generator = discount, generator
        self.payoff = net_payoff(scorer)
        actions, states = self.payoff.shape
        transition, likelihood = scorer.tables.transitions[0], scorer.tables.joint_likelihood
        # Columns that sum to a little over 1 would compound over a long horizon.
        self.transition = (transition / transition.sum(0)).permute(1, 2, 0).contiguous()  # [action, state, next]
        self.likelihood = (likelihood / likelihood.sum(0)).expand(-1, actions, -1).transpose(0, 1).contiguous()
        reach = max(math.ceil(2 / (1 - discount)), 10)
        # Unless capped, the sweeps after one backup lengthen a plan by the discount's own horizon.
        self.steps, self.sweeps = min(reach, 200), min(reach // 2, MAX_SWEEPS)
        self.shortfall = 0.0
        # Repeating one action for ever is a plan, and keeping those gives every action a value.
        self.blind = torch.linalg.solve(torch.eye(states) - discount * self.transition, self.payoff.unsqueeze(-1))[
            ..., 0
        ]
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
        for _ in range(self.steps):
            action = self.first[(belief @ self.plans.T).argmax(-1)]
            action = torch.where(walker % 4 == 2, guide.argmax(0)[state], action)
            chance = torch.randint(len(guide), (WALKERS,), generator=self.generator)
            action = torch.where(torch.rand(WALKERS, generator=self.generator) < randomness, chance, action)
            state = self._draw(self.transition[action, state])
            seen = self._draw(self.likelihood[action, :, state])
            belief = (belief @ self.transition)[action, walker] * self.likelihood[action, seen]
            belief = belief / belief.sum(-1, keepdim=True)
            found.append(belief)
        return torch.cat(found)

    def improve(self, beliefs: Float[Tensor, "point state"]) -> None:
        """Back up until the values settle. If they do not, `shortfall` estimates how much they have yet to gain."""
        scale, self.shortfall = float(self.payoff.max() - self.payoff.min()), 0.0
        for _ in range(BACKUPS):
            before, held = (beliefs @ self.plans.T).max(-1)
            value = self._lengthen(beliefs, held, *self._choose(beliefs, held))
            if (gain := float((value - before).max())) <= 1e-6 * scale:
                return
        decay = self.discount**self.sweeps
        if (rest := gain * decay / (1 - decay)) > SHORTFALL * max(float(value.abs().max()), scale):
            self.shortfall = rest

    def back_up(
        self, beliefs: Float[Tensor, "point state"], plans: Float[Tensor, "plan state"], discount: float
    ) -> tuple[Float[Tensor, "longer state"], Int[Tensor, " longer"]]:
        """The plans one step longer that are best at some belief, and the action that each starts with."""
        actions, observations, _ = self.likelihood.shape
        choices = []
        for piece in beliefs.split(max(PIECE_ENTRIES // (actions * observations * max(plans.shape)), 1)):
            children = (piece @ self.transition).unsqueeze(2) * self.likelihood.unsqueeze(1)
            worth = children @ plans.T  # [action, point, observation, plan]
            action = (self.payoff @ piece.T + discount * worth.amax(-1).sum(-1)).argmax(0)
            choices.append(torch.column_stack([action, worth[action, torch.arange(len(piece))].argmax(-1)]))
        distinct = torch.cat(choices).unique(dim=0)
        first, successors = distinct[:, 0], distinct[:, 1:]
        onward = (self.likelihood[first] * plans[successors]).sum(1)
        return self.payoff[first] + discount * (onward @ self.transition.mT)[first, torch.arange(len(first))], first

    def _choose(self, beliefs: Tensor, held: Int[Tensor, " point"]) -> list[Tensor]:
        """The best action at each belief and, for each observation, the plan to go on with and that plan's heir.

        The heir is the belief nearest to the posterior among those whose best plan, `held`, is that one. Where there
        is none it is the plan itself, numbered after the beliefs.
        """
        actions, observations, _ = self.likelihood.shape
        size = max(PIECE_ENTRIES // (actions * observations * max(*self.plans.shape, len(beliefs))), 1)
        # Nearly all the time goes here, and single precision is enough to rank plans.
        likelihood, plans, points = self.likelihood.float().unsqueeze(1), self.plans.float().T, beliefs.float()
        chosen = []
        for piece in beliefs.split(size):
            children = (piece @ self.transition).float().unsqueeze(2) * likelihood
            worth = children @ plans  # [action, point, observation, plan]
            action = (self.payoff @ piece.T + self.discount * worth.amax(-1).sum(-1)).argmax(0)
            taken = action, torch.arange(len(piece))
            successor = worth[taken].argmax(-1)
            distance = torch.cdist(normalize(children[taken], 1, -1), points)
            gap, nearest = distance.masked_fill(held != successor.unsqueeze(-1), math.inf).min(-1)
            chosen.append((action, successor, torch.where(gap.isinf(), len(beliefs) + successor, nearest)))
        return [torch.cat(column) for column in zip(*chosen, strict=True)]

    def _lengthen(self, beliefs: Tensor, held: Tensor, action: Tensor, successor: Tensor, heir: Tensor) -> Tensor:
        """Back up once, then repeatedly through the heirs, keeping each belief's best plan. Gives their values."""
        point = torch.arange(len(beliefs))
        best, first = self.plans[held], self.first[held]
        value: Tensor = (best * beliefs).sum(-1)
        likelihood, payoff, following = self.likelihood[action], self.payoff[action], self.plans[successor]
        for _ in range(self.sweeps):
            onward = (likelihood * following).sum(1)
            plans = payoff + self.discount * (onward @ self.transition.mT)[action, point]
            worth = (plans * beliefs).sum(-1)
            better = worth > value
            if not better.any():
                break
            best, first = torch.where(better[:, None], plans, best), torch.where(better, action, first)
            value = torch.maximum(value, worth)
            following = torch.cat([best, self.plans])[heir]
        useful = (beliefs @ best.T).argmax(-1).unique()
        self.plans = torch.cat([best[useful], self.blind])
        self.first = torch.cat([first[useful], torch.arange(len(self.blind))])
        return value

    def _draw(self, weights: Tensor) -> Tensor:
        return torch.multinomial(weights, 1, generator=self.generator).squeeze(-1)


def _farthest(kept: Tensor, candidates: Tensor, count: int) -> Tensor:
    """Grow `kept` to `count` beliefs, adding each time the candidate farthest from all of them."""
    gap = torch.cdist(candidates, kept).amin(-1).square()
    lengths, added = candidates.square().sum(-1), []
    for _ in range(count - len(kept)):
        index = int(gap.argmax())
        if gap[index] < 1e-8:
            break
        added.append(index)
        gap = torch.minimum(gap, lengths + lengths[index] - 2 * candidates @ candidates[index])
    return torch.cat([kept, candidates[added]])
