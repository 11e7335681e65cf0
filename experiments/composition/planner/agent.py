"""The agent: it plans through its learned model, and has no policy of its own."""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from tensegra import InputError
from tensegra.agents.active_inference import BELIEF, EXPECTED_FREE_ENERGY, PRIOR, least_free_energy
from tensegra.agents.planner import OffersHindsight, Situation
from tensegra.batches import CPU, batched, concatenate, move, pytree, take
from tensegra.options import check_ranges
from tensegra.rollout import Context, Contract, Decision, Env, Observation, Site, untouched
from tensegra.runs import Pretrained
from tensegra.workspace import operand_mask

from .model import OneStepModel
from .task_sequence import TaskPlan, plan_tasks
from .unfolding import UNLIKELY, Unfolding

# Episodes are planned this many at a time.
_PIECE = 128


@dataclass(frozen=True)
class PlannerConfig:
    """Options of `PlannerAgent`."""

    width: int = 8
    """Hidden units in a head."""
    regimes: int = 2
    """The values of an unlabelled variable that an episode's tasks share. With 1, tasks are independent."""
    resolution: float = 0.1
    """Later tasks whose forecasts round to the same multiples of this are planned as one."""
    max_states: int = 2048
    """The public states that plans can hold. Actions that lead further are not considered."""
    precision: float = 4.0
    """Of the policy, softmax(−precision · G). It matters only where actions are sampled."""

    def __post_init__(self) -> None:
        ranges = {"width": (1, 256), "regimes": (1, 16), "resolution": (0.01, 1), "max_states": (1, 65_536)}
        check_ranges(self, **ranges, precision=(0.001, 10**6))


@batched
class _Memory:
    situation: Situation
    plan: TaskPlan


class PlannerAgent(nn.Module, Pretrained):
    """Model-based planning: when a task begins, it solves the rest of the episode under a learned one-step model.

    `ModelLearning` trains it, in an environment that `OffersHindsight`. Plans are made on the CPU.
    `contract` lists its assumptions, and nothing checks that an environment meets them. Probe does, by design: each
    source of chance has an outcome to itself, chances and rewards are linear in the parameters as they are offered,
    and C's hidden bit has as many values as there are `regimes`.

    The model is unfolded, breadth first, into the graph of public states that a task can reach, and solved by backward
    induction. That is exact under the model, but for `resolution`, if every way to a state gives the same posterior.
    In probe the graph fills `max_states`, partly with states that cannot occur, so the longest histories are cut off.

    Its sites are `prior` `[batch, hidden]`, of the open task's hidden value given the finished tasks; `belief`, given
    the public state too; `expected_free_energy` `[batch, operation]`, minus the return to the end of the episode; and
    `policy`. A replaced prior or belief changes the present choice, and not the plans that follow each action.

    `flops` counts each plan's heads and backups when its task begins, and the search for the present state in every
    microstep. It leaves out the unfolding, and whatever else depends on the weights alone.
    """

    sites: tuple[str, ...] = (PRIOR, BELIEF, EXPECTED_FREE_ENERGY, Site.POLICY)
    trained_by = "model_learning"

    def __init__(self, env: Env, config: PlannerConfig | None = None) -> None:
        super().__init__()
        self.vocabulary, self.spec = check_hindsight(env).vocabulary(), env.spec
        if self.spec.arity or self.spec.gated or self.spec.stoppable:
            raise InputError("the planner covers flat actions only, with no operands, gate or stop")
        self.config = config = config or PlannerConfig()
        self.model = OneStepModel(self.vocabulary, self.spec.operations, config.width, config.regimes)
        self._unfolding: Unfolding | None = None

    @property
    def contract(self) -> Contract:
        return Contract(
            inputs=("token features, sorted into named variables", "which operations are available"),
            priors=(
                "the environment's own division into parameters, public state, outcomes and hidden values, and no rule",
                "an episode is a run of tasks, each with one hidden value that is fixed, and revealed at its end",
                "every episode starts in one public state, and that state holds all the evidence about a hidden value",
                "the finished tasks bear on the open one only through the public state and the counts of their values",
                f"hidden values are independent given one of {self.config.regimes} unlabelled regimes",
                f"outcomes are independent given the state and the hidden value; below {UNLIKELY:.0%}, impossible",
                "an outcome's chance is linear in the parameters, up to clipping, given the state and the hidden value",
                "parameters are centred on their training medians",
                "the next public state is a function of the state, the operation and the outcomes alone",
                "a reward is linear in the parameters, with a term for each hidden value and each outcome",
                "each head reads few of its inputs, unless training's penalties are 0; which ones is learned",
                "plans by backward induction to the end of the episode",
            ),
        )

    def kept_inputs(self) -> dict[str, tuple[str, ...]]:
        """The inputs that each head still reads: `OPERATION/OUTCOME`, `OPERATION/reward` and `draw`."""
        return self.model.kept_inputs()

    @torch.no_grad()
    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        situation, device = self.vocabulary.read(move(observation, CPU)), observation.present.device
        # A plan names the nodes of one graph, so new weights count from the next episode.
        unfolding = self._unfolded() if memory is None or self._unfolding is None else self._unfolding
        if memory is None:
            begun, plan = torch.ones_like(situation.left, dtype=torch.bool), self._plan(unfolding, situation)
        else:
            begun = (situation.left != memory.situation.left) & (situation.left > 0)
            plan = self._revised(unfolding, memory.plan, situation, begun)
        flops = begun * (unfolding.model_flops + plan.flops) + unfolding.locate_flops

        def through(site: str, value: Tensor) -> Tensor:
            """A site's value is on the agent's device, so it makes the journey only if something is attached."""
            return value if context.site is untouched else move(context.site(site, move(value, device)), CPU)

        node = unfolding.locate(situation.state)
        belief = through(BELIEF, plan.belief(node, through(PRIOR, plan.prior)))
        scores = plan.free_energy(unfolding.graph, node, belief)
        free_energy, takes, flops = move((scores, operand_mask(self.spec), flops), device)
        free_energy, policy = least_free_energy(free_energy, observation, takes, self.config.precision, context)
        action, _ = policy.choose(context.uniform if context.explore else None)
        gain = -free_energy.amin(1)
        return Decision(action, _Memory(situation, plan), expected_gain=gain, flops=flops, policy=policy)

    def _unfolded(self) -> Unfolding:
        """The graph of the present weights. It is made again whenever they have changed."""
        if self._unfolding is not None:
            now, then = move(list(self.model.state_dict().values()), CPU), self._unfolding.model.state_dict().values()
            if all(map(torch.equal, now, then)):
                return self._unfolding
        self._unfolding = Unfolding(deepcopy(self.model).cpu(), self.config.max_states)
        return self._unfolding

    def _plan(self, unfolding: Unfolding, situation: Situation) -> TaskPlan:
        pieces = []
        for rows in torch.arange(len(situation.left)).split(_PIECE):
            some = take(situation, rows)
            model = unfolding.task_model(some.parameters)
            pieces.append(plan_tasks(unfolding.graph, model, some.revealed, some.left, self.config.resolution))
        return concatenate(pieces)

    def _revised(self, unfolding: Unfolding, plan: TaskPlan, now: Situation, begun: Tensor) -> TaskPlan:
        """Plan again where a new task has begun."""
        (rows,) = begun.nonzero(as_tuple=True)
        if not len(rows):
            return plan

        def put(old: Tensor, new: Tensor) -> Tensor:
            return old.index_copy(0, rows, new)

        revised: TaskPlan = pytree.tree_map(put, plan, self._plan(unfolding, take(now, rows)))
        return revised


def check_hindsight(env: object) -> OffersHindsight:
    """The environment, if a one-step model can be learned in it."""
    if not isinstance(env, OffersHindsight):
        raise InputError(f"the planner needs a vocabulary and hindsight, which {type(env).__name__} lacks; try probe")
    return env
