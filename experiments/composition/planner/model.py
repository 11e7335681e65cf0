"""The learned one-step model: outcomes, rewards, the draw of a task's hidden value, and the public state's update."""

import torch
from einops import einsum, rearrange
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn
from torch.nn.functional import one_hot, pad, silu

from tensegra.agents.planner import Vocabulary

# An input whose weights are shorter than this, on standardised values, is dropped.
_NEGLIGIBLE = 0.05
# Past this length the penalty flattens, so that an input that matters is hardly shrunk.
_KNEE = 0.5
_REFERENCES = 128
# An outcome's chance is a mixture, weighed by the state and the hidden value, of this many linear laws, and of 0 and 1.
_LAWS = 2


class SparseLayer(nn.Module):
    """One linear map a head. All the weights from one input into one head are a group."""

    kept: Bool[Tensor, "head input"]

    def __init__(self, heads: int, inputs: int, width: int, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(scale * torch.randn(heads, inputs, width))
        self.bias = nn.Parameter(scale * torch.randn(heads, 1, width))
        self.register_buffer("kept", torch.ones(heads, inputs, dtype=torch.bool))

    def weights(self) -> Float[Tensor, "head input width"]:
        return self.weight * self.kept[..., None]

    def forward(self, inputs: Float[Tensor, "*head case input"]) -> Float[Tensor, "head case width"]:
        if inputs.ndim == 3:
            return inputs @ self.weights() + self.bias
        return einsum(inputs, self.weights(), "c i, h i w -> h c w") + self.bias

    def penalty(self) -> Float[Tensor, ""]:
        """The group lasso near zero, and logarithmic further out."""
        lengths: Tensor = self.weights().norm(dim=2)
        return (_KNEE * (lengths / _KNEE).log1p()).sum()

    def prune(self) -> None:
        """Drop, for good, the inputs that the penalty has silenced."""
        self.kept &= self.weight.norm(dim=2) > _NEGLIGIBLE


class Readout(nn.Module):
    """What turns a head's hidden layer into logits."""

    def __init__(self, heads: int, width: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(heads, width, outputs) / width**0.5)
        self.bias = nn.Parameter(torch.zeros(heads, 1, outputs))

    def forward(self, hidden: Float[Tensor, "head case width"], heads: slice = slice(None)) -> Tensor:
        """`[head, case, output]`."""
        return silu(hidden) @ self.weight[heads] + self.bias[heads]

    def penalty(self) -> Float[Tensor, ""]:
        """Without it, small weights on an input could be made up for here."""
        return self.weight.square().sum() / 2


class Rules(nn.Module):
    """A head for each of some binary facts that follow with certainty from binary inputs."""

    def __init__(self, inputs: int, facts: int, width: int) -> None:
        super().__init__()
        self.inputs, self.readout = SparseLayer(facts, inputs, width, 0.1), Readout(facts, width, 1)

    def forward(self, *inputs: Tensor) -> Float[Tensor, "case fact"]:
        """Logits."""
        logits: Tensor = self.readout(self.inputs(torch.cat(inputs, 1).float()))
        return logits[..., 0].T


class OneStepModel(nn.Module):
    """There is a head for each operation and outcome, one for each operation's reward, and one for the draw.

    An outcome's head is offered every parameter, every state variable and the hidden value. Its chance is a mixture of
    0, 1 and two clipped laws that are linear in the parameters, so it holds for a factor weaker than any in training.
    Rewards and the draw are offered the parameters. Further heads say, from the state, which operations are available;
    and from the state, the operation and the outcomes, which state variables flip and whether the task ends.
    """

    reference: Float[Tensor, "episode parameter"]
    """The parameters of some training episodes. They set the inputs' scales, and say which outcomes can occur."""
    reward_scale: Float[Tensor, " operation"]
    start: Bool[Tensor, " variable"]

    def __init__(self, vocabulary: Vocabulary, operations: tuple[str, ...], width: int, regimes: int) -> None:
        super().__init__()
        self.vocabulary, self.operations, self.regimes = vocabulary, operations, regimes
        parameters, state, hidden = len(vocabulary.parameters), len(vocabulary.state), len(vocabulary.hidden)
        actions, outcomes = len(operations), len(vocabulary.outcomes)

        self.outcome_parameters = SparseLayer(actions * outcomes, parameters, _LAWS, 0.02)
        self.outcome_state = SparseLayer(actions * outcomes, state, width, 0.05)
        self.outcome_hidden = SparseLayer(actions * outcomes, hidden, width, 0.3)
        self.outcome_readout = Readout(actions * outcomes, width, _LAWS + 2)
        self.reward_parameters = SparseLayer(actions, parameters, 1 + hidden + 2 * outcomes, 0.0)
        self.draw_parameters = SparseLayer(1, parameters, 2 * width, 0.1)
        self.draw_readout = Readout(1, 2 * width, regimes * (1 + hidden))
        self.update = Rules(state + actions + outcomes, state + 1, width)
        self.availability = Rules(state, actions, width)

        self.register_buffer("reference", torch.zeros(_REFERENCES, parameters))
        self.register_buffer("reward_scale", torch.ones(actions))
        self.register_buffer("start", torch.zeros(state, dtype=torch.bool))

    def standardised(self, parameters: Float[Tensor, "*batch parameter"]) -> Float[Tensor, "*batch parameter"]:
        """Centred on the median, so that a parameter at its usual value is 0 and its weight cannot act as a bias."""
        spread = self.reference.std(0)
        median = self.reference.sort(0).values[(_REFERENCES - 1) // 2]  # `median(0)` has no deterministic CUDA form.
        return (parameters - median) / spread.where(spread > 1e-6, 1)

    def outcome_chances(
        self,
        parameters: Float[Tensor, "operation case parameter"],
        state: Bool[Tensor, "operation case variable"],
        hidden: Int64[Tensor, "operation case"],
    ) -> Float[Tensor, "operation case outcome"]:
        """Each operation's heads on that operation's own cases."""
        count, values = len(self.vocabulary.outcomes), one_hot(hidden, len(self.vocabulary.hidden))

        def each(layer: SparseLayer, inputs: Tensor) -> Tensor:
            mapped = inputs.float() @ rearrange(layer.weights(), "(a o) i w -> a i (o w)", o=count)
            return rearrange(mapped, "a c (o w) -> (a o) c w", o=count) + layer.bias

        gate = self.outcome_readout(each(self.outcome_state, state) + each(self.outcome_hidden, values))
        laws = _laws(each(self.outcome_parameters, self.standardised(parameters)))
        return rearrange((_shares(gate) * laws).sum(2), "(a o) c -> a c o", o=count)

    def outcome_table(
        self, operation: int, parameters: Float[Tensor, "row parameter"], state: Bool[Tensor, "context variable"]
    ) -> Float[Tensor, "row context hidden outcome"]:
        """The same heads, for one operation, on every combination of the parameters, the states and a hidden value."""
        count, values = len(self.vocabulary.outcomes), torch.eye(len(self.vocabulary.hidden)).to(parameters)
        heads = slice(operation * count, (operation + 1) * count)
        mixed = self.outcome_state(state.float())[heads, :, None] + self.outcome_hidden(values)[heads, None]
        gate = self.outcome_readout(mixed.flatten(1, 2), heads).unflatten(1, mixed.shape[1:3])
        laws = _laws(self.outcome_parameters(self.standardised(parameters))[heads])
        return einsum(_shares(gate), laws, "o c h l, o r l -> r c h o")

    def reward_terms(self, parameters: Float[Tensor, "*operation case parameter"]) -> tuple[Tensor, Tensor]:
        """`[operation, case, hidden]` and `[operation, case, outcome]`: the reward, and what each outcome adds."""
        terms = self.reward_parameters(self.standardised(parameters)) * self.reward_scale[:, None, None]
        outcomes = len(self.vocabulary.outcomes)
        # A term for each side of an outcome lets the rarer side be learned without disturbing the other.
        common, by_hidden, if_false, if_true = terms.split([1, len(self.vocabulary.hidden), outcomes, outcomes], 2)
        return common + by_hidden + if_false.sum(2, keepdim=True), if_true - if_false

    def draw(self, parameters: Float[Tensor, "row parameter"]) -> tuple[Tensor, Tensor]:
        """ln P(regime) `[row, regime]`, and ln P(a task's hidden value | regime) `[row, hidden, regime]`."""
        logits = self.draw_readout(self.draw_parameters(self.standardised(parameters)))[0]
        logits = logits.unflatten(1, (-1, self.regimes))
        return logits[:, 0].log_softmax(1), logits[:, 1:].log_softmax(1)

    def update_logits(
        self,
        state: Bool[Tensor, "case variable"],
        operation: Int64[Tensor, " case"],
        outcomes: Bool[Tensor, "case outcome"],
    ) -> Tensor:
        """`[case, variable + 1]`: whether each public variable flips, and whether the task ends."""
        logits: Tensor = self.update(state, one_hot(operation, len(self.operations)), outcomes)
        return logits

    def flops(self, contexts: int) -> int:
        """Of one episode's chances, rewards and draw, in so many pairs of an operation and a state.

        The laws' shares depend on no parameter, so episodes have them in common, and they are not counted.
        """
        layers = (self.outcome_parameters, self.reward_parameters, self.draw_parameters, self.draw_readout)
        cells = contexts * len(self.vocabulary.hidden) * len(self.vocabulary.outcomes)
        mixing, paying = cells * (_LAWS + 2), cells
        return 2 * (sum(layer.weight.numel() for layer in layers) + mixing + paying)

    def kept_inputs(self) -> dict[str, tuple[str, ...]]:
        """The inputs that each head still reads."""
        words = self.vocabulary
        outcome = torch.cat([self.outcome_parameters.kept, self.outcome_hidden.kept, self.outcome_state.kept], 1)
        offered = (*words.parameters, *(f"is {value}" for value in words.hidden), *words.state)
        heads = [f"{action}/{name}" for action in self.operations for name in words.outcomes]
        heads += [*(f"{action}/reward" for action in self.operations), "draw"]
        masks = (*outcome, *self.reward_parameters.kept, *self.draw_parameters.kept)
        return {head: tuple(offered[i] for i in mask.nonzero()[:, 0]) for head, mask in zip(heads, masks, strict=True)}


def _laws(linear: Float[Tensor, "*batch law"]) -> Tensor:
    """Chances that are linear in the parameters, then never and always. A logit would bend between the values seen."""
    return pad(pad(((1 + linear) / 2).clamp(0, 1), (0, 1)), (0, 1), value=1.0)


def _shares(gate: Tensor) -> Tensor:
    """A softmax over the laws. Torch's is slow on a short last axis."""
    return gate.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1)
