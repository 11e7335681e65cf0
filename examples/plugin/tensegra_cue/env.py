"""See a cue, wait, and name it."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tensegra import InputError
from tensegra.batches import batched
from tensegra.rollout import Action, Episodes, Labels, Observation, Spec, Transition, Twins, Variable


@dataclass(frozen=True)
class CueConfig:
    cues: int = 4
    wait: int = 5

    def __post_init__(self) -> None:
        if self.cues < 2 or self.wait < 0:
            raise InputError(f"cues must be at least 2 and wait at least 0, got {self.cues} and {self.wait}")


@batched
class CueState:
    cue: Tensor
    clock: Tensor
    right: Tensor


class CueEnv:
    def __init__(self, config: CueConfig) -> None:
        self.config = config
        self.spec = Spec(features=config.cues, operations=tuple(f"name_{cue}" for cue in range(config.cues)))

    def reset(self, episodes: Episodes) -> CueState:
        # Drawn by episode, so that episode i is the same whatever the batch.
        cue = episodes.integers("cue", self.config.cues)
        return CueState(cue, torch.zeros_like(cue), torch.zeros_like(cue, dtype=torch.bool))

    def observe(self, state: CueState) -> Observation:
        shown = one_hot(state.cue, self.config.cues) * (state.clock == 0)[:, None]
        return Observation(shown[:, None].float(), present=torch.ones(len(shown), 1, dtype=torch.bool))

    def step(self, state: CueState, action: Action) -> Transition:
        asked = state.clock == self.config.wait
        right = asked & (action.operation[:, 0] == state.cue)
        state = replace(state, clock=state.clock + 1, right=right)
        return Transition(state, reward=right.float(), terminated=asked, truncated=torch.zeros_like(asked))

    def metrics(self, state: CueState) -> dict[str, Tensor]:
        return {"success": state.right}

    def labels(self, state: CueState) -> Labels:
        """Optional. With an oracle, the environment supports imitation, `agent=oracle` and two audits."""
        cue = state.cue[:, None]
        return Labels(cue, operands=cue.new_zeros(len(cue), 1, 0), ready=torch.ones_like(cue, dtype=torch.bool))

    def variables(self) -> dict[str, Variable]:
        """Optional, for the decode audit; and with a way to assign the variable, for the subspace audit."""

        def assign(state: CueState, cues: Tensor) -> CueState:
            return replace(state, cue=cues.where(~cues.isnan(), state.cue).long())

        return {"cue": Variable(lambda state: state.cue, [str(cue) for cue in range(self.config.cues)], assign)}

    def twins(self) -> Twins:
        """Optional, for the interchange audit: each episode with the next cue. Only the last action is a decision."""

        def source(episodes: Episodes) -> CueState:
            state = self.reset(episodes)
            return replace(state, cue=(state.cue + 1) % self.config.cues)

        return Twins(self, source, start=self.config.wait)
