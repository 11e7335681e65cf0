"""Policy improvement from a bootstrap: counterfactual branches say which choices the greedy policy should change."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

from tensegra.batches import move, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import POSITIVE, check_ranges
from tensegra.rollout import Agent, Env, Episodes, Microstep, rollout
from tensegra.rollout.loop import device_of
from tensegra.training.algorithm import Setup
from tensegra.training.branch_critic import BranchCritic, BranchResults
from tensegra.training.branches import Deviations, Shadow, Trunk, contrasts, grow
from tensegra.training.window import Window
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER

# The share of branches that a kind of change keeps when it has gained nothing lately.
_FLOOR = 0.1
_SWEEPING = 0.4
_MOST_EVIDENCE = 2**18
# Margins are soft, so a costly mistake is felt well before the greedy choice tips over to it.
_TEMPERATURE = 2.0
# Stakes are cut off here, so that the gravest do not drown all the others.
_HEAVIEST = 50.0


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
        self._evidence: BranchResults | None = None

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
        window = Window(self.window, len(episodes), descend)
        ranking = _RankingLoss(self._anchor, worth, window)
        rollout(env, agent, episodes, halting=halting, watch=ranking.score, carry=window.carry)
        figures |= window.finish() | {"anchor/departures": float(ranking.departures) / window.microsteps}
        return figures | {"greedy/utility": float(trunk.metrics["utility"].mean())}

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
            self._evidence = BranchResults(
                **{name: state[f"evidence.{name}"] for name in BranchResults.__annotations__}
            )

    def _begin(self, agent: Agent, critic: BranchCritic) -> nn.ModuleDict:
        self._anchor, self._critic, self._evidence = deepcopy(agent), critic, None
        assert isinstance(self._anchor, nn.Module)
        self._parts = nn.ModuleDict({"anchor": self._anchor, "critic": critic}).eval()
        return self._parts

    def _remember(self, trunk: Trunk, deviations: Deviations, gain: Mapping[str, Tensor]) -> BranchResults:
        at = deviations.microstep, deviations.episode, deviations.candidate
        utility, success = gain["utility"].float(), gain.get("success", 0 * gain["utility"]).float().nan_to_num()
        change = deviations.chosen, deviations.other, deviations.sweeping
        new = BranchResults(trunk.features[at], trunk.anchored[at], *change, utility, success)
        if self._evidence is not None:
            old = vars(self._evidence)
            new = BranchResults(**{name: torch.cat([old[name], x])[-_MOST_EVIDENCE:] for name, x in vars(new).items()})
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


Worth = Callable[[Tensor, Tensor], Tensor]
"""From rows of features and the anchor's choices, to what each operation is worth."""


class _RankingLoss:
    """Ranks each candidate's best operation above every other, with the weight of what is at stake between them.

    Until the network can tell a safe case from a risky one, the heavier stake keeps it to the safe choice in both.
    """

    def __init__(self, anchor: Agent, worth: Worth, window: Window) -> None:
        self.shadow, self.worth, self.window = Shadow(anchor), worth, window
        self.departures = torch.tensor(0)

    def score(self, step: Microstep) -> None:
        policy: Policy = step.decision.policy
        anchored, live = self.shadow(step), move(step.moment.live, policy.present.device)
        rows, allowed = policy.present & live[:, None], policy.operation > NEVER
        worth = self.worth(step.observation.features.flatten(0, 1), anchored.flatten()).view_as(allowed)
        most, best = worth.masked_fill(~allowed, -torch.inf).max(-1, keepdim=True)
        stakes = (most - worth).clamp(max=_HEAVIEST).where(allowed & rows[..., None], 0)
        lead = policy.operation - policy.operation.gather(-1, best)
        own = 0 if policy.self_supervised is None else (policy.self_supervised * live).sum()
        self.window.add([("target", (stakes * softplus(lead / _TEMPERATURE)).sum() + own)], step.moment.live)
        self.departures = self.departures + ((policy.operation.argmax(-1) != anchored) & rows).sum()
