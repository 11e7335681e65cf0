"""Active inference on a learned generative model, with one belief a candidate."""

import math
from dataclasses import replace

import torch
from einops import rearrange
from jaxtyping import Float, Int64
from torch import Tensor, nn

from tensegra.agents.active_inference.config import BELIEF, EXPECTED_FREE_ENERGY, PRIOR, ActiveInferenceConfig
from tensegra.agents.active_inference.encoder import OutcomeEncoder, Surroundings
from tensegra.agents.active_inference.options import Options, ReadOuts
from tensegra.agents.flops import row_flops
from tensegra.agents.perception import Perception
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.inference import (
    GenerativeModel,
    LearnableModel,
    Objective,
    action_log_probabilities,
    expected_free_energy,
    infer,
    predict,
    variational_free_energy,
)
from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec

MAX_PLANS = 2**16
# The share of a uniform belief in every prior, so that no run of evidence makes a state unreachable.
_MIXING = 0.01


@batched
class _Memory:
    belief: Float[Tensor, "batch candidate factor state"]
    option: Int64[Tensor, "batch candidate"]
    surroundings: Surroundings


class LearnedAgent(nn.Module):
    """An encoder gives outcomes, a learned model filters them, and each candidate acts by its expected free energy.

    Every candidate shares the one model. Its factors are independent, each with a modality of its own, so their free
    energies add up, and the engine treats them as the rows of a one-factor model: in one pass, and exactly.
    """

    sites: tuple[str, ...] = (Site.TOKENS, PRIOR, BELIEF, EXPECTED_FREE_ENERGY, Site.POLICY)

    def __init__(self, spec: Spec, config: ActiveInferenceConfig | None = None) -> None:
        super().__init__()
        self.spec, self.config = spec, (config := config or ActiveInferenceConfig())
        self.options, self.depth = Options(spec), 1 if config.depth is None else config.depth
        if self.depth < 1 or self.options.count**self.depth > MAX_PLANS:
            raise InputError(
                f"depth must be at least 1 and give at most {MAX_PLANS:,} plans, got {self.options.count}^{self.depth}"
            )
        self.objective = Objective(*(1.0 if given is None else given for given in (config.discount, config.beta)))
        self.perception = Perception(spec, config.width)
        self.encoder = OutcomeEncoder(spec, config.width, config.factors, config.states)
        self.model = LearnableModel(_first_model(config, self.options), learn="ABCDR")
        self.log_precision = nn.Parameter(torch.tensor(math.log(config.precision)))
        self.read_outs = ReadOuts(spec, config.width, config.factors * config.states)
        self._row_flops = row_flops(self.perception, self.read_outs) + _engine_flops(config, self.options, self.depth)

    @property
    def contract(self) -> Contract:
        spec, graph = self.spec, self.encoder.attention is not None
        inputs = {
            "token features": True,
            "identity keys": graph,
            "the relation graph": graph,
            "verdicts": spec.gated,
            "each return as it arrives": spec.return_width,
        }
        priors = {
            f"a learned model of {self.config.factors} independent factors, and one belief a candidate": True,
            f"operations, commits and stopping follow expected free energy at depth {self.depth}": True,
            "the encoder attends to graph neighbours' tokens, returns and beliefs, one head a relation": graph,
            "operands come from a pointer head on beliefs and tokens, not from free energy": spec.arity,
            "operand pointers reach graph neighbours only": spec.arity and graph,
            "an operation is given as many operands as its signature takes": spec.arity,
            "a register holds each candidate's last return": spec.return_width,
        }
        return Contract(tuple(n for n in inputs if inputs[n]), priors=tuple(n for n in priors if priors[n]))

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        model, present, factors = self.model(), observation.present, self.config.factors
        tokens = context.site(Site.TOKENS, self.perception(observation))
        if memory is None:
            surroundings, grounding = self.encoder.survey(observation)
            last = prior = model.D[0].expand(*present.shape, -1, -1)
        else:
            surroundings, grounding, last = memory.surroundings, (), memory.belief
            option = self.options.confirmed(memory.option, observation).expand(factors, -1, -1)
            prior = _by_candidate(predict(model, _by_factor(last), option, _MIXING))
        prior = _by_factor(context.site(PRIOR, prior))

        outcome, surroundings = self.encoder(tokens, last, observation, surroundings)
        posterior = infer(model, prior, _by_factor(outcome))
        belief = context.site(BELIEF, _by_candidate(posterior))
        plans = expected_free_energy(model, _by_factor(belief), self.depth, self.objective).sum(0)
        plans = context.site(EXPECTED_FREE_ENERGY, plans)

        log_p = action_log_probabilities(model, plans, self.log_precision.exp())
        policy = self.read_outs(self.options.policy(log_p, observation), belief, tokens, surroundings.neighbours)
        # The model is fitted to the outcomes, and not they to it: a constant outcome would surprise it least of all.
        surprise = variational_free_energy(model, posterior.detach(), prior, _by_factor(outcome.detach())).mean(0)
        fitting = self.config.free_energy_weight * (surprise * present).sum(1) / present.sum(1).clamp_min(1)
        policy = context.site(Site.POLICY, replace(policy, grounding=grounding, self_supervised=fitting))
        action, conclusions = policy.choose(context.uniform if context.explore else None)

        change = ((belief - last).detach().abs().sum(3).mean(2) * present).amax(1) / 2
        return Decision(
            action,
            _Memory(belief, self.options.taken(action), surroundings),
            conclusions,
            belief_change=torch.full_like(change, math.inf) if memory is None else change,
            flops=present.sum(1) * self._row_flops + self.encoder.flops(observation, memory is None),
            policy=policy,
        )


def _first_model(config: ActiveInferenceConfig, options: Options) -> GenerativeModel:
    """Each state favours its own outcome. Factors range from those that forget at once to those that hold for long."""
    factors, states, identity = config.factors, config.states, torch.eye(config.states)
    persistence = torch.linspace(-4, 4, factors).clamp_min(0)[:, None, None, None]
    transitions = persistence * identity[..., None] + 0.3 * torch.randn(factors, states, states, options.count)
    likelihood = (4 * identity).softmax(0).expand(factors, -1, -1)
    # Rewards start so that they sum, over the factors, to the options' prior logits.
    rewards = (options.prior_logits() / factors + 0.1 * torch.randn(factors, states, options.count)) / config.precision
    flat = torch.zeros(factors, states)
    return GenerativeModel(likelihood, transitions.softmax(1), flat, flat.softmax(1), R=rewards)


def _engine_flops(config: ActiveInferenceConfig, options: Options, depth: int) -> int:
    """For one candidate: the filter, then the outcomes and rewards at each node of the plan, and the moves between."""
    nodes = sum(options.count**level for level in range(depth))
    return (
        2 * config.factors * config.states * (config.states * (2 * options.count * nodes + 1) + options.count * nodes)
    )


def _by_factor(values: Tensor) -> Tensor:
    return rearrange(values, "batch candidate factor state -> factor batch candidate state")


def _by_candidate(values: Tensor) -> Tensor:
    return rearrange(values, "factor batch candidate state -> batch candidate factor state")
