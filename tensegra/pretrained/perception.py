"""A perception part that reads the observation's text with a pretrained language model."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from jaxtyping import Float, Int64
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import pad

from tensegra.attention.forms import without_cudnn_attention
from tensegra.attention.taps import with_inverses
from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.options import check_ranges
from tensegra.pretrained.backbone import Backbone
from tensegra.pretrained.interface import Structure
from tensegra.pretrained.loading import text_model
from tensegra.pretrained.mentions import tokenise
from tensegra.pretrained.reader import Reader
from tensegra.rollout import Observation, Spec
from tensegra.taps import is_hooked, listening
from tensegra.workspace.flops import costs, row_flops, row_wise
from tensegra.workspace.parts import Rows
from tensegra.workspace.perception import Perception

_WARM_TEXTS = 1024
LORA_GAIN = 10
STRENGTH_GAIN = 30
"""A strength is a logit, so it must move far faster than a weight does."""


@dataclass(frozen=True)
class PerceptionConfig:
    """The options of `PretrainedPerception`."""

    model: str
    """A Hub id or a folder. Of an encoder-decoder, the encoder is used."""
    revision: str | None = None
    """A branch, tag or commit on the Hub. A checkpoint holds the commit, or a digest of the folder."""
    layer: int | None = None
    """Read the states after this many layers, and run none above. By default, the model's output."""
    tuned: int | Literal["all"] = 0
    """Train this many of the top layers, or `all` of the model, with its embeddings."""
    tuned_rate: float = 0.005
    """The tuned weights' learning rate, as a share of the trainer's. Adapters have `LORA_GAIN` times that."""
    lora: int = 0
    """Train adapters of this rank in place of the weights: in the tuned layers, or in all if `tuned` is 0."""
    biased: int = 0
    """The observation's graph biases the attention of this many of the top layers."""
    reader: int = 0
    """Trained transformer layers over the model's states, at the agent's width."""
    mask_spans: bool = False
    """Show the model its mask token in place of each span."""
    dropout: float = 0.1
    """In training, on the model's states and in the reader. The model's own is on if this is and it is tuned."""
    precision: Literal["auto", "float32"] = "auto"
    """`auto` runs the model in bfloat16 on hardware that has it."""
    trust_code: bool = False
    """Run the code that comes with the model, if it has any."""

    def __post_init__(self) -> None:
        check_ranges(self, tuned_rate=(1e-6, 1), lora=(0, 1024), biased=(0, 1024), reader=(0, 64), dropout=(0, 0.9))
        if self.tuned != "all":
            check_ranges(self, tuned=(0, 1024))


@batched
class Reading:
    """What was read in each episode's text, beside all that it depends on."""

    pooled: Rows
    """The mean state of each candidate's span; zeros where it has none."""
    summary: Float[Tensor, "batch width"]
    flops: Int64[Tensor, " batch"]
    """Of this microstep. The frozen layers count even when they come from the cache."""
    text: NDArray[np.object_]
    spans: Int64[Tensor, "batch candidate 2"]
    relations: Float[Tensor, "batch relation candidate candidate"]
    """Among the candidates that have spans. Without a graph bias, there are no relations."""


class PretrainedPerception(nn.Module):
    """A perception part that reads the observation's text with a Hugging Face model.

    A candidate's token is LayerNorm(its span's mean state + a summary of the text) + the stock `Perception`'s.

    Its weights are only those that it trains. A tuned weight is held as its change from the pretrained one, which lets
    it have its own learning rate under any optimiser, and makes weight decay pull it back to where it began.

    An episode's text is read once, and again if the text, the spans or the biasing edges change. `warm` fills the cache
    ahead of training, in fuller batches. With `biased`, candidate i must be entity i, and an edge counts only if both
    its ends have spans. ALBERT, XLNet and Longformer cannot be cut between layers, so they can only be frozen, adapted
    or tuned whole. In bfloat16, a result's rounding depends on the texts in its batch.
    """

    def __init__(self, spec: Spec, width: int, config: PerceptionConfig, blocks: int = 0) -> None:
        super().__init__()
        if config.biased and not (spec.relations and spec.bound):
            raise InputError("biased needs an environment with a graph whose entities are its candidates (Spec.bound)")
        base = text_model(config.model, config.revision, trust_code=config.trust_code)
        self.config = replace(config, model=base.source, revision=base.revision)
        whole = config.tuned == "all" or bool(config.lora and not config.tuned)
        top = None if whole else max(int(config.tuned), config.biased)
        self.backbone = backbone = Backbone(base, config.layer, top, rounds=config.precision == "auto")

        self.stock = Perception(spec, width, blocks)
        self.reader = Reader(backbone.hidden, width, config.reader, config.dropout)
        self.norm = nn.LayerNorm(width)

        self.strength = None
        if config.biased:
            heads = backbone.bias(config.biased, with_inverses(spec.relations))
            self.strength = nn.Parameter(torch.zeros(len(backbone.biased), heads, 2 * len(spec.relations)))
        first = None if whole else backbone.layer - int(config.tuned)
        if config.lora:
            with torch.random.fork_rng(devices=[]):  # So that arms of one seed start alike in all that they share.
                adapters = backbone.adapt(first or 0, config.lora)
            trained = {name: weight / (LORA_GAIN * config.tuned_rate) for name, weight in adapters.items()}
        else:
            trained = {name: torch.zeros_like(x) for name, x in backbone.weights_in(first).items() if config.tuned}
        self.tuned = nn.ParameterDict({name.replace(".", "/"): weight for name, weight in trained.items()})
        # A resumed training checks only its weights, so they say which model they belong to.
        self.revision = nn.Buffer(
            torch.tensor(list(hashlib.sha256(base.revision.encode()).digest()), dtype=torch.uint8)
        )
        self.register_load_state_dict_pre_hook(_check_revision)  # type: ignore[no-untyped-call]

    @property
    def priors(self) -> tuple[str, ...]:
        """The language model, for the agent's contract."""
        config, backbone = self.config, self.backbone
        tuned = "whole" if config.tuned == "all" or not config.tuned else f"in its top {config.tuned}"
        use = f"tuned {tuned}{' by LoRA' * bool(config.lora)}" if len(self.tuned) else "frozen"
        return (f"the text, read by {backbone.layer} layers of the pretrained model {config.model}, {use}",)

    def held_modules(self) -> Iterator[tuple[str, nn.Module]]:
        """The language model's modules are sites, under `model`. Their rows are the text's tokens."""
        return ((f"model.{name}", module) for name, module in self.backbone.sites.items())

    def stored_options(self) -> dict[str, Any]:
        """Its options, with the revision that was loaded."""
        return asdict(self.config)

    @costs(lambda part, rows, observation, reading=None: part._flops(rows, reading))
    def forward(self, observation: Observation, reading: Reading | None = None) -> Rows:
        """One token a candidate. `reading` is what `prepare` gave for this observation."""
        reading = reading or self.prepare(observation, None)
        tokens: Tensor = self.norm(reading.pooled + reading.summary[:, None]) + self.stock(observation)
        return tokens

    @costs(lambda *arguments: 0)  # `forward` reports them, since only the result tells which episodes were read.
    def prepare(self, observation: Observation, previous: Reading | None) -> Reading:
        """Read the text of each episode whose text, spans or biasing edges are not as they were in `previous`."""
        text, spans = _text_of(observation)
        relations = self._relations(observation, spans)
        # A trainer that cuts the gradient has changed the weights too.
        learning = torch.is_grad_enabled() and self.reader.summary.requires_grad
        # An intervention meets every episode at every microstep, as it does at any other site.
        hooked = listening() and any(map(is_hooked, (*self.backbone.sites.values(), *self.reader.modules())))
        if previous is None or hooked or (learning and not previous.summary.requires_grad):
            return self._read(text, spans, relations)

        more = spans.shape[1] - previous.spans.shape[1]
        pooled, before = (pad(x, (0, 0, 0, more)) for x in (previous.pooled, previous.spans))
        changed = (before != spans).flatten(1).any(1) | torch.as_tensor(previous.text != text, device=spans.device)
        changed |= (pad(previous.relations, (0, more, 0, more)) != relations).flatten(1).any(1)
        kept = [pooled, previous.summary, torch.zeros_like(previous.flops)]
        if len(rows := changed.nonzero()[:, 0]):
            new = self._read(text[rows.tolist()], spans[rows], relations[rows])
            kept = [x.index_copy(0, rows, y) for x, y in zip(kept, (new.pooled, new.summary, new.flops), strict=True)]
        return Reading(kept[0], kept[1], kept[2], text, spans, relations)

    def warm(self, texts: Sequence[str], spans: Sequence[Sequence[tuple[int, int]]] | None = None) -> None:
        """Cache these texts now, in fuller batches than episodes would bring. With `mask_spans`, give their spans."""
        backbone, spans = self.backbone, spans or [()] * len(texts)
        for start in range(0, len(texts) if backbone.frozen else 0, _WARM_TEXTS):
            part = slice(start, start + _WARM_TEXTS)
            tokens, _ = tokenise(backbone.base, texts[part], spans[part], mask=self.config.mask_spans)
            backbone.cached(tokens, self.norm.weight.device)

    def _relations(self, observation: Observation, spans: Tensor) -> Tensor:
        batch, candidates = observation.present.shape
        if self.strength is None:
            return observation.features.new_zeros(batch, 0, candidates, candidates)
        if observation.graph is None or observation.graph.present.shape != (batch, candidates):
            raise InputError("biased needs an observation with a graph whose entities are its candidates")
        bound = observation.present & (spans[..., 0] < spans[..., 1])
        return observation.graph.dense() * (bound[:, None, :, None] & bound[:, None, None])

    def _read(self, text: NDArray[np.object_], spans: Tensor, relations: Tensor) -> Reading:
        config, backbone, device = self.config, self.backbone, self.norm.weight.device
        tokens, binding = tokenise(backbone.base, text.tolist(), spans.tolist(), mask=config.mask_spans)
        binding = binding.to(device)
        lengths = torch.tensor([len(one) for one in tokens], device=device)
        structure = None
        if self.strength is not None:
            shares = binding / binding.sum(2, keepdim=True).clamp(min=1)
            both_ways, strength = torch.cat([relations, relations.mT], 1), STRENGTH_GAIN * self.strength
            structure = Structure(shares, shares, both_ways, strength, backbone.biased)
        dropout = self.training and config.dropout > 0 and len(self.tuned) > 0
        states = backbone.run(tokens, device, self._weights(), structure, dropout=dropout)
        real = torch.arange(binding.shape[1], device=device) < lengths[:, None]
        halved = self.training and backbone.dtype == torch.bfloat16
        with torch.autocast(device.type, torch.bfloat16, halved), without_cudnn_attention(device):
            summary, states = self.reader(states.to(self.norm.weight.dtype), real)
        pooled = (binding / binding.sum(1, keepdim=True).clamp(min=1)).mT.to(states) @ states
        return Reading(pooled, summary, self._reading_flops(lengths), text, spans, relations)

    def _weights(self) -> dict[str, Tensor]:
        """Those that replace the backbone's own."""
        weights = {name.replace("/", "."): weight for name, weight in self.tuned.items()}
        start, rate = self.backbone.start_of, self.config.tuned_rate
        if self.config.lora:
            return {name: LORA_GAIN * rate * weight for name, weight in weights.items()}
        return {name: start(name, change.device).add(change, alpha=rate) for name, change in weights.items()}

    def _reading_flops(self, lengths: Tensor) -> Tensor:
        """Of the matrix products for texts of these lengths, but for the adapters' and the graph bias's."""
        backbone = self.backbone
        linear = backbone.flops_per_token + row_flops(self.reader)
        attention = 4 * (backbone.layer * backbone.hidden + self.config.reader * len(self.norm.weight))
        return lengths * (linear + attention * lengths)

    def _flops(self, rows: Tensor, reading: Reading | None) -> Tensor:
        return row_wise(self.stock, rows) + (0 if reading is None else reading.flops)


def _check_revision(part: PretrainedPerception, weights: Mapping[str, Tensor], prefix: str, *others: Any) -> None:
    if not weights.get(f"{prefix}revision", part.revision).cpu().equal(part.revision.cpu()):
        model, revision = part.config.model, part.config.revision
        raise InputError(f"these weights were trained on another model or revision than {model} at {revision!s:.19}")


def _text_of(observation: Observation) -> tuple[NDArray[np.object_], Tensor]:
    text, spans, present = observation.text, observation.spans, observation.present
    if text is None:
        raise InputError("this environment shows no text, so a pretrained model has nothing to read")
    if not (isinstance(text, np.ndarray) and text.shape == present.shape[:1]):
        raise InputError(f"Observation.text must be a NumPy array of {len(present)} strings, one an episode")
    if spans is None:
        return text, present.new_zeros(*present.shape, 2, dtype=torch.long)
    if spans.shape != (*present.shape, 2) or spans.is_floating_point():
        raise InputError(f"Observation.spans must be integers [batch, candidate, 2] = {[*present.shape, 2]}")
    return text, spans
