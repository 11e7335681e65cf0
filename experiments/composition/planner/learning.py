"""Fitting the one-step model to transitions under random actions, labelled in hindsight."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy
from torch.nn.functional import one_hot

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.agents.planner import Situation
from tensegra.batches import batched, concatenate, move, take
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, check_ranges
from tensegra.rollout import Env, Episodes, Microstep, rollout
from tensegra.training import Setup

from .agent import PlannerAgent, check_hindsight
from .model import OneStepModel
from .unfolding import number

# The penalty starts once the heads have had a look at their inputs. Later, what it silenced is dropped, and the rest
# is fitted under a fraction of it.
_PENALISE_FROM, _PRUNE_FROM, _RELAX_FROM = 0.1, 0.5, 0.8
_RELAXED = 0.2
# Added to a chance before its logarithm, to bound the gradient from an outcome that was thought impossible.
_SMOOTHING = 0.001
_READOUT_SHARE = 0.02
# Where there is no noise to resist, a slight penalty is enough to choose the simplest rule.
_CERTAIN = 0.1
# A linear law has no readout to amplify it, so an input pulls less on its weights.
_LINEAR = 0.4


@batched
class Steps:
    """One row a transition."""

    episode: Int64[Tensor, " step"]
    state: Bool[Tensor, "step variable"]
    available: Bool[Tensor, "step operation"]
    operation: Int64[Tensor, " step"]
    hidden: Int64[Tensor, " step"]
    outcomes: Bool[Tensor, "step outcome"]
    reward: Float[Tensor, " step"]
    flipped: Bool[Tensor, "step variable"]
    ended: Bool[Tensor, " step"]
    """The task, not the episode."""


@dataclass(frozen=True, eq=False)
class ReplayBuffer:
    """Every labelled transition so far, with the parameters and the hidden values of each episode."""

    steps: Steps
    parameters: Float[Tensor, "episode parameter"]
    revealed: Int64[Tensor, "episode hidden"]

    def joined(self, later: "ReplayBuffer") -> "ReplayBuffer":
        steps = concatenate([self.steps, replace(later.steps, episode=later.steps.episode + len(self.parameters))])
        parameters = torch.cat([self.parameters, later.parameters])
        return ReplayBuffer(steps, parameters, torch.cat([self.revealed, later.revealed]))

    def tensors(self) -> dict[str, Tensor]:
        return {**vars(self.steps), "parameters": self.parameters, "revealed": self.revealed}

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, Tensor]) -> "ReplayBuffer":
        steps = Steps(**{part.name: tensors[part.name] for part in fields(Steps)})
        return cls(steps, tensors["parameters"], tensors["revealed"])


def explore(env: Env, episodes: Episodes, halting: Strategy | None) -> ReplayBuffer:
    """Play the episodes with uniformly random actions."""
    teacher = check_hindsight(env)
    vocabulary, parts = teacher.vocabulary(), []
    seen: list[Situation] = []

    def keep(step: Microstep) -> None:
        if not seen:
            seen.append(vocabulary.read(step.observation))
        before, after = seen[-1], vocabulary.read(env.observe(step.transition.state))
        seen[1:] = [after]
        labels, available = teacher.hindsight(step.moment.state, step.transition.state), step.observation.available
        everything = torch.ones(len(episodes), len(env.spec.operations), dtype=torch.bool)
        steps = Steps(
            episode=torch.arange(len(episodes)),
            state=before.state,
            available=everything if available is None else available[:, 0],
            operation=step.action.operation[:, 0],
            hidden=labels.hidden,
            outcomes=labels.outcomes,
            reward=step.transition.reward.float(),
            flipped=before.state ^ after.state,
            ended=after.left < before.left,
        )
        parts.append(take(steps, step.moment.live.nonzero()[:, 0]))

    rollout(env, RandomAgent(env), episodes, halting=halting, watch=keep, explore=True, training=True)
    steps = concatenate(parts)
    drawn = one_hot(steps.hidden, len(vocabulary.hidden)) * steps.ended[:, None]
    return ReplayBuffer(steps, seen[0].parameters, seen[0].revealed.index_add(0, steps.episode, drawn))


@dataclass(eq=False)
class ModelLearning:
    """Fits a `PlannerAgent`'s one-step model to random play, under a group-sparsity penalty on each head's inputs.

    An update adds its episodes to a replay buffer, and takes gradient steps on samples of all of it. The state from
    which training resumes holds that buffer.

    The weights from one input into one head are a group. The penalty starts after a tenth of the updates. From half
    way, silenced inputs are dropped for good, and the last fifth refits the rest under a fifth of the penalty.
    """

    sparsity: float = 0.01
    """The penalty on each public parameter that a head reads. With 0, every head keeps them all."""
    state_sparsity: float = 0.004
    """The same for the state variables and the hidden value. With 0, planning is much slower."""
    descents: int = 50
    """Gradient steps in an update."""
    samples: int = 384
    """Transitions of each operation in a gradient step."""

    def __post_init__(self) -> None:
        check_ranges(self, descents=POSITIVE, samples=POSITIVE, sparsity=NOT_NEGATIVE, state_sparsity=NOT_NEGATIVE)
        self._experience: ReplayBuffer | None = None

    def check_setup(self, setup: Setup) -> None:
        check_hindsight(setup.env)
        if not isinstance(setup.agent, PlannerAgent):
            raise InputError(f"algorithm=model_learning trains agent=planner, and got {type(setup.agent).__name__}")

    def supervision(self, env: object) -> tuple[str, ...]:
        return (
            "transitions under uniformly random actions, with their rewards, next public states and available moves",
            "in hindsight, each task's hidden value and each microstep's outcomes; no oracle",
        )

    def update(
        self,
        env: Env,
        agent: PlannerAgent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        model, new = agent.model, explore(env, episodes, halting)
        if not model.reference.any():
            _calibrate(model, new)
        self._experience = new if progress == 0 or self._experience is None else self._experience.joined(new)

        penalties = [
            (layer, weight * (0 if progress < _PENALISE_FROM else 1 if progress < _RELAX_FROM else _RELAXED))
            for layer, weight in (
                (model.outcome_parameters, _LINEAR * self.sparsity),
                (model.reward_parameters, self.sparsity),
                (model.draw_parameters, self.sparsity),
                (model.outcome_state, self.state_sparsity),
                (model.outcome_hidden, self.state_sparsity),
                (model.update.inputs, _CERTAIN * self.state_sparsity),
                (model.availability.inputs, _CERTAIN * self.state_sparsity),
            )
        ]
        for layer, weight in penalties:
            if weight and progress >= _PRUNE_FROM:
                layer.prune()
        readouts = _READOUT_SHARE * max(weight for _, weight in penalties)
        sampler = _Sampler(model, self._experience, self.samples)
        for _ in range(self.descents):
            losses = sampler.losses()
            penalty = sum(weight * layer.penalty() for layer, weight in penalties)
            penalty = penalty + readouts * (model.outcome_readout.penalty() + model.draw_readout.penalty())
            descend(torch.stack(list(losses.values())).sum() + penalty)
        kept = sum(map(len, model.kept_inputs().values()))
        return {f"loss/{name}": loss.item() for name, loss in losses.items()} | {"kept_inputs": kept}

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._experience is None else self._experience.tensors()

    def load_state_dict(self, state: Mapping[str, Tensor], agent: object) -> None:
        self._experience = ReplayBuffer.from_tensors(state) if state else None


def _calibrate(model: OneStepModel, first: ReplayBuffer) -> None:
    """Read the scales and the first state off the first episodes."""
    steps, episodes = first.steps, torch.arange(len(model.reference)) % len(first.parameters)
    model.reference.copy_(first.parameters[episodes])
    model.start.copy_(steps.state[0])
    overall = steps.reward.abs().mean().clamp_min(1e-6)
    for operation in steps.operation.unique():
        model.reward_scale[operation] = (
            steps.reward[steps.operation == operation].square().mean().sqrt() + overall / 100
        )


class _Sampler:
    """Every operation gets equally many transitions, so that a rare one's heads meet the same penalty."""

    def __init__(self, model: OneStepModel, experience: ReplayBuffer, samples: int) -> None:
        self.model, self.experience, self.samples = model, experience, samples
        steps, self.device = experience.steps, model.reference.device
        self.by_operation = steps.operation.argsort(stable=True)
        self.counts = steps.operation.bincount(minlength=len(model.operations))[:, None]
        # The public state's update is certain, so a rare transition teaches as much as a common one.
        keys = number(torch.cat([steps.state, steps.outcomes], 1)) * len(model.operations) + steps.operation
        kind, repeats = keys.unique(return_inverse=True, return_counts=True)[1:]
        self.rarity = (repeats[kind].double() ** -0.75).cumsum(0)

    def losses(self) -> dict[str, Tensor]:
        return self._heads() | self._draw() | self._bookkeeping()

    def _heads(self) -> dict[str, Tensor]:
        model, counts = self.model, self.counts
        place = counts.cumsum(0) - counts + (torch.rand(len(counts), self.samples).double() * counts).long()
        steps = take(self.experience.steps, self.by_operation[place.clamp_max(len(self.by_operation) - 1)])
        steps, parameters, tried = move((steps, self.experience.parameters[steps.episode], counts > 0), self.device)

        chances = model.outcome_chances(parameters, steps.state, steps.hidden)
        surprise = -(chances.where(steps.outcomes, 1 - chances) + _SMOOTHING).log().sum(2)
        base, added = model.reward_terms(parameters)
        reward = base.gather(2, steps.hidden[..., None])[..., 0] + (added * steps.outcomes).sum(2)
        error = (reward - steps.reward).abs() / model.reward_scale[:, None]
        return {"outcomes": (surprise * tried).mean(1).sum(), "reward": (error * tried).mean(1).sum()}

    def _draw(self) -> dict[str, Tensor]:
        """The regime is never labelled: it is summed out of each episode's likelihood."""
        rows = torch.randint(len(self.experience.parameters), (4 * self.samples,))
        parameters, revealed = move((self.experience.parameters[rows], self.experience.revealed[rows]), self.device)
        regime, draw = self.model.draw(parameters)
        return {"draw": -(regime + (revealed[..., None] * draw).sum(1)).logsumexp(1).mean()}

    def _bookkeeping(self) -> dict[str, Tensor]:
        rows = torch.searchsorted(self.rarity, torch.rand(self.samples).double() * self.rarity[-1])
        steps = move(take(self.experience.steps, rows), self.device)
        logits = self.model.update_logits(steps.state, steps.operation, steps.outcomes)
        update = cross_entropy(logits, torch.cat([steps.flipped, steps.ended[:, None]], 1).float(), reduction="sum")
        allowed = cross_entropy(self.model.availability(steps.state), steps.available.float(), reduction="sum")
        return {"update": update / self.samples, "availability": allowed / self.samples}
