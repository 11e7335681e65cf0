"""The workflow environment."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from tensegra.analysis.headroom import Baselines
from tensegra.errors import InputError
from tensegra.rollout import (
    FALSE_TRUE,
    Action,
    Caption,
    Directions,
    Episodes,
    Intervention,
    Labels,
    MetricKinds,
    Moment,
    Observation,
    Split,
    Transition,
    Twins,
    Variable,
)
from tensegra.rollout.review import Blame, Review
from tensegra.symbolic import Relations

from .config import WorkflowConfig
from .features import FEATURES, SPEC, FeatureView, observe
from .graphs import Workflow, generate, generate_extreme
from .local import LOCAL_FEATURES, LOCAL_SPEC, aggregated, observe_locally
from .public import Move, PublicState
from .review import blame, captions, review
from .scripted import Clairvoyant, CostAware, Recompute, ReuseByKey, ValidateAll
from .simulation import WorkflowState, begin, draw, play
from .teachers import taught_moves
from .wfformat import files_in, read_wfformat

CHECKPOINT = Path(__file__).parent / "checkpoint"
LOCAL_CHECKPOINT = Path(__file__).parent / "checkpoint_local"
PATIENCE = 4
"""Under the no-progress rule, this many microsteps in a row with no effect end the episode as a failure."""
_TOKENS_IN_A_BATCH = 8_192
_EXTREME_CHECKS = 5.0
"""In an extreme episode, checks are up to this many times dearer or cheaper."""
_COUNTED = {"computed": Move.COMPUTE, "reuses": Move.REUSE, "validations": Move.VALIDATE, "probes": Move.PROBE}
_MASK = "a mask of the moves that the rules allow, less any that was just made to no effect; waiting is always allowed"
_SHOWN = {
    "aggregated": "hand-made features: a risk over its check's price, readers' check prices, "
    "a stale commitment upstream",
    "local": "edges mark what differs from a step's record; every token is told whether the last microsteps were idle",
}


class WorkflowEnv:
    """An environment in which the agent brings each step of a workflow up to date, as cheaply as the cache allows.

    The graph is `workflow` if that is given, else from `config.file` or `config.folder`, else generated for each
    episode. `fitted` is that of the checkpoint which is to play.

    There is a token for each requirement (an external input), each step and the result. Each makes one `Move` a
    microstep, and time is free. A record can be inapplicable in three ways:

    - `other_entities`: it was made for other entities. If it is mislabelled, only a validation shows that, and reusing
      it spoils the result for good. Any other bad commitment can be revised.
    - `old_version`: it read an old version of a requirement. A silent change is hidden until the requirement is read.
    - `changed_step`: it was built on a step that now has another value, which shows once that step is committed.

    Late changes come when a drawn share of the steps is committed, so waiting avoids none. Once a requirement has been
    read, its changes are announced. By that simplification, a policy that validates everything always succeeds.

    After a microstep that changes nothing, its moves are unavailable until something changes, and four such microsteps
    in a row are a failure. That rule never bars a wait, and never says which move would help.

    The metric `invalid_reuse` is inapplicable reuses over all reuses, pooled over episodes. An episode takes two to
    four microsteps for each step on the longest path, each over the whole graph, so give deep graphs few episodes.
    """

    spec = SPEC
    metric_directions: ClassVar[Directions] = {"invalid_reuse": "lower", "cost": "lower"}
    metric_kinds = MetricKinds(pooled={"invalid_reuse": "reuses"})

    def __init__(
        self,
        config: WorkflowConfig | None = None,
        workflow: Workflow | None = None,
        fitted: Mapping[str, Any] | None = None,
    ) -> None:
        self.config = config = config or WorkflowConfig()
        self._local = (config.features or (fitted or {}).get("features")) == "local"
        if config.edges != "all" and not self._local:
            raise InputError(f"edges={config.edges} needs features=local")
        features = "local" if self._local else "aggregated"
        self.spec, self.fitted = LOCAL_SPEC if self._local else SPEC, {"features": features}
        self.feature_names, self.return_names = LOCAL_FEATURES if self._local else FEATURES, ()
        self.teacher = config.teacher or ("frugal" if self._local else "validate_all")
        self.ragged = self._local  # Putting work off makes some episodes twice as long as most.
        self.priors = (f"imitation's teacher is the rule {self.teacher}", _SHOWN[features], _MASK)

        self.files = {} if config.folder is None else {f"folder/{file.name}": file for file in files_in(config.folder)}
        paths = self.files.values() if config.file is None else [config.file]
        self._given = given = [workflow] if workflow else [read_wfformat(path) for path in paths]
        most = config.steps[1]
        self.slots = max((len(graph.names) for graph in given), default=most + max(1, most // 2))
        self.batch_size = max(1, _TOKENS_IN_A_BATCH // max([self.slots, *(len(graph.edges) // 8 for graph in given)]))

    def workflows(self, episodes: Episodes) -> list[Workflow]:
        """The graph of each episode."""
        if given := self._given:
            return [given[index % len(given)] for index in episodes.index.tolist()]
        config = self.config
        return [
            generate_extreme(seed, config.steps[1], config.depth[1])
            if extreme
            else generate(seed, config.steps, config.depth, config.spread)
            for seed, extreme in zip(episodes.seeds("workflow/graph"), self._extreme(episodes).tolist(), strict=True)
        ]

    def _extreme(self, episodes: Episodes) -> Tensor:
        share = self.config.extreme * (episodes.split is Split.TRAIN and not self._given)
        return episodes.uniform("workflow/extreme") < share

    def reset(self, episodes: Episodes) -> WorkflowState:
        instance, world = draw(self.workflows(episodes), episodes, self.config)
        scale = _EXTREME_CHECKS ** ((2 * episodes.uniform("workflow/extreme/check") - 1) * self._extreme(episodes))
        return begin(replace(instance, check=instance.check * scale[:, None]), world)

    def observe(self, state: WorkflowState) -> Observation:
        return self._observe(state.public, _shown_relations(state, self.config.relations))

    def _observe(self, public: PublicState, relations: Relations) -> Observation:
        return observe_locally(public, relations, self.config.edges) if self._local else observe(public, relations)

    def step(self, state: WorkflowState, action: Action) -> Transition:
        move, instance = action.operation, state.public.instance
        if move.shape != instance.step.shape:
            raise InputError(f"operation has shape {list(move.shape)}, expected {list(instance.step.shape)}")
        if unknown := [int(end) for end in (move.numpy().min(), move.numpy().max()) if not 0 <= end < len(Move)]:
            raise InputError(f"operation must be between 0 and {len(Move) - 1}, got {unknown[0]}")
        stop = torch.zeros_like(state.spoiled) if action.stop is None else action.stop
        state, reward, stopped = play(state, move * action.commit, stop, self.config)
        budget = self.config.max_steps or instance.budget
        ended = stopped | ((state.public.stalls.idle >= PATIENCE) & self.config.no_progress)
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
        """The teacher's moves. No teacher is the best policy."""
        move, instance = taught_moves(self.teacher, state.public, self.config.fee), state.public.instance
        if self._local:  # The result has no edges, so only an idle microstep shows it that all is done.
            move = move.masked_fill(instance.result & (state.public.stalls.idle == 0)[:, None], Move.WAIT)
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
            **{f"without_{name}": partial(self._misreport, mode, name) for name in names},
            **{f"applicability_{how}": partial(self._misreport, how, None) for how in ("shuffled", "dropped")},
        }

    def _misreport(self, mode: str, without: str | None, observation: Observation, moment: Moment) -> Observation:
        """The observation with the records' relations shown in this mode, less the one that is named."""
        relations = _shown_relations(moment.state, mode)
        if without is not None:
            relations = replace(relations, **{without: torch.zeros_like(relations.any())})
        shown = self._observe(moment.state.public, relations)
        return replace(observation, features=shown.features, graph=shown.graph)

    def wrong(self, state: WorkflowState) -> Tensor:
        """Whether a committed step lacks the value that its inputs now give, or a mislabelled record was reused."""
        return state.wrong.any(1) | state.spoiled

    def variables(self) -> dict[str, Variable]:
        """Facts about the open steps, and one about the committed ones."""

        def fact(of: Callable[[WorkflowState], Tensor], meaning: str, *, opened: bool = True) -> Variable:
            def read(state: WorkflowState) -> Tensor:
                return of(state).long().where(state.public.instance.step & (state.public.open == opened), -1)

            return Variable(read, FALSE_TRUE, meaning=meaning)

        return {
            "ready": fact(lambda state: state.public.ready, "An open step's parents are all committed"),
            "mislabelled": fact(lambda state: state.world.mislabelled, "An open step's record is silently foreign"),
            "wrong": fact(lambda state: state.wrong, "A committed step lacks its inputs' value", opened=False),
        }

    def twins(self) -> Twins:
        """Pair each episode with one in which a reusable record is marked as made for other entities."""
        return Twins(self, lambda episodes: _with_foreign_record(self.reset(episodes), episodes))

    def baselines(self) -> Baselines:
        """The policies that `tensegra headroom` compares."""
        from .expectimax import Expectimax  # It imports this module.

        return Baselines(
            simple={"recompute": Recompute(), "reuse_by_key": ReuseByKey(), "validate_all": ValidateAll()},
            informed={"cost_aware": CostAware()},
            describe=(lambda shown: _describe(aggregated(shown))) if self._local else _describe,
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


def _with_foreign_record(state: WorkflowState, episodes: Episodes) -> WorkflowState:
    """A first state in which one record that could have been reused says that it was made for other entities."""
    cache = state.world.cache
    sound = cache.held & (cache.stamp == 0) & ~state.world.mislabelled
    draws = episodes.uniform("workflow/twin", shape=(sound.shape[1],)) * sound
    chosen = sound & (torch.arange(sound.shape[1]) == draws.argmax(1, keepdim=True))
    cache = replace(cache, binding=cache.binding + chosen, stamp=cache.stamp + chosen)
    return replace(state, world=replace(state.world, cache=cache))
