"""The workflow environment."""

from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import ClassVar

import torch
from torch import Tensor

from tensegra.analysis.headroom import Baselines
from tensegra.errors import InputError
from tensegra.rollout import Action, Caption, Directions, Episodes, Intervention, Labels, Observation, Transition, Twins
from tensegra.rollout.review import Blame, Review
from tensegra.symbolic import Relations

from .captions import captions
from .ceiling import Clairvoyant
from .config import WorkflowConfig
from .expectimax import MAX_SLOTS
from .features import SPEC, View, observe
from .graphs import Workflow, generate
from .oracle import Expectimax
from .review import blame, review
from .scripted import CostAware, Recompute, ReuseByKey, ValidateAll
from .situation import Move
from .state import WorkflowState, begin, play
from .teacher import taught
from .variants import misreport, shown_relations, with_foreign_record, wrong_commitments
from .wfformat import read_wfformat
from .world import draw

CHECKPOINT = Path(__file__).parent / "checkpoint"
PATIENCE = 4
"""Under the no-progress rule, this many microsteps in a row with no effect end the episode as a failure."""
_TOKENS_IN_A_BATCH = 8_192
_COUNTED = {"computed": Move.COMPUTE, "reuses": Move.REUSE, "validations": Move.VALIDATE, "probes": Move.PROBE}


class WorkflowEnv:
    """Bring every step of a workflow up to date, as cheaply as the cache allows. `workflow` fixes the graph."""

    spec = SPEC
    priors = (
        "imitation's teacher is the rule validate_all",
        "hand-made features: a risk over its check's price, readers' check prices, a stale commitment upstream",
        "a mask of the moves that the rules allow, less any that was just made to no effect; waiting is always allowed",
    )
    metric_directions: ClassVar[Directions] = {"invalid_reuse": "lower", "cost": "lower"}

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
        return observe(state.public, shown_relations(state, self.config.relations))

    def step(self, state: WorkflowState, action: Action) -> Transition:
        move, plan = action.operation, state.public.plan
        if move.shape != plan.step.shape:
            raise InputError(f"operation has shape {list(move.shape)}, expected {list(plan.step.shape)}")
        if unknown := [int(end) for end in (move.numpy().min(), move.numpy().max()) if not 0 <= end < len(Move)]:
            raise InputError(f"operation must be between 0 and {len(Move) - 1}, got {unknown[0]}")
        stop = torch.zeros_like(state.spoiled) if action.stop is None else action.stop
        state, reward, stopped = play(state, move * action.commit, stop, self.config)
        budget = self.config.max_steps or plan.budget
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
        """What `validate_all` would do: a teacher that is safe, and not the best."""
        move, plan = taught(state.public), state.public.plan
        return Labels(move, move.new_empty(*move.shape, 0), plan.graph.present, entity=plan.entity)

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
            **{f"without_{name}": partial(misreport, mode, name) for name in names},
            **{f"applicability_{how}": partial(misreport, how, None) for how in ("shuffled", "dropped")},
        }

    def wrong(self, state: WorkflowState) -> Tensor:
        return wrong_commitments(state)

    def twins(self) -> Twins:
        """One record that could have been reused is for other entities, and says so."""
        return Twins(self, lambda episodes: with_foreign_record(self.reset(episodes), episodes))

    def baselines(self) -> Baselines:
        """What `tensegra headroom` compares."""
        return Baselines(
            simple={"recompute": Recompute(), "reuse_by_key": ReuseByKey(), "validate_all": ValidateAll()},
            informed={"cost_aware": CostAware()},
            describe=_describe,
            oracle=Expectimax(self) if self.slots <= MAX_SLOTS and not self.config.late else None,
            ceiling=Clairvoyant(),
        )


def _describe(observation: Observation) -> Tensor:
    """The sizes, and the mean of each feature over the steps and over the requirements."""
    view, parts = View(observation), []
    for kind in (view["step"], view["requirement"]):
        count = kind.sum(1, keepdim=True)
        parts += [count.log1p(), (observation.features * kind[..., None]).sum(1) / count.clamp(min=1)]
    return torch.cat(parts, 1)
