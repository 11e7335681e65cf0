"""Active inference on an environment's public generative model. Nothing is learned."""

import math
from dataclasses import replace

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from tensegra.agents.active_inference.config import BELIEF, EXPECTED_FREE_ENERGY, PRIOR, ActiveInferenceConfig
from tensegra.agents.active_inference.public_model import FiniteHorizon, Planning, PublicModel
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.inference import (
    GenerativeModel,
    LeafValues,
    Objective,
    closed_loop_free_energy,
    fully_observed_values,
    infer,
    predict,
)
from tensegra.inference.closed_loop import check_plan
from tensegra.inference.leaves import fully_observed_by_steps_left
from tensegra.inference.tables import Tables
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.runs.hub import Pretrained
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER, OpenGate
from tensegra.workspace.proposer import operand_mask


@batched
class _Memory:
    belief: Float[Tensor, "batch state"]
    observation: Observation
    """Kept in place of the model that follows from it, so that memory can be branched like any other record."""


class ModelBasedAgent(Pretrained):
    """Filters outcomes into a belief, and takes the action of least expected free energy under closed-loop plans.

    For halting, a decision reports `belief_change`, the total variation between the last two beliefs, and
    `expected_gain`, which is −G of the best action. Its `flops` are an upper bound, and leave out building the model
    and solving for the leaf values.
    """

    sites: tuple[str, ...] = (PRIOR, BELIEF, EXPECTED_FREE_ENERGY, Site.POLICY)
    _saved_as = (("name", "active_inference"), ("model", "public"))

    def __init__(self, spec: Spec, public: PublicModel, config: ActiveInferenceConfig | None = None) -> None:
        if spec.arity or spec.gated or spec.stoppable:
            raise InputError(
                "a public model covers flat actions only, with no operands, gate or stop; use a learned one"
            )
        self.public, self.config = public, config or ActiveInferenceConfig()
        self.planning = _planning(public.planning, self.config)
        self.objective = Objective(self.planning.discount, self.planning.beta)
        self._timed = public if isinstance(public, FiniteHorizon) else None
        self._takes = operand_mask(spec)
        self._solved_for: GenerativeModel | None = None
        self._solved: dict[int | None, LeafValues] = {}
        if self.config.leaves == "fully_observed" and self.planning.discount == 1 and self._timed is None:
            raise InputError("leaves=fully_observed sums rewards over all time here, so it needs a discount below 1")

    def prepare(self, first: Observation) -> None:
        """Find the leaf values for an episode's first observation, and refuse a plan that could not be made there."""
        model = self.public.model(first)
        depth, beyond = self._reach(0)
        # Leaves may take long to find, and only make the tree larger.
        if depth:
            check_plan(model, depth, self.objective, None)
        if (leaves := self._leaves(first, model, beyond)) is not None:
            check_plan(model, depth, self.objective, leaves)

    @property
    def contract(self) -> Contract:
        plan = self.planning
        return Contract(
            inputs=("token features", "which operations are available"),
            priors=(
                "the environment's public generative model, its rewards included",
                f"closed-loop plans of depth {plan.depth}, with discount {plan.discount:g} and beta {plan.beta:g}",
                f"leaf values: {self.config.leaves}",
                *(("the number of steps left in the episode",) if self._timed else ()),
            ),
        )

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        model, present = self.public.model(observation), observation.present
        if memory is None:
            belief = context.site(PRIOR, model.initial_belief(len(present)))
            change = torch.full_like(belief[:, 0], math.inf)
        else:
            belief, change = self._filter(memory, observation, context)
        belief = context.site(BELIEF, belief)

        depth, beyond = self._reach(context.microstep)
        leaves, planning = self._leaves(observation, model, beyond), replace(self.planning, depth=depth)
        free_energy = closed_loop_free_energy(model, belief, depth, self.objective, leaves)
        free_energy, policy = least_free_energy(free_energy, observation, self._takes, self.config.precision, context)
        action, _ = policy.choose(context.uniform if context.explore else None)
        return Decision(
            action,
            _Memory(belief, observation),
            belief_change=change,
            # Stopping earns nothing more, so going on is worth the whole of the best plan.
            expected_gain=-free_energy.amin(1),
            flops=_flops(model, leaves, planning, filtered=memory is not None).expand(len(present)),
            policy=policy,
        )

    def _filter(self, memory: _Memory, observation: Observation, context: Context) -> tuple[Tensor, Tensor]:
        """The new belief, and its total variation from the last one, averaged over the factors."""
        model, evidence = self.public.model(memory.observation), self.public.evidence(memory.observation, observation)
        prior = context.site(PRIOR, predict(model, memory.belief, evidence.action))
        belief = infer(model, prior, evidence.outcome, evidence.action)
        change = (belief - memory.belief).abs().sum(1) / (2 * len(model.states))
        if evidence.renewal is not None:
            if len(model.states) > 1:
                raise InputError(f"a renewal needs a model of one factor, got {len(model.states)}")
            belief = einsum(evidence.renewal.to(belief), belief, "b n s, b s -> b n")
        return belief, change

    def _reach(self, microstep: int) -> tuple[int, int | None]:
        """The depth of the search, and the steps beyond it that leaves stand for; None for all time."""
        if self._timed is None:
            return self.planning.depth, None
        left = self._timed.steps_left(microstep)
        return min(self.planning.depth, left), max(left - self.planning.depth, 0)

    def _leaves(self, observation: Observation, model: GenerativeModel, steps: int | None) -> LeafValues | None:
        if self.config.leaves == "none" or steps == 0:
            return None
        if self.config.leaves == "fully_observed":
            return self._fully_observed(model, steps)
        if self._timed is None or steps is None:
            return self.public.leaves(observation, model, self.objective)
        return self._timed.leaves_for(steps, self.objective)

    def _fully_observed(self, model: GenerativeModel, steps: int | None) -> LeafValues:
        """Solved once for as long as the environment shows the same model."""
        if model is not self._solved_for or not model.constant:
            self._solved_for, self._solved = model, {}
        if steps not in self._solved:
            beyond = model.later(self.planning.depth)
            if steps is None or beyond.preference_steps > 1:
                self._solved[steps] = fully_observed_values(beyond, self.objective, steps)
            else:
                self._solved.update(enumerate(fully_observed_by_steps_left(beyond, self.objective, steps), 1))
        return self._solved[steps]


def least_free_energy(
    free_energy: Float[Tensor, "batch action"],
    observation: Observation,
    takes: Tensor,
    precision: float,
    context: Context,
) -> tuple[Tensor, Policy]:
    """G of the available actions and the policy softmax(−precision · G), each as it leaves its site."""
    present = observation.present
    available = None if observation.available is None else observation.available[:, 0]
    if available is not None:
        free_energy = free_energy.masked_fill(~available, math.inf)
    free_energy = context.site(EXPECTED_FREE_ENERGY, free_energy)

    # Left unnormalised: beside the logarithm of a sum, small differences in G would be rounded into ties.
    finite = free_energy.clamp_max(torch.finfo(free_energy.dtype).max)
    logits = (precision * (finite.amin(1, keepdim=True) - finite)).clamp_min(NEVER / 2)
    if available is not None:
        logits = logits.masked_fill(~available, NEVER)
    policy = Policy(present, logits[:, None], takes, OpenGate(logits[:, :1], present))
    return free_energy, context.site(Site.POLICY, policy)


def _planning(suited: Planning, config: ActiveInferenceConfig) -> Planning:
    planning = replace(suited, **{n: getattr(config, n) for n in vars(suited) if getattr(config, n) is not None})
    if planning.depth == 0 and (planning.beta or config.leaves == "none"):
        if config.depth == 0:
            raise InputError("depth 0 reads the leaf values alone, so it needs leaves and a beta of 0; raise the depth")
        return replace(planning, depth=1)
    return planning


def _flops(model: GenerativeModel, leaves: LeafValues | None, planning: Planning, *, filtered: bool) -> Tensor:
    """The filter, and a tree with every outcome that the likelihood allows. Finding the leaf values is not counted."""
    states, outcomes, actions = math.prod(model.states), math.prod(model.observations), model.actions
    branches = Tables.of(model).branches
    scoring = 2 * actions * states * (1 + (sum(model.observations) if planning.beta else 0))
    expanding = 2 * actions * states * (states + outcomes)

    if leaves is None:
        total, levels = torch.full_like(branches, scoring), planning.depth - 1
    else:
        plans = sum(vectors.shape[-2] for vectors in leaves.vectors)
        total, levels = torch.full_like(branches, 2 * plans * states), planning.depth
    for _ in range(levels):
        total = scoring + expanding + branches * total
    return total + filtered * 2 * actions * sum(size**2 for size in model.states)
