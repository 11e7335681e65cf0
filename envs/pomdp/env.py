"""The POMDP environment: a hidden state moves by a file's tables, and the agent sees one observation a step."""

import math
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from typing import ClassVar

import torch
from jaxtyping import Float, Float64, Int64
from torch import Tensor

from tensegra import InputError
from tensegra.agents import RandomAgent
from tensegra.agents.active_inference import active_inference
from tensegra.analysis.headroom import Baselines
from tensegra.batches import batched
from tensegra.inference import Objective, fully_observed_values
from tensegra.inference.leaves import MAX_SWEEPS
from tensegra.inference.point_based import MAX_HORIZON
from tensegra.options import check_ranges
from tensegra.rollout import (
    Action,
    Caption,
    Context,
    Contract,
    Decision,
    Directions,
    Episodes,
    MetricKinds,
    Observation,
    Spec,
    Transition,
    Twins,
    Variable,
)

from .problem import Problem
from .public_model import FinitePomdp, PublicPomdp
from .reader import load, parse

PROBLEMS = ("tiger", "tmaze", "noisy_tmaze")
MAX_STEPS = 1_000_000
_TAIL, _LONGEST_DEFAULT, _UNDISCOUNTED_DEFAULT = 1e-3, 10_000, 100


@dataclass(frozen=True)
class PomdpConfig:
    """The settings of `PomdpEnv`: which problem to play, and for how many steps."""

    problem: str = "tiger"
    """A built-in problem."""
    file: str | None = None
    """In place of `problem`: a file in Cassandra's format."""
    max_steps: int | None = None
    """By default, until the discount has fallen to a thousandth."""

    def __post_init__(self) -> None:
        if self.problem not in PROBLEMS:
            raise InputError(f"unknown problem {self.problem!r}; choose from {', '.join(PROBLEMS)}, or give file=PATH")
        check_ranges(self, max_steps=(1, MAX_STEPS))


@batched
class PomdpState:
    """A batch of POMDP episodes. Before the first step, `action` and `outcome` are -1."""

    episodes: Episodes
    steps: Int64[Tensor, " batch"]
    hidden: Int64[Tensor, " batch"]
    action: Int64[Tensor, " batch"]
    outcome: Int64[Tensor, " batch"]
    discounted_return: Float64[Tensor, " batch"]


class PomdpEnv:
    """An environment that plays a POMDP, built in or read from a file in Cassandra's format.

    Its one token's features are the last observation and then the last action, each one-hot. Rewards are unseen.

    `discounted_return` is the sum of rewards under the file's discount, and `utility` the same with none. The format
    has no terminal states, so every episode is `truncated`. By default one lasts at most 10,000 steps, or 100 under a
    discount of 1.

    Active inference solves the problem at up to 512 beliefs when it is built, and may fall short of the optimum on
    large ones. It plans for the steps that are left, up to 500, if the discount is 1 or `max_steps` is below its
    default. Otherwise it plans over all time.

    For headroom, the simple policies ignore observations, since the first observation is blank. So a `go` says that
    observations are worth using, and not that no short rule could use them.
    """

    metric_directions: ClassVar[Directions] = {"discounted_return": "higher"}
    metric_kinds = MetricKinds(headlines=("discounted_return",))

    def __init__(self, config: PomdpConfig | None = None) -> None:
        self.config = config = config or PomdpConfig()
        built_in = files(__package__).joinpath(f"problems/{config.problem}.pomdp")
        self.problem = problem = parse(built_in.read_text("utf-8")) if config.file is None else load(config.file)
        self.max_steps = config.max_steps or _default_steps(problem.discount)
        states, actions, observations = len(problem.states), len(problem.actions), len(problem.observations)
        self.spec = Spec(features=observations + actions, operations=problem.actions)
        # Large enough to hide the cost of each call, and small enough that beliefs stay in the CPU's cache.
        self.batch_size = max(16, min(8192, 2**20 // max(states * actions, self.spec.features)))
        self._start, self._move, self._see = map(_Sampler, (problem.start, problem.transitions, problem.likelihood))
        self._rewards = problem.rewards.expand(actions, states, states, observations)

    def reset(self, episodes: Episodes) -> PomdpState:
        zeros = torch.zeros(len(episodes), dtype=torch.long)
        hidden = self._start.draw(zeros, episodes.uniform("start"))
        return PomdpState(episodes, zeros, hidden, zeros - 1, zeros - 1, zeros.double())

    def observe(self, state: PomdpState) -> Observation:
        shown = torch.stack([state.outcome, len(self.problem.observations) + state.action], 1)
        features = torch.zeros(len(shown), self.spec.features).scatter(1, shown.clamp_min(0), 1.0)
        features *= (state.steps > 0)[:, None]
        return Observation(features[:, None], torch.ones(len(shown), 1, dtype=torch.bool))

    def step(self, state: PomdpState, action: Action) -> Transition:
        taken, draws = action.operation[:, 0], state.episodes.uniform("step", state.steps, (2,))
        rows = taken * len(self.problem.states)
        hidden = self._move.draw(rows + state.hidden, draws[:, 0])
        outcome = self._see.draw(rows + hidden, draws[:, 1])
        reward = self._rewards[taken, state.hidden, hidden, outcome]
        total = state.discounted_return + reward * self.problem.discount ** state.steps.double()
        after = PomdpState(state.episodes, state.steps + 1, hidden, taken, outcome, total)
        truncated = after.steps >= self.max_steps
        return Transition(after, reward.float(), torch.zeros_like(truncated), truncated)

    def metrics(self, state: PomdpState) -> dict[str, Tensor]:
        return {"discounted_return": state.discounted_return}

    def captions(self, state: PomdpState, episode: Episodes) -> dict[int, Caption]:
        seen = self.problem.observations[int(state.outcome)] if state.steps else "nothing yet"
        return {0: Caption("state", value=f"Observed: {seen}. Hidden state: {self.problem.states[int(state.hidden)]}.")}

    def public_model(self) -> PublicPomdp:
        return self._public

    def variables(self) -> dict[str, Variable]:
        return {
            "state": Variable(lambda state: state.hidden, self.problem.states, meaning="The hidden state"),
            "observation": Variable(lambda state: state.outcome, self.problem.observations, meaning="The last one"),
        }

    def twins(self) -> Twins:
        """Pair each episode with one of other random draws. The planner on the public model stands in for an oracle."""
        return Twins(self, lambda episodes: self.reset(episodes.redrawn()), active_inference(self))

    def baselines(self) -> Baselines:
        """What `tensegra headroom` compares: rules that ignore every observation, and a planner that uses them."""
        rules = {f"always_{name}": Always(action) for action, name in enumerate(self.problem.actions)}
        return Baselines(
            simple={**rules, "random": RandomAgent(self)},
            describe=lambda observation: observation.features[:, 0],
            success_reward=_success_reward(self.problem, self.max_steps),
            informed={"active_inference": active_inference(self)},
        )

    @cached_property
    def _public(self) -> PublicPomdp:
        """Shared by every agent, so that the problem is solved once."""
        discount, steps = self.problem.discount, self.max_steps
        if discount == 1 or (steps < _default_steps(discount) and steps <= MAX_HORIZON):
            return FinitePomdp(self.problem, steps)
        return PublicPomdp(self.problem)


class _Sampler:
    """Draws from any rows of a table in one binary search: row r's cumulative sums are laid out from r to r + 1."""

    def __init__(self, table: Float64[Tensor, "... outcome"]) -> None:
        self.outcomes = table.shape[-1]
        sums = table.reshape(-1, self.outcomes).cumsum(1)
        self.bounds = (sums / sums[:, -1:] + torch.arange(len(sums))[:, None]).flatten()

    def draw(self, row: Int64[Tensor, " batch"], uniform: Float[Tensor, " batch"]) -> Int64[Tensor, " batch"]:
        return torch.searchsorted(self.bounds, row + uniform.double()) - row * self.outcomes


def _default_steps(discount: float) -> int:
    if discount == 1:
        return _UNDISCOUNTED_DEFAULT
    return min(math.ceil(math.log(_TAIL) / math.log(discount)), _LONGEST_DEFAULT) if discount else 1


class Always:
    """A baseline that takes the same action at every step."""

    contract = Contract(inputs=())
    sites: tuple[str, ...] = ()

    def __init__(self, action: int) -> None:
        self.action = action

    def act(self, observation: Observation, memory: None, context: Context) -> Decision:
        operation = torch.full_like(observation.present, self.action, dtype=torch.long)
        return Decision(Action(operation, operation.new_zeros(*operation.shape, 0), observation.present))


def _success_reward(problem: Problem, steps: int) -> float:
    """Headroom's unit: the size of the best utility with the state in view, and at least that of one step's reward."""
    model, solved = problem.model(), min(steps, MAX_SWEEPS)
    assert model.R is not None
    best = torch.cat(fully_observed_values(model, Objective(1.0, 0.0), solved).vectors).amax(0) @ problem.start
    return max(abs(float(best)) * steps / solved, float(model.R.abs().max())) or 1.0
