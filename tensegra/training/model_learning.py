"""Fitting the one-step model to transitions under random actions, labelled in hindsight."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits as cross_entropy

from tensegra.agents.planner.agent import PlannerAgent
from tensegra.agents.planner.experience import Experience, explore
from tensegra.agents.planner.model import OneStepModel
from tensegra.agents.planner.unfolding import number
from tensegra.agents.planner.vocabulary import check_hindsight
from tensegra.batches import move, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import NOT_NEGATIVE, POSITIVE, check_ranges
from tensegra.rollout import Env, Episodes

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


@dataclass(eq=False)
class ModelLearning:
    """An update adds its episodes to all the earlier ones, and takes gradient steps on samples of them."""

    sparsity: float = 0.01
    """The penalty on each public parameter that a head reads. With 0, every head keeps them all."""
    state_sparsity: float = 0.004
    """The same for the state variables and the hidden value."""
    descents: int = 50
    """Gradient steps in an update."""
    samples: int = 384
    """Transitions of each operation in a gradient step."""

    def __post_init__(self) -> None:
        check_ranges(self, descents=POSITIVE, samples=POSITIVE, sparsity=NOT_NEGATIVE, state_sparsity=NOT_NEGATIVE)
        self._experience: Experience | None = None

    def supervision(self, env: object) -> tuple[str, ...]:
        check_hindsight(env)
        return (
            "transitions under uniformly random actions, with their rewards, next public states and available moves",
            "in hindsight, each task's hidden value and each microstep's outcomes; no oracle",
        )

    def update(
        self,
        env: Env,
        agent: object,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        if not isinstance(agent, PlannerAgent):
            raise InputError(f"algorithm=model_learning trains agent=planner, and got {type(agent).__name__}")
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
        self._experience = Experience.from_tensors(state) if state else None


def _calibrate(model: OneStepModel, first: Experience) -> None:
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

    def __init__(self, model: OneStepModel, experience: Experience, samples: int) -> None:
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
