"""Active inference on a hidden Markov model that the agent learns from its own episodes."""

import math

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from tensegra.agents.active_inference.codebook import Codebook
from tensegra.agents.active_inference.config import BELIEF, EXPECTED_FREE_ENERGY, PRIOR, ActiveInferenceConfig
from tensegra.agents.active_inference.model_based import least_free_energy
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.inference import (
    GenerativeModel,
    LearnableModel,
    Objective,
    expected_free_energy,
    filter_sequence,
    fully_observed_values,
    infer,
    predict,
)
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace.proposer import operand_mask

# At first a state leads to one of its own block, by this logit, so that what it held is not lost before B can learn.
_BLOCK, _PERSISTENCE = 8, 4.0
_STATES, _BETA, _DISCOUNT = 32, 0.25, 0.95
# By default, plans are as deep as both of these allow.
_DEPTH, _PLANS = 3, 128
# Rewards are learned at the rate of the logits, which have further to go. So are prices, of which many add up.
_REWARD_GAIN, _PRICE_GAIN = 0.25, 0.02


@batched
class Experience:
    """Episodes as the agent met them. Each has an observation before its first action, and one after its last."""

    features: Float[Tensor, "batch time_and_end feature"]
    available: Bool[Tensor, "batch time action"]
    action: Int64[Tensor, "batch time"]
    reward: Float[Tensor, "batch time"]
    terminated: Bool[Tensor, "batch time"]
    live: Bool[Tensor, "batch time"]


@batched
class _Memory:
    belief: Float[Tensor, "batch state"]
    action: Int64[Tensor, " batch"]
    rewards: Float[Tensor, "batch state action"]


class TabularAgent(nn.Module, Pretrained):
    """Learns A, B, D and R from what it saw and earned, and takes the action of least expected free energy.

    It has no policy to train: every weight is fitted to predict, by `algorithm=free_energy`. Besides the model, it
    learns by state and action whether the action is available and whether it ends the episode.

    Plans are open-loop, so only the information term values an observation. But nothing makes the learned states the
    true ones. Where a cue is exact, they may stand for what the agent knows, with the hidden cause drawn when the cue
    is read. Fully observed leaves are then the closed-loop values, and the agent looks with a `beta` of 0. Where
    evidence must be gathered, the states hold the cause itself, and such leaves never pay for a look.

    Features that never change within an episode add to each action's reward linearly, and are no part of the state, so
    it cannot pursue a goal that only they name. G is in units of the root mean square reward of the first episodes, and
    `beta` in those units a nat. Too high a `beta` makes it seek what is merely random.
    """

    sites: tuple[str, ...] = (Site.TOKENS, PRIOR, BELIEF, EXPECTED_FREE_ENERGY, Site.POLICY)
    trained_by = "free_energy"
    _saved_as = (("name", "active_inference"), ("model", "learned"), ("fit", "experience"))
    reward_unit: Tensor
    _takes: Tensor

    def __init__(self, spec: Spec, config: ActiveInferenceConfig) -> None:
        super().__init__()
        if spec.arity or spec.gated or spec.stoppable or spec.reports or spec.relations:
            raise InputError("fit=experience covers flat actions only, with no graph, gate or stop; use fit=policy")
        self.spec, self.config = spec, config
        self.register_buffer("_takes", operand_mask(spec), persistent=False)
        states, actions = config.states or _STATES, len(spec.operations)
        affordable = [depth for depth in range(1, _DEPTH + 1) if actions**depth <= _PLANS]
        self.depth = config.open_loop_depth(actions, max(affordable, default=1))
        self.objective = Objective(
            _DISCOUNT if config.discount is None else config.discount, _BETA if config.beta is None else config.beta
        )
        self._has_leaves = config.leaves != "none"
        if self._has_leaves and self.objective.gamma == 1:
            raise InputError("leaf values sum rewards over all time here, so give a discount below 1, or leaves=none")
        self.codebook = Codebook(spec.features, config.outcomes)
        start = _first_model(states, config.outcomes, actions)
        self.model = LearnableModel(start, "ABDR" if config.learn_transitions else "ADR")
        self.prices = nn.Parameter(torch.zeros(spec.features, actions))
        self.allows = nn.Parameter(torch.full((states, actions), 1.0))
        self.ends = nn.Parameter(torch.full((states, actions), -5.0))
        self.register_buffer("reward_unit", torch.zeros(()))

    @property
    def contract(self) -> Contract:
        config, objective = self.config, self.objective
        return Contract(
            inputs=("token features", "which operations are available"),
            priors=(
                f"a hidden Markov model of {len(self.ends)} states and at most {config.outcomes} outcomes",
                "features that are constant in an episode add to an action's reward linearly, and do nothing else",
                f"open-loop plans of depth {self.depth}, with discount {objective.gamma:g} and beta {objective.beta:g}",
                *(("leaf values: fully_observed",) if self._has_leaves else ()),
                *(() if config.learn_transitions else ("transitions stay as they were drawn",)),
            ),
        )

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        if observation.present.shape[1] != 1:
            raise InputError("fit=experience acts on one candidate, and here there are several; use fit=policy")
        model, features = self.model(), context.site(Site.TOKENS, observation.features)[:, 0]
        prior = model.initial_belief(len(features)) if memory is None else predict(model, memory.belief, memory.action)
        belief = context.site(BELIEF, infer(model, context.site(PRIOR, prior), self.codebook(features)))

        planned = self._as_planned(model)
        rewards = self._rewards(planned, features) if memory is None else memory.rewards
        plans = expected_free_energy(self._earning(planned, rewards), belief, self.depth, self.objective)
        best = torch.unflatten(plans, 1, (model.actions, -1)).amin(2)
        _, policy = least_free_energy(best, observation, self._takes, self.config.precision, context)
        action, _ = policy.choose(context.uniform if context.explore else None)

        change = belief - (math.inf if memory is None else memory.belief)
        return Decision(
            action,
            _Memory(belief, action.operation[:, 0], rewards),
            belief_change=change.detach().abs().sum(1) / 2,
            flops=torch.full_like(action.operation[:, 0], self._flops(model)),
            policy=policy,
        )

    @torch.no_grad()
    def take_in(self, experience: Experience) -> None:
        """Name any new observations. The first rewards that are not all 0 also set the unit of reward."""
        live = experience.live
        self.codebook.fit(experience.features, torch.cat([torch.ones_like(live[:, :1]), live], 1), experience.action)
        if not self.reward_unit:
            self.reward_unit.copy_(experience.reward[live].square().mean().sqrt())

    def losses(self, experience: Experience, start: Tensor | None) -> tuple[dict[str, Tensor], Tensor]:
        """How badly the model predicts a stretch of episodes, `[batch, time]` by name; and the belief after it.

        `start` is the belief at the stretch's first observation, or None if the episodes begin there.
        """
        model, outcomes, action = self.model(), self.codebook(experience.features), experience.action
        filtered = filter_sequence(model, outcomes if start is None else outcomes[:, 1:], action, start=start)
        beliefs = filtered.belief if start is None else torch.cat([start[:, None], filtered.belief], 1)
        # What is shown after a termination follows from no state.
        surprise = filtered.free_energy[:, -action.shape[1] :] * ~experience.terminated
        if start is None:
            surprise[:, 0] += filtered.free_energy[:, 0]

        def taken(by_action: Tensor) -> Tensor:
            return by_action.gather(2, action[..., None])[..., 0]

        acting = beliefs[:, :-1]
        expected = taken(_REWARD_GAIN * acting @ model.R + self._prices(experience.features[:, :-1]))
        ends, allows = taken(acting.detach() @ self.ends), acting.detach() @ self.allows
        losses = {
            "free_energy": surprise,
            "reward": (expected - experience.reward / self.reward_unit.where(self.reward_unit > 0, 1)).square(),
            "ending": _cross_entropy(ends, experience.terminated),
            "availability": _cross_entropy(allows, experience.available).mean(2),
        }
        return losses, beliefs[:, -1]

    def _as_planned(self, model: GenerativeModel) -> GenerativeModel:
        """An unavailable action stays put at the worst reward, and the chance of an end is lost from the belief."""
        assert model.R is not None
        allowed, stay = self.allows > 0, torch.eye(len(self.allows), device=model.device)[..., None]
        B = torch.where(allowed, model.B[0] * (-self.ends).sigmoid(), stay)
        return model.replace(B=B, R=_REWARD_GAIN * model.R.where(allowed, model.R.min().clamp_max(0)))

    def _rewards(self, planned: GenerativeModel, features: Tensor) -> Float[Tensor, "batch state action"]:
        """Under each episode's prices. With leaves they are advantages, whose sum over a plan counts the leaf value."""
        assert planned.R is not None
        rewards = planned.R + self._prices(features)[:, None]
        if not self._has_leaves:
            return rewards
        returns = torch.cat(fully_observed_values(self._earning(planned, rewards), self.objective).vectors, -2).mT
        return (returns - returns.amax(-1, keepdim=True)).expand_as(rewards)

    def _earning(self, planned: GenerativeModel, rewards: Tensor) -> GenerativeModel:
        """With no context, every episode has the same rewards, and one model serves the batch.

        Only the CPU can tell so without a wait.
        """
        return planned.replace(R=rewards[0] if rewards.is_cpu and not self.codebook.context_scale.any() else rewards)

    def _prices(self, features: Tensor) -> Float[Tensor, "*batch action"]:
        return _PRICE_GAIN * self.codebook.context(features) @ self.prices

    def _flops(self, model: GenerativeModel) -> int:
        """The codebook and the filter, then the states and outcomes after each action at each node of the plan."""
        (states,), (outcomes,) = model.states, model.observations
        edges = sum(model.actions**level for level in range(1, self.depth + 1))
        return 2 * (outcomes * self.spec.features + model.actions * states**2 + edges * states * (states + outcomes))


def _first_model(states: int, outcomes: int, actions: int) -> GenerativeModel:
    block = torch.arange(states) // _BLOCK
    moves = torch.randn(states, states, actions) + _PERSISTENCE * (block[:, None] == block)[..., None]
    return GenerativeModel(torch.randn(outcomes, states).softmax(0), moves.softmax(0), D=torch.randn(states).softmax(0))


def _cross_entropy(logits: Tensor, happened: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, happened.to(logits), reduction="none")
