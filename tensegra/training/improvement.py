"""Policy improvement from a bootstrap: counterfactual branches say which choices the greedy policy should change."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tensegra.batches import take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Agent, Env, Episodes
from tensegra.training.branches import Deviations, contrasts, grow
from tensegra.training.options import check_options
from tensegra.training.votes import Ballot, Recount, ballots

# The share of branches that a kind of change keeps when it has gained nothing lately, and how fast "lately" fades.
_FLOOR, _FADE = 0.03, 0.8


@dataclass
class Improvement:
    """Approximate policy iteration. Each branch is a vote between two operations, weighted by what was at stake.

    The logistic loss of those votes is least where the greedy choice is the one with the higher expected return. Unlike
    a policy gradient, it does not vanish where the bootstrap is certain.
    """

    branches: int = 16
    """For each episode of an update."""
    caution: float = 10.0
    """What a lost success costs, on top of its loss of utility."""
    anchor_weight: float = 0.005
    """Of the divergence from the bootstrap, which stays fixed for the whole run."""
    unit: float = 0.01
    """The advantage whose vote has the weight 1."""
    epochs: int = 3
    """Batches of remembered episodes that are replayed in an update."""
    memory: int = 2048
    """How many episodes are remembered, with their votes."""
    window: int = 3
    """Microsteps between gradient steps. No gradient reaches further back."""

    def __post_init__(self) -> None:
        check_options(
            self, positive=("branches", "unit", "epochs", "memory", "window"), not_negative=("caution", "anchor_weight")
        )
        self._anchor: Agent | None = None

    def supervision(self, env: Env) -> tuple[str, ...]:
        if env.spec.gated or env.spec.arity or env.spec.stoppable:
            raise InputError(
                f"improvement changes operations only, and actions in {type(env).__name__} have more parts"
            )
        return ("utility and success of the greedy policy, and of branches that change one choice and share its luck",)

    def update(
        self,
        env: Env,
        agent: Agent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        assert isinstance(agent, nn.Module)
        # Branches must repeat their trunk, and the votes are about the policy as it will be used: no training noise.
        agent.eval()
        operations = len(env.spec.operations)
        if progress == 0 or self._anchor is None:
            self.supervision(env)
            self._anchor = deepcopy(agent)
            self._ballots: deque[Ballot] = deque(maxlen=self.memory)
            self._gains, self._tries = torch.ones(2, operations**2)
        generator = torch.Generator().manual_seed(episodes.seeds("improvement")[0])
        trunk = grow(env, agent, episodes, halting)
        possible = trunk.deviations()
        if not len(possible.episode):
            return {}
        deviations = self._sample(possible, operations, self.branches * len(episodes), generator)
        gain = contrasts(env, agent, trunk, deviations, halting)
        advantage = (gain["utility"] + self.caution * gain.get("success", 0)).float() / self.unit
        kind = deviations.chosen * operations + deviations.other
        self._gains = (_FADE * self._gains).index_add(0, kind, advantage.clamp(0, 1))
        self._tries = (_FADE * self._tries).index_add(0, kind, torch.ones_like(advantage))
        self._ballots.extend(ballots(trunk, deviations, advantage))

        for _ in range(self.epochs):
            # A failure is rare and weighs much. Replayed often, at a weight that is less by as much, it is no shock.
            priority = torch.tensor([ballot.priority for ballot in self._ballots]) + 1e-6
            priority = 0.2 + 0.8 * priority / priority.mean()
            drawn = priority.multinomial(len(episodes), replacement=True, generator=generator)
            chosen = [self._ballots[index] for index in drawn.tolist()]
            recount = Recount(chosen, 1 / priority[drawn], self._anchor, self.anchor_weight, self.window, descend)
            figures = recount.run(env, agent, episodes, halting)
        won = float((advantage > 1e-3).float().mean())
        return figures | {"branches/won": won, "greedy/utility": float(trunk.metrics["utility"].mean())}

    def _sample(self, possible: Deviations, operations: int, count: int, generator: torch.Generator) -> Deviations:
        """Kinds of change, from one operation to another, share the branches by what they have gained lately.

        A decision that is drawn is branched every way. Otherwise the votes against its choice would outnumber those
        for it, and an operation that was never tried there could inherit the lead.
        """
        kind = possible.chosen * operations + possible.other
        share = _FLOOR + self._gains / self._tries.clamp(min=1e-6)
        weight = (share / kind.bincount(minlength=operations**2).clamp(min=1))[kind]
        place = torch.stack([possible.microstep, possible.episode, possible.candidate], 1)
        _, decision, ways = place.unique_consecutive(dim=0, return_inverse=True, return_counts=True)
        order = decision.bincount(weight).multinomial(min(count, len(ways)), generator=generator)
        drawn = order[ways[order].cumsum(0) - ways[order] < count]
        return take(possible, torch.isin(decision, drawn))
