"""The workflow environment."""

from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from tensegra.analysis.headroom import Baselines
from tensegra.errors import InputError
from tensegra.rollout import (
    Action,
    Caption,
    Directions,
    Episodes,
    Intervention,
    Labels,
    MetricKinds,
    Moment,
    Observation,
    Transition,
    Twins,
)
from tensegra.rollout.review import Blame, Review
from tensegra.symbolic import Relations

from .config import WorkflowConfig
from .features import SPEC, FeatureView, observe
from .graphs import Workflow, generate
from .public import Move
from .review import blame, captions, review
from .scripted import Clairvoyant, CostAware, Recompute, ReuseByKey, ValidateAll, teacher_moves
from .simulation import WorkflowState, begin, draw, play
from .wfformat import read_wfformat

CHECKPOINT = Path(__file__).parent / "checkpoint"
PATIENCE = 4
"""Under the no-progress rule, this many microsteps in a row with no effect end the episode as a failure."""
_TOKENS_IN_A_BATCH = 8_192
_COUNTED = {"computed": Move.COMPUTE, "reuses": Move.REUSE, "validations": Move.VALIDATE, "probes": Move.PROBE}


class WorkflowEnv:
    """An environment in which the agent brings each step of a workflow up to date, as cheaply as the cache allows.

    The graph is `workflow` if that is given, else that of `config.file`, else generated for each episode.
    """

    spec = SPEC
    priors = (
        "imitation's teacher is the rule validate_all",
        "hand-made features: a risk over its check's price, readers' check prices, a stale commitment upstream",
        "a mask of the moves that the rules allow, less any that was just made to no effect; waiting is always allowed",
    )
    metric_directions: ClassVar[Directions] = {"invalid_reuse": "lower", "cost": "lower"}
    metric_kinds = MetricKinds(pooled={"invalid_reuse": "reuses"})

    def __init__(self, config: WorkflowConfig | None = None, workflow: Workflow | None = None) -> None:
        self.config = config = config or WorkflowConfig()
        self.workflow = workflow = workflow or (None if config.file is None else read_wfformat(config.file))
        most = config.steps[1]
        self.slots = len(workflow.names) if workflow else most + max(1, most // 2)
        self.batch_size = max(1, _TOKENS_IN_A_BATCH // max(self.slots, len(workflow.edges) // 8 if workflow else 0))

    def workflows(self, episodes: Episodes) -> list[Workflow]:
        """The graph of each episode."""
        config, seeds = self.config, episodes.seeds("workflow/graph")
        return [self.workflow or generate(seed, config.steps, config.depth, config.spread) for seed in seeds]

    def reset(self, episodes: Episodes) -> WorkflowState:
        return begin(*draw(self.workflows(episodes), episodes, self.config))

    def observe(self, state: WorkflowState) -> Observation:
        return observe(state.public, _shown_relations(state, self.config.relations))

    def step(self, state: WorkflowState, action: Action) -> Transition:
        move, instance = action.operation, state.public.instance
        if move.shape != instance.step.shape:
            raise InputError(f"operation has shape {list(move.shape)}, expected {list(instance.step.shape)}")
        if unknown := [int(end) for end in (move.numpy().min(), move.numpy().max()) if not 0 <= end < len(Move)]:
            raise InputError(f"operation must be between 0 and {len(Move) - 1}, got {unknown[0]}")
        stop = torch.zeros_like(state.spoiled) if action.stop is None else action.stop
        state, reward, stopped = play(state, move * action.commit, stop, self.config)
        budget = self.config.max_steps or instance.budget
        ended = stopped | (state.public.stalls.idle >= PATIENCE)
        return Transition(state, reward, ended, ~ended & (state.microstep >= budget))

    def metrics(self, state: WorkflowState) -> dict[str, Tensor]:
        made = state.made.unbind(1)
        return {
            "success": state.delivered,
            "invalid_reuse": state.invalid / made[Move.REUSE],
            "cost": state.cost,
            **{name: made[move] for name, move in _COUNTED.items()},
            "revisions": made[Move.REVISE],
        }

    def labels(self, state: WorkflowState) -> Labels:
        """The moves of `validate_all`, a teacher that is safe but not the best."""
        move, instance = teacher_moves(state.public), state.public.instance
        return Labels(move, move.new_empty(*move.shape, 0), instance.graph.present, entity=instance.entity)

    def review(self, state: WorkflowState, action: Action) -> Review:
        return review(state, action, self.labels(state))

    def blame(self, state: WorkflowState) -> Blame:
        return blame(state)

    def captions(self, state: WorkflowState, episode: Episodes) -> dict[int, Caption]:
        return captions(state, *self.workflows(episode))

    def corruptions(self) -> dict[str, Intervention]:
        """Each applicability relation of the retrieved records hidden in turn, and then all shuffled or dropped."""
        names, mode = (relation.name for relation in fields(Relations)), self.config.relations
        return {
            **{f"without_{name}": partial(_misreport, mode, name) for name in names},
            **{f"applicability_{how}": partial(_misreport, how, None) for how in ("shuffled", "dropped")},
        }

    def wrong(self, state: WorkflowState) -> Tensor:
        """Whether a committed step lacks the value that its inputs now give, or a mislabelled record was reused."""
        return state.wrong.any(1) | state.spoiled

    def twins(self) -> Twins:
        """Pair each episode with one in which a reusable record is marked as made for other entities."""
        return Twins(self, lambda episodes: _with_foreign_record(self.reset(episodes), episodes))

    def baselines(self) -> Baselines:
        """The policies that `tensegra headroom` compares."""
        from .expectimax import Expectimax  # It imports this module.

        return Baselines(
            simple={"recompute": Recompute(), "reuse_by_key": ReuseByKey(), "validate_all": ValidateAll()},
            informed={"cost_aware": CostAware()},
            describe=_describe,
            oracle=Expectimax(self) if Expectimax.solves(self) else None,
            ceiling=Clairvoyant(),
        )


def _describe(observation: Observation) -> Tensor:
    """The sizes, and the mean of each feature over the steps and over the requirements."""
    view, parts = FeatureView(observation), []
    for kind in (view["step"], view["requirement"]):
        count = kind.sum(1, keepdim=True)
        parts += [count.log1p(), (observation.features * kind[..., None]).sum(1) / count.clamp(min=1)]
    return torch.cat(parts, 1)


def _shown_relations(state: WorkflowState, mode: str) -> Relations:
    """Of each retrieved record: its own relations if `intact`, another step's if `shuffled`, and none if `dropped`."""
    true = state.public.findings
    if mode == "intact":
        return true
    return Relations(*(own.gather(1, state.world.decoy) & (mode == "shuffled") for own in vars(true).values()))


def _misreport(mode: str, without: str | None, observation: Observation, moment: Moment) -> Observation:
    """The observation with the records' relations shown in this mode, less the one that is named."""
    relations = _shown_relations(moment.state, mode)
    if without is not None:
        relations = replace(relations, **{without: torch.zeros_like(relations.any())})
    return replace(observation, features=observe(moment.state.public, relations).features)


def _with_foreign_record(state: WorkflowState, episodes: Episodes) -> WorkflowState:
    """A first state in which one record that could have been reused says that it was made for other entities."""
    cache = state.world.cache
    sound = cache.held & (cache.stamp == 0) & ~state.world.mislabelled
    draws = episodes.uniform("workflow/twin", shape=(sound.shape[1],)) * sound
    chosen = sound & (torch.arange(sound.shape[1]) == draws.argmax(1, keepdim=True))
    cache = replace(cache, binding=cache.binding + chosen, stamp=cache.stamp + chosen)
    return replace(state, world=replace(state.world, cache=cache))
