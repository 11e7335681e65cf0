"""Learning from branches. Each is a vote between two operations, and an episode's votes are kept for replay."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import softplus

from tensegra.batches import detach, move, take
from tensegra.halting import Strategy
from tensegra.rollout import Action, Agent, Env, Episodes, Microstep, Moment, Site, rollout
from tensegra.training.branches import Deviations, Trunk
from tensegra.training.experience import replay_context
from tensegra.workspace import Policy

# Votes are soft, so those against a change are felt well before the greedy choice tips over.
_TEMPERATURE = 3.0
# A priority is the loss at margins this much thinner, so a heavy vote is watched before the policy slips on it.
_THINNING = 2.0


@dataclass
class Ballot:
    """One episode's index, the operations that replay it, and its votes."""

    index: int
    operation: Int64[Tensor, "time candidate"]
    deviations: Deviations
    advantage: Float[Tensor, " branch"]
    priority: float


def vote_losses(logits: Float[Tensor, "branch operation"], deviations: Deviations, advantage: Tensor) -> Tensor:
    """The logistic loss of preferring whichever operation did better, weighted by how much better it did.

    Only the other operation moves. Lowering the chosen one would also favour every third, which this vote is not about.
    """
    margin = logits.gather(1, deviations.other[:, None]) - logits.detach().gather(1, deviations.chosen[:, None])
    return advantage.abs() * softplus(-advantage.sign() * margin[:, 0] / _TEMPERATURE)


def ballots(trunk: Trunk, deviations: Deviations, advantage: Float[Tensor, " branch"]) -> Iterator[Ballot]:
    """One for each episode of the trunk."""
    logits = trunk.logits[deviations.microstep, deviations.episode, deviations.candidate]
    losses = vote_losses(logits / _THINNING, deviations, advantage)
    for row, index in enumerate(trunk.episodes.index.tolist()):
        own, (time, candidate) = deviations.episode == row, trunk.rows[:, row].nonzero().amax(0).tolist()
        operation = trunk.operation[: time + 1, row, : candidate + 1].clone()
        yield Ballot(index, operation, take(deviations, own), advantage[own], float(losses[own].sum()))


class Recount:
    """Replays some episodes move for move, and takes a gradient step on their votes after each window of microsteps."""

    def __init__(
        self,
        chosen: Sequence[Ballot],
        weight: Float[Tensor, " batch"],
        anchor: Agent,
        anchor_weight: float,
        window: int,
        descend: Callable[[Tensor], None],
    ) -> None:
        self.ballots, self.weight, self.descend = chosen, weight, descend
        self.anchor, self.anchor_weight, self.anchor_memory = anchor, anchor_weight, None
        columns = {name: torch.cat([vars(b.deviations)[name] for b in chosen]) for name in vars(chosen[0].deviations)}
        episode = torch.repeat_interleave(torch.tensor([len(ballot.advantage) for ballot in chosen]))
        self.deviations = replace(Deviations(**columns), episode=episode)
        self.advantage = torch.cat([ballot.advantage for ballot in chosen])
        # Counted in live episodes, so that the few long ones at the end of a batch get no noisy step of their own.
        self.window, self.microsteps = window * len(chosen), sum(len(ballot.operation) for ballot in chosen)
        self.seen = self.learned = 0
        self.losses: list[Tensor] = []
        self.priority, self.totals = torch.zeros(len(chosen)), torch.zeros(2)

    def run(self, env: Env, agent: Agent, like: Episodes, halting: Strategy | None) -> dict[str, float]:
        """`like` gives the seed and the split. Each ballot's priority is brought up to date."""
        episodes = replace(like, index=torch.tensor([ballot.index for ballot in self.ballots]))
        forced = {Site.PROPOSAL.value: self._force}
        rollout(env, agent, episodes, halting=halting, interventions=forced, watch=self._score, carry=self._carry)
        self._learn()
        for ballot, priority in zip(self.ballots, self.priority.tolist(), strict=True):
            ballot.priority = priority
        votes, drift = self.totals.tolist()
        return {"loss/votes": votes / max(1, len(self.advantage)), "anchor/kl": drift / self.microsteps}

    def _force(self, action: Action, moment: Moment) -> Action:
        operation = action.operation.clone()
        for row, ballot in enumerate(self.ballots):
            if moment.microstep < len(ballot.operation):
                operation[row, : ballot.operation.shape[1]] = ballot.operation[moment.microstep]
        return replace(action, operation=operation)

    def _score(self, step: Microstep) -> None:
        policy: Policy = step.decision.policy
        device, moment = policy.present.device, step.moment
        with torch.no_grad():
            context = replace(replay_context(moment.episodes, moment.microstep, device), explore=False)
            decision = self.anchor.act(step.observation, self.anchor_memory, context)
        anchor, self.anchor_memory = decision.policy.operation.log_softmax(-1), decision.memory
        now = self.deviations.microstep == moment.microstep
        due, advantage, weight, live = move(
            (take(self.deviations, now), self.advantage[now], self.weight, moment.live), device
        )
        logits = policy.operation[due.episode, due.candidate]
        votes = (vote_losses(logits, due, advantage) * weight[due.episode]).sum()
        divergence = (anchor.exp() * (anchor - policy.operation.log_softmax(-1))).sum(-1)
        drift = ((divergence * policy.present).sum(1) * live * weight).sum()
        own = 0 if policy.self_supervised is None else (policy.self_supervised * live).sum()
        self.losses.append(votes + self.anchor_weight * drift + own)
        self.priority.index_add_(0, due.episode.cpu(), vote_losses(logits.detach() / _THINNING, due, advantage).cpu())
        self.totals += torch.stack([votes, drift]).detach().cpu()
        self.seen += int(moment.live.sum())

    def _carry(self, memory: Any) -> Any:
        if self.seen - self.learned < self.window or 2 * (self.microsteps - self.seen) < self.window:
            return memory
        self._learn()
        return detach(memory)

    def _learn(self) -> None:
        if self.losses:
            self.descend(torch.stack(self.losses).sum() / self.window)
        self.losses, self.learned = [], self.seen
