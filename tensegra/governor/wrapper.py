"""The governor round an agent in one of our environments, where a loop shows as an observation that does not change."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Int64
from torch import Tensor, nn

from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.halting import Conclusion
from tensegra.options import whole_number
from tensegra.rollout import Action, Agent, Context, Contract, Decision, Observation, PrivilegedAgent, Spec
from tensegra.symbolic import NoProgress, Verdict

WAIT = "wait"


@dataclass(frozen=True)
class GovernedConfig:
    """When `Governed` steps in. Both settings count consecutive microsteps that had no effect."""

    patience: int = 1
    """After this many, what they tried is barred until something has an effect."""
    give_up: int | None = 4
    """After this many, the governor ends the episode with whatever is committed. With None it never does."""

    def __post_init__(self) -> None:
        whole_number("patience", self.patience, 1)
        if self.give_up is not None:
            whole_number("give_up", self.give_up, self.patience)


@batched
class _Memory:
    agent: Any
    shown: Observation
    """What can change of the last observation."""
    action: Action
    """As the agent proposed it."""
    rule: NoProgress
    operands: Int64[Tensor, "batch candidate operation operand"]
    """Those with which each operation was last tried."""


class Governed(nn.Module):
    """A wrapper that stops an agent from repeating moves that had no effect, by training's `NoProgress` rule.

    It sees only the agent's observation, and never picks a move. A barred move leaves the agent's `available` mask; if
    the agent makes it all the same, it is not committed.

    A microstep has no effect if no token changes, no proposal is admitted and no result arrives. Where the agent
    chooses what to commit, one in which it commits nothing is time to think, and is not counted. A needless move beside
    a useful one is not caught, nor is a cycle through several observations. Giving up has no effect under a halting
    strategy that ignores conclusions. Both settings are priors, and join the contract.
    """

    def __init__(self, agent: Agent, spec: Spec, config: GovernedConfig | None = None) -> None:
        super().__init__()
        if isinstance(agent, PrivilegedAgent):
            raise InputError("this agent reads the hidden state, and the governor works on what an agent is shown")
        if not isinstance(agent, Agent):
            raise InputError(f"{type(agent).__name__} does not act, so it has no actions to govern")
        self.agent, self.spec, self.config = agent, spec, config or GovernedConfig()

    @property
    def priors(self) -> tuple[str, ...]:
        """What the wrapper adds to the agent's contract."""
        ends = f"the governor ends an episode after {self.config.give_up} microsteps with no effect"
        return ("the governor bars a move that had no effect, until one has", *([ends] if self.config.give_up else []))

    @property
    def contract(self) -> Contract:
        return replace(self.agent.contract, priors=(*self.agent.contract.priors, *self.priors))

    @property
    def sites(self) -> tuple[str, ...]:
        return self.agent.sites

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        rule, operands = self._begin(observation) if memory is None else self._review(observation, memory)
        barred = rule.barred & (rule.idle >= self.config.patience)[:, None, None]
        shown = self._masked(observation, barred) if barred.any() else observation
        decision = self.agent.act(shown, None if memory is None else memory.agent, context)

        action = decision.action
        same = (operands == action.operands[:, :, None]).all(-1)
        repeats = (barred & same).gather(2, action.operation[..., None])[..., 0]
        action = replace(action, commit=action.commit & ~repeats)
        conclusions = decision.conclusions
        if self.config.give_up is not None and (stuck := (rule.idle >= self.config.give_up)[:, None]).any():
            conclusions = stuck.new_zeros(stuck.shape, dtype=torch.long) if conclusions is None else conclusions
            conclusions = conclusions.masked_fill(stuck & (conclusions == Conclusion.NONE), Conclusion.TIME_OUT)
        seen = Observation(observation.features, observation.present)
        kept = _Memory(decision.memory, seen, decision.action, rule, operands)
        return replace(decision, action=action, memory=kept, conclusions=conclusions)

    def _begin(self, observation: Observation) -> tuple[NoProgress, Tensor]:
        shape = (*observation.present.shape, len(self.spec.operations))
        with observation.present.device:
            return NoProgress.start(*shape), torch.full((*shape, self.spec.arity), -1)

    def _review(self, observation: Observation, memory: _Memory) -> tuple[NoProgress, Tensor]:
        """The rule after the last microstep. A wait is never barred: a mask that forced work would make it up."""
        action, present = memory.action, observation.present
        chosen = nn.functional.one_hot(action.operation, len(self.spec.operations)).bool()
        work = present.new_tensor([name != WAIT for name in self.spec.operations])
        commits = action.commit & present
        tried = chosen & work & commits[..., None]
        operands = action.operands[:, :, None].where(tried[..., None], memory.operands)
        rule = memory.rule.after(tried, _progressed(memory.shown, observation))
        if self.spec.gated:
            # To commit nothing is to think, or to wait for a result. That is no attempt, however long it takes.
            rule = replace(rule, idle=rule.idle.where(commits.any(1), rule.idle.minimum(memory.rule.idle)))
        return rule, operands

    def _masked(self, observation: Observation, barred: Bool[Tensor, "batch candidate operation"]) -> Observation:
        """An operation with operands stays, as others may serve. So do a candidate's last operations."""
        allowed = torch.ones_like(barred) if observation.available is None else observation.available
        bare = barred.new_tensor([not arity for arity in self.spec.operand_counts])
        left = allowed & ~(barred & bare)
        return replace(observation, available=left.where(left.any(-1, keepdim=True), allowed))


def _progressed(before: Observation, now: Observation) -> Bool[Tensor, " batch"]:
    """A token has changed, a proposal was admitted, or a result has come back. A refusal is no progress."""
    changed = (before.features != now.features).any(-1) | (before.present != now.present)
    if now.verdicts is not None:
        changed = changed | (now.verdicts == Verdict.ADMITTED)
    if now.returns is not None:
        changed = changed | now.returns.arrived
    return (changed & (now.present | before.present)).any(1)
