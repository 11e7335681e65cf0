"""Active inference on a learned generative model, with one belief a candidate."""

import math
from dataclasses import replace

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from tensegra.agents.active_inference.config import (
    BELIEF,
    EXPECTED_FREE_ENERGY,
    OPERAND_FREE_ENERGY,
    PRIOR,
    ActiveInferenceConfig,
)
from tensegra.agents.active_inference.encoder import OutcomeEncoder, Surroundings
from tensegra.agents.active_inference.options import Options, ReadOuts
from tensegra.batches import batched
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
from tensegra.runs.hub import Pretrained
from tensegra.workspace.flops import row_flops
from tensegra.workspace.grounding import Shown, resized
from tensegra.workspace.logits import pointer_logits, with_pointer_logits
from tensegra.workspace.perception import Perception, public_inputs

# The share of a uniform belief in every prior, so that no run of evidence makes a state unreachable.
_MIXING = 0.01
_STATES = 4


@batched
class _Memory:
    belief: Float[Tensor, "batch candidate factor state"]
    option: Int64[Tensor, "batch candidate"]
    surroundings: Surroundings
    present: Bool[Tensor, "batch candidate"]


class _Rows:
    """Padding is about half of a batch of graphs, so on the CPU the engine is given only the present candidates.

    Any other device takes them all, since the host would have to wait for their number.
    """

    def __init__(self, present: Bool[Tensor, "batch candidate"]) -> None:
        self.present, self.index = present, present.flatten().nonzero()[:, 0] if present.is_cpu else None

    def pack(self, values: Tensor) -> Tensor:
        rows = values.flatten(0, 1)
        return rows if self.index is None else rows.index_select(0, self.index)

    def unpack(self, values: Tensor, padding: Tensor | None = None) -> Tensor:
        whole = values.new_zeros(*self.present.shape, *values.shape[1:]) if padding is None else padding
        if self.index is None:
            return values.where(self.present.reshape(-1, *[1] * (values.ndim - 1)), whole.flatten(0, 1)).view_as(whole)
        return whole.flatten(0, 1).index_copy(0, self.index, values).view(whole.shape)

    def by_factor(self, values: Float[Tensor, "batch candidate factor state"]) -> Float[Tensor, "factor row state"]:
        return self.pack(values).transpose(0, 1)

    def by_candidate(self, values: Float[Tensor, "factor row state"], padding: Tensor) -> Tensor:
        return self.unpack(values.transpose(0, 1), padding)


class LearnedAgent(nn.Module, Pretrained):
    """An encoder gives outcomes, a learned model filters them, and each candidate acts by its expected free energy.

    Every candidate shares the one model. Its factors are independent, each with a modality of its own, so their free
    energies add up, and the engine treats them as the rows of a one-factor model: in one pass, and exactly.

    The trainer's loss flows through G and the filter into the encoder, and variational free energy fits the model to
    the encoder's outcomes. C and R are free parameters. At depth 1, G is a learned linear function of the belief, plus
    the information term. The agent predicts with the option that it chose itself: it learns from the verdicts that a
    commit was withheld, but is not told of any other change to its action.
    """

    _saved_as = (("name", "active_inference"), ("model", "learned"), ("fit", "policy"))

    def __init__(self, spec: Spec, config: ActiveInferenceConfig | None = None) -> None:
        super().__init__()
        config = config or ActiveInferenceConfig()
        states = config.states or _STATES
        self.spec, self.config = spec, replace(config, states=states)
        self.options = Options(spec)
        self.depth = config.open_loop_depth(self.options.count)
        discount, beta = (1.0 if given is None else given for given in (config.discount, config.beta))
        self.objective = Objective(discount, beta)
        self.perception = Perception(spec, config.width)
        self.encoder = OutcomeEncoder(spec, config.width, config.factors, states)
        self.model = LearnableModel(
            _first_model(config, states, self.options), "ABCDR" if config.learn_transitions else "ACDR"
        )
        self.log_precision = nn.Parameter(torch.tensor(math.log(config.precision)))
        self.read_outs = ReadOuts(spec, config.width, config.factors * states, config.shortcut)
        self._row_flops = row_flops(self.perception, self.read_outs) + _engine_flops(
            config.factors, states, self.options, self.depth
        )

    @property
    def sites(self) -> tuple[str, ...]:
        operands = (OPERAND_FREE_ENERGY,) if self.spec.arity and not self.config.shortcut else ()
        return (Site.TOKENS, PRIOR, BELIEF, EXPECTED_FREE_ENERGY, *operands, Site.POLICY)

    @property
    def contract(self) -> Contract:
        spec, graph, shortcut = self.spec, self.encoder.attention is not None, self.config.shortcut
        priors = {
            f"a learned model of {self.config.factors} independent factors, and one belief a candidate": True,
            f"operations, commits and stopping follow expected free energy at depth {self.depth}": True,
            "preferences C and rewards R are free parameters fitted to the policy loss, so at depth 1 expected free "
            "energy is linear in the belief but for its information term": True,
            "the report comes from a head on beliefs and tokens, not from free energy": spec.reports and shortcut,
            "the encoder attends to graph neighbours' tokens, returns and beliefs, one head a relation": graph,
            "operands come from a pointer head on beliefs and tokens, not from free energy": spec.arity and shortcut,
            "an operand's free energy is bilinear in its belief and its reader's": spec.arity and not shortcut,
            "each row is given its own node of the graph": spec.bound,
            "transitions stay as they were drawn": not self.config.learn_transitions,
            "operand pointers reach graph neighbours only": spec.arity and graph,
            "an operation is given as many operands as its signature takes": spec.arity,
            "a register holds each candidate's last return": spec.return_width,
        }
        return Contract(public_inputs(spec), priors=tuple(prior for prior, holds in priors.items() if holds))

    def act(self, observation: Observation, memory: _Memory | None, context: Context) -> Decision:
        model, present, rows = self.model(), observation.present, _Rows(observation.present)
        tokens = context.site(Site.TOKENS, self.perception(observation))
        if memory is None:
            surroundings, grounding = self.encoder.survey(observation)
            last = prior = model.D[0].expand(*present.shape, -1, -1)
        else:
            memory = self._follow(memory, observation, model.D[0])
            surroundings, grounding, last = memory.surroundings, (), memory.belief
            option = rows.pack(self.options.confirmed(memory.option, observation)).expand(self.config.factors, -1)
            prior = rows.by_candidate(predict(model, rows.by_factor(last), option, _MIXING), last)
        prior = context.site(PRIOR, prior)

        logits, surroundings = self.encoder(tokens, last, observation, surroundings)
        # With the candidates last, the softmax vectorises over them.
        expected, outcome = rows.by_factor(prior), rows.by_factor(logits).mT.softmax(-2).mT
        posterior = infer(model, expected, outcome)
        belief = context.site(BELIEF, rows.by_candidate(posterior, prior))
        plans = expected_free_energy(model, rows.by_factor(belief), self.depth, self.objective).sum(0)
        plans = context.site(EXPECTED_FREE_ENERGY, rows.unpack(plans))

        log_p = action_log_probabilities(model, plans, self.log_precision.exp())
        policy = self.read_outs(self.options.policy(log_p, observation), belief, tokens, surroundings.neighbours)
        if OPERAND_FREE_ENERGY in self.sites and policy.pointer is not None:
            operands = context.site(OPERAND_FREE_ENERGY, -pointer_logits(policy.pointer))
            policy = replace(policy, pointer=with_pointer_logits(policy.pointer, -operands))
        # This microstep's outcome is detached, since a constant one would surprise the model least of all. The prior
        # is not: through the last belief, this loss also trains the encoder to keep what predicts later outcomes.
        surprise = variational_free_energy(model, posterior.detach(), expected, outcome.detach()).mean(0)
        fitting = self.config.free_energy_weight * rows.unpack(surprise).sum(1) / present.sum(1).clamp_min(1)
        policy = context.site(Site.POLICY, replace(policy, grounding=grounding, self_supervised=fitting))
        action, conclusions = policy.choose(context.uniform if context.explore else None)

        change = ((belief - last).detach().abs().sum(3).mean(2) * present).amax(1) / 2
        return Decision(
            action,
            _Memory(belief, self.options.taken(action), surroundings, present),
            conclusions,
            belief_change=torch.full_like(change, math.inf) if memory is None else change,
            flops=present.sum(1) * self._row_flops + self.encoder.flops(observation, memory is None),
            policy=policy,
        )

    def _follow(self, memory: _Memory, observation: Observation, initial: Float[Tensor, "factor state"]) -> _Memory:
        """The memory for the graph as it now is. A new node starts from the initial belief."""
        if (shown := memory.surroundings.shown) is None or shown.still(observation):
            return memory
        if shown.same_keys(observation) and shown.same_edges(observation):
            return replace(memory, surroundings=replace(memory.surroundings, shown=Shown.of(observation)))
        kept = memory.belief, memory.option, memory.surroundings.held, memory.present
        belief, option, held, known = resized(kept, memory.present, observation.present.shape[1])
        surroundings = replace(self.encoder.survey(observation)[0], held=held)
        return _Memory(belief.where(known[..., None, None], initial), option, surroundings, observation.present)


def _first_model(config: ActiveInferenceConfig, states: int, options: Options) -> GenerativeModel:
    """Each state favours its own outcome. Factors range from those that forget at once to those that hold for long."""
    factors, identity = config.factors, torch.eye(states)
    persistence = torch.linspace(-4, 4, factors).clamp_min(0)[:, None, None, None]
    transitions = persistence * identity[..., None] + 0.3 * torch.randn(factors, states, states, options.count)
    likelihood = (4 * identity).softmax(0).expand(factors, -1, -1)
    # Rewards start so that they sum, over the factors, to the options' prior logits.
    rewards = (options.prior_logits() / factors + 0.1 * torch.randn(factors, states, options.count)) / config.precision
    flat = torch.zeros(factors, states)
    return GenerativeModel(likelihood, transitions.softmax(1), flat, flat.softmax(1), R=rewards)


def _engine_flops(factors: int, states: int, options: Options, depth: int) -> int:
    """For one candidate: the filter, then the outcomes and rewards at each node of the plan, and the moves between."""
    nodes = sum(options.count**level for level in range(depth))
    return 2 * factors * states * (states * (2 * options.count * nodes + 1) + options.count * nodes)
