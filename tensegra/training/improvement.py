"""Policy improvement from a bootstrap: counterfactual branches say which choices the greedy policy should change."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn

from tensegra.batches import take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import POSITIVE, check_ranges
from tensegra.rollout import Agent, Env, Episodes, rollout
from tensegra.rollout.loop import device_of
from tensegra.training.algorithm import Setup
from tensegra.training.anchor import Lesson
from tensegra.training.branch_critic import BranchCritic, Evidence
from tensegra.training.branches import Deviations, Trunk, contrasts, grow

# The share of branches that a kind of change keeps when it has gained nothing lately.
_FLOOR = 0.1
_SWEEPING = 0.4
_MOST_EVIDENCE = 2**18


@dataclass
class Improvement:
    """Policy iteration under a fixed anchor. Branches train a critic, and the critic labels the policy's own episodes.

    The label is the anchor's choice, unless the critic is sure that another gains more than `threshold`. Unlike a
    policy gradient, that does not vanish where the bootstrap is certain, and no unlucky episode can jolt the policy.
    """

    branches: int = 8
    """For each episode of an update."""
    caution: float = 20.0
    """How many times over a change is charged for its risk. A gamble that pays in a small problem fails a large one."""
    threshold: float = 0.001
    """What a departure from the anchor must gain, as a share of a success. The anchor is the bootstrap, and fixed."""
    memory: int = 3000
    """How many of the latest branches say what a change saves."""
    window: int = 1
    """Microsteps between gradient steps. No gradient reaches further back."""

    def __post_init__(self) -> None:
        check_ranges(self, branches=POSITIVE, caution=POSITIVE, threshold=POSITIVE, memory=POSITIVE, window=POSITIVE)
        self._parts: nn.ModuleDict | None = None
        self._evidence: Evidence | None = None

    def check_setup(self, setup: Setup) -> None:
        setup.require_policy()
        if setup.from_scratch:
            raise InputError("improvement starts from a trained agent: give init_from=C")
        env = setup.env
        if env.spec.gated or env.spec.arity or env.spec.stoppable:
            raise InputError(f"improvement needs actions that are operations only, and {type(env).__name__} has others")
        setup.require_grounding()

    def supervision(self, env: Env) -> tuple[str, ...]:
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
        # Branches must repeat their trunk, and are about the policy as it will be used: no training noise.
        agent.eval()
        generator = torch.Generator().manual_seed(episodes.seeds("improvement")[0])
        if progress == 0 or self._parts is None:
            self._begin(agent, BranchCritic(env.spec.features, len(env.spec.operations), generator))
        trunk = grow(env, agent, self._anchor, episodes, halting)
        possible = trunk.deviations()
        if not len(possible.episode):
            return {}
        deviations = self._sample(possible, self.branches * len(episodes), generator)
        evidence = self._remember(trunk, deviations, contrasts(env, agent, trunk, deviations, halting))
        figures = self._critic.fit(evidence, self.memory, generator)

        worth = partial(self._worth, deepcopy(self._critic).to(device_of(agent)))
        lesson = Lesson(self._anchor, worth, self.window * len(episodes), descend)
        rollout(env, agent, episodes, halting=halting, watch=lesson.score, carry=lesson.carry)
        return figures | lesson.finish() | {"greedy/utility": float(trunk.metrics["utility"].mean())}

    def state_dict(self) -> dict[str, Tensor]:
        """All that an interrupted run needs to go on exactly."""
        if self._parts is None or self._evidence is None:
            return {}
        return self._parts.state_dict() | {f"evidence.{name}": x for name, x in vars(self._evidence).items()}

    def load_state_dict(self, state: Mapping[str, Tensor], agent: Agent) -> None:
        """`agent` lends its shape to the anchor."""
        if state:
            inputs, operations, _ = state["critic.risk"].shape
            parts = self._begin(agent, BranchCritic(inputs - operations, operations, torch.Generator()))
            parts.load_state_dict({name: x for name, x in state.items() if not name.startswith("evidence.")})
            self._evidence = Evidence(**{name: state[f"evidence.{name}"] for name in Evidence.__annotations__})

    def _begin(self, agent: Agent, critic: BranchCritic) -> nn.ModuleDict:
        self._anchor, self._critic, self._evidence = deepcopy(agent), critic, None
        assert isinstance(self._anchor, nn.Module)
        self._parts = nn.ModuleDict({"anchor": self._anchor, "critic": critic}).eval()
        return self._parts

    def _remember(self, trunk: Trunk, deviations: Deviations, gain: Mapping[str, Tensor]) -> Evidence:
        at = deviations.microstep, deviations.episode, deviations.candidate
        utility, success = gain["utility"].float(), gain.get("success", 0 * gain["utility"]).float().nan_to_num()
        change = deviations.chosen, deviations.other, deviations.sweeping
        new = Evidence(trunk.features[at], trunk.anchored[at], *change, utility, success)
        if self._evidence is not None:
            old = vars(self._evidence)
            new = Evidence(**{name: torch.cat([old[name], x])[-_MOST_EVIDENCE:] for name, x in vars(new).items()})
        self._evidence = new
        return new

    def _worth(self, critic: BranchCritic, features: Tensor, anchored: Tensor) -> Tensor:
        """Of each operation, against the anchor's, in thresholds."""
        worth = critic.advantage(features, anchored, self.caution) / self.threshold - 1
        return worth.scatter(1, anchored[:, None], 0.0)

    def _sample(self, possible: Deviations, count: int, generator: torch.Generator) -> Deviations:
        """Kinds of change, from one operation to another, share the branches by how often they have gained lately."""
        operations = self._critic.operations
        won, tried = torch.ones(2, operations**2)
        if self._evidence is not None:
            past = self._evidence
            kinds = (past.chosen * operations + past.other)[-self.memory :]
            won = won + kinds.bincount((past.utility[-self.memory :] > 0).float(), operations**2)
            tried = tried + kinds.bincount(minlength=operations**2)
        kind = possible.chosen * operations + possible.other
        weight = ((_FLOOR + won / tried) / kind.bincount(minlength=operations**2))[kind]
        drawn = take(possible, weight.multinomial(min(count, len(kind)), generator=generator))
        return replace(drawn, sweeping=torch.rand(len(drawn.other), generator=generator) < _SWEEPING)
