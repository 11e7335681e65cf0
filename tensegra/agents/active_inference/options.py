"""The learned agent's action space: its model's flat actions as typed proposals, and the heads that complete them."""

import math
from dataclasses import replace

import torch
from jaxtyping import Float, Int64
from torch import Tensor, nn

from tensegra.attention import TokenEdges
from tensegra.rollout import Action, Observation, Spec
from tensegra.symbolic import Verdict
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER, LocalGate, OpenGate
from tensegra.workspace.proposer import OperandHead, operand_mask

_POINTER_WIDTH = 8


class Options(nn.Module):
    """What one candidate can do: commit each operation; then, where the environment has them, wait and stop."""

    takes: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.spec, self.operations = spec, len(spec.operations)
        self.count = self.operations + spec.gated + spec.stoppable
        self.register_buffer("takes", operand_mask(spec), persistent=False)

    def prior_logits(self) -> Float[Tensor, " option"]:
        """At most microsteps, few candidates are ready and the episode goes on."""
        going_on = math.log(self.operations) + 3 * self.spec.gated
        return torch.tensor(
            [0.0] * self.operations + [going_on] * self.spec.gated + [going_on - 4] * self.spec.stoppable
        )

    def policy(self, log_p: Float[Tensor, "batch candidate option"], observation: Observation) -> Policy:
        """One distribution over options as three choices: whether to stop; if not, whether to commit; if so, what."""
        present, operation = observation.present, log_p[..., : self.operations].clamp_min(NEVER / 2)
        if observation.available is not None:
            operation = operation.masked_fill(~observation.available, NEVER)
        going_on = commit = operation.logsumexp(-1)
        if self.spec.gated:
            wait = log_p[..., self.operations].clamp_min(NEVER / 2)
            going_on = torch.logaddexp(commit, wait)
        return Policy(
            present=present,
            operation=operation,
            takes=self.takes,
            gate=LocalGate(commit - wait, present) if self.spec.gated else OpenGate(commit, present),
            # The episode ends as soon as any one candidate would end it.
            stop=(log_p[..., -1] - going_on).masked_fill(~present, NEVER).amax(1) if self.spec.stoppable else None,
        )

    def taken(self, action: Action) -> Int64[Tensor, "batch candidate"]:
        """The option behind each candidate's part of an action."""
        return action.operation.masked_fill(~action.commit, self.operations) if self.spec.gated else action.operation

    def confirmed(
        self, option: Int64[Tensor, "batch candidate"], observation: Observation
    ) -> Int64[Tensor, "batch candidate"]:
        """A commit that the executor never heard of was a wait."""
        if observation.verdicts is None or not self.spec.gated:
            return option
        return option.masked_fill(observation.verdicts == Verdict.NOT_PROPOSED, self.operations)


class ReadOuts(nn.Module):
    """Linear functions of the belief: the reward of each operand, the report, and for trainers hints and a critic.

    An operand's reward is bilinear in the beliefs of the two candidates, and so is the expectation of a table over
    their states. With `shortcut`, every head also reads the tokens, and is no such expectation.
    """

    def __init__(self, spec: Spec, width: int, states: int, shortcut: bool) -> None:
        super().__init__()
        self.beliefs = nn.Linear(states, width)
        nn.init.normal_(self.beliefs.weight, std=0.5)
        self.norm = nn.LayerNorm(width) if shortcut else None
        edge_width = len(spec.relations) + spec.edge_features
        self.operands = OperandHead(width, spec.arity, edge_width, _POINTER_WIDTH) if spec.arity else None
        self.report = nn.Linear(width, spec.reports) if spec.reports else None
        self.hints = nn.Linear(width, len(spec.hints)) if spec.hints else None
        self.value = nn.Linear(width, 1)

    def forward(
        self,
        policy: Policy,
        belief: Float[Tensor, "batch candidate factor state"],
        tokens: Float[Tensor, "batch candidate width"],
        neighbours: TokenEdges | None,
    ) -> Policy:
        """The same policy, with these heads filled in."""
        rows, present = self.beliefs(belief.flatten(2)), policy.present
        rows = rows if self.norm is None else self.norm(rows + tokens)
        return replace(
            policy,
            pointer=None if self.operands is None else self.operands(rows, present, neighbours),
            report=None if self.report is None else self.report(rows),
            hints=None if self.hints is None else self.hints(rows),
            value=(self.value(rows)[..., 0] * present).sum(1) / present.sum(1).clamp_min(1),
        )
