"""A frozen language model with LoRA adapters, which names one person a hop from a graph in its bias or its prompt."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

import torch
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.functional import pad

from tensegra.attention import Grounding, RuntimeGraph
from tensegra.errors import InputError, install_command
from tensegra.options import check_ranges
from tensegra.rollout import Contract, Spec
from tensegra.runs.hub import Pretrained

from .names import NAMES
from .task import RELATION, ChainsInputs, ChainsPrediction, ChainsTask

if TYPE_CHECKING:
    from transformers import Cache

    from .base import Base

MAX_RANK = 256
GAIN = 20.0
"""A strength is its parameter times this, so that one learning rate suits logits and weights."""
GROUNDING_WIDTH = 128
GROUNDING_SCALE = 30.0
"""The deviation of the grounding's first weights. A cosine ignores it, so it only sets how fast they turn."""
_NAME = -1  # stands for the chosen name among the tokens of a hop


@dataclass(frozen=True)
class LanguageModelConfig:
    """The settings of a `LanguageModel`.

    Its text is `opening`, then the people or the edges, then `question`, the start and the walk so far. For the chains
    Ann → Bob → Eve and Kim → Joe → Sue, with the default wording:

    - `graph="bias"` reads `⏎ Joe Eve Ann Sue Bob Kim⏎ Ann`, then ` Bob`, then ` Eve`. Each mention of a person is
      biased towards the mentions of the next.
    - `graph="prompt"` reads `⏎ Joe Sue⏎ Ann Bob⏎ Kim Joe⏎ Bob Eve⏎⏎ Ann`, then ` Bob⏎ Bob`, then ` Eve`: about three
      times the tokens.
    """

    base: str = "distilbert/distilgpt2"
    """A Hub id, or a folder, of a causal model for which each name is one token."""
    revision: str | None = "2290a62682d06624634c1f46a6ad5be0f47f38aa"
    """The commit on the Hub; None for a folder."""
    graph: Literal["bias", "prompt"] = "bias"
    binding: Literal["learned", "unaligned", "given"] = field(default="learned", metadata={"unstored": "given"})
    """How the bias knows which person a token names. The prompt uses none.

    - `learned`: `Grounding` compares every token's state after the model's first layer with that of each name read
      alone. No token is marked as a name, and only the walk's loss trains it. Its projections start as one random
      matrix, so it starts from the likeness that pretraining left.
    - `unaligned`: the same from three different matrices, so that at first a mention resembles no name.
    - `given`: by exact match, a privileged input.
    """
    rank: int = 4
    """Of the update to each attention projection. With 0, only the strengths and the grounding train."""
    opening: str = "\n"
    link: str = ""
    """Between the two people of an edge in the prompt, and after each person of the walk."""
    separator: str = "\n"
    """After each edge in the prompt."""
    question: str = "\n"
    restate: bool = True
    """With the graph in the prompt, write each hop as an edge: the separator and the same name follow each choice."""

    def __post_init__(self) -> None:
        if self.revision is not None and not re.fullmatch("[0-9a-f]{40}", self.revision):
            raise InputError(f"revision must be a commit of 40 hex digits, or null for a folder, got {self.revision!r}")
        check_ranges(self, rank=(0, MAX_RANK))


class LanguageModel(nn.Module, Pretrained):
    """The predictor of `ChainsTask`. It generates one name a hop, choosing among the episode's names.

    Its weights are the adapters, the strengths and any grounding. A checkpoint names the base, and does not hold it.
    """

    def __init__(self, spec: Spec, config: LanguageModelConfig | None = None) -> None:
        super().__init__()
        if spec != ChainsTask.spec:
            raise InputError("agent language_model is for env=chains only")
        self.config = config = config or LanguageModelConfig()
        base = self._base(torch.device("cpu"))
        self.strength = nn.Parameter(torch.zeros_like(base.body.strength))
        self.updates = nn.ModuleList(LoRA(*shape, config.rank) for shape in base.projections.values())
        # Last, so that the other parameters start as in every other arm.
        self.grounding = None
        if config.graph == "bias" and config.binding != "given":
            self.grounding = _grounding(base.name_states.shape[1], aligned=config.binding == "learned")

    @property
    def contract(self) -> Contract:
        config = self.config
        given = "as an attention bias" if config.graph == "bias" else "written in the prompt"
        priors = [
            f"the frozen language model {config.base}" + (f" at {config.revision}" if config.revision else ""),
            "one generated token a hop, chosen among the episode's names",
        ]
        if self.grounding is not None:
            priors.append("a token is bound by the likeness of its state after one layer to that of a name read alone")
            if config.binding == "learned":
                priors.append("both states are projected alike at first, so the pretrained likeness is the start")
        elif config.graph == "bias":
            priors.append("PRIVILEGED: each name, generated ones too, is bound to its person by exact match")
        elif config.restate:
            priors.append("each chosen name is written again for the model, so that every hop has the form of an edge")
        return Contract(inputs=("the names", "the start", f"one-hop edges, {given}"), priors=tuple(priors))

    def held_modules(self) -> Iterator[tuple[str, nn.Module]]:
        """The frozen model's modules are sites, under `model`. Each hop is a call, and its rows are its new tokens."""
        yield from self._base(self.strength.device).body.model.named_modules(prefix="model")

    def texts(self, inputs: ChainsInputs) -> list[str]:
        """What the model reads before its first hop. With no edge to write, the prompt lists the people."""
        config, texts = self.config, []
        for people, edges, start in zip(_names(inputs), inputs.edges.tolist(), inputs.start, strict=True):
            if config.graph == "prompt" and edges:
                facts = "".join(f" {people[a]}{config.link} {people[b]}{config.separator}" for a, b in edges)
            else:
                facts = "".join(f" {name}" for name in people)
            texts.append(f"{config.opening}{facts}{config.question} {people[start]}{config.link}")
        return texts

    def predict(self, inputs: ChainsInputs) -> ChainsPrediction:
        """Generate one name a hop, greedily. In training too, each hop reads the model's own last choice."""
        from tensegra.pretrained.generation import CACHE

        base = self._base(self.strength.device)
        tokens, hop = self._encode(base, inputs)
        bindings = _Bindings(base, inputs, self.grounding) if self.config.graph == "bias" else None
        strength, head = {"strength": GAIN * self.strength}, base.name_head[inputs.names]
        cache, logits = None, []
        with _adapted(list(base.projections), self.updates):
            for _ in range(inputs.hops):
                structure = {} if bindings is None else bindings.extend(tokens)
                options = {CACHE: cache, "use_cache": True, **structure}
                output = functional_call(base.body, strength, (tokens,), options, tie_weights=False)
                logits.append(torch.einsum("bpw,bw->bp", head, pad(output.last_hidden_state[:, -1], (0, 1), value=1.0)))
                person, cache = logits[-1].argmax(-1, keepdim=True), output[CACHE]
                tokens = torch.where(hop == _NAME, base.name_tokens[inputs.names.gather(1, person)], hop)
        stacked = torch.stack(logits, 1)
        return ChainsPrediction(stacked.argmax(-1), stacked)

    def _encode(self, base: "Base", inputs: ChainsInputs) -> tuple[Tensor, Tensor]:
        """The texts' tokens, and the tokens that each hop adds."""
        config, texts, device = self.config, self.texts(inputs), self.strength.device
        encoding = base.tokenizer(texts, add_special_tokens=False)
        link, separator = base.tokenizer([config.link, config.separator], add_special_tokens=False)["input_ids"]
        hop = [_NAME, *separator, _NAME, *link] if config.restate and config.graph == "prompt" else [_NAME, *link]
        rows, chosen = encoding["input_ids"], base.name_tokens[inputs.names.gather(1, inputs.start[:, None])]
        if len(set(map(len, rows))) > 1 or [row[-1 - len(link) :][:1] for row in rows] != chosen.tolist():
            raise InputError("link, separator and question must not merge with a name; start a word with a space")
        needed = len(rows[0]) + (inputs.hops - 1) * len(hop)
        if needed > (room := getattr(base.body.model.config, "max_position_embeddings", needed)):
            raise InputError(f"this walk takes {needed} tokens, and {config.base} reads at most {room}")
        return torch.tensor(rows, device=device), torch.tensor(hop, device=device)

    def _base(self, device: torch.device) -> "Base":
        if find_spec("transformers") is None:
            raise InputError(f"agent language_model needs transformers: {install_command('hf')}")
        from .base import load_base

        return load_base(self.config.base, self.config.revision, device)


def _names(inputs: ChainsInputs) -> list[list[str]]:
    return [[NAMES[name] for name in row] for row in inputs.names.tolist()]


def _grounding(width: int, *, aligned: bool) -> Grounding:
    grounding = Grounding(width, width, GROUNDING_WIDTH, temperature=0.1)
    weights = GROUNDING_SCALE * torch.randn(3, GROUNDING_WIDTH, width)
    for place, projection in enumerate((grounding.entity, grounding.query_role, grounding.key_role)):
        projection.weight.detach().copy_(weights[0 if aligned else place])
    return grounding


class _Bindings:
    """The graph of a batch, and the bindings of its tokens so far. With no grounding they are exact matches."""

    def __init__(self, base: "Base", inputs: ChainsInputs, grounding: Grounding | None) -> None:
        names, (source, target) = inputs.names, inputs.edges.unbind(-1)
        self.base, self.grounding, self.name_tokens = base, grounding, base.name_tokens[names]
        # All names' states share a large part, which says nothing of who is meant.
        self.centre = base.name_states[names].mean(1, keepdim=True)
        keys, present = base.name_states[names] - self.centre, torch.ones_like(names, dtype=torch.bool)
        relation, weight = torch.zeros_like(source), torch.ones_like(source, dtype=keys.dtype)
        self.graph = RuntimeGraph(keys, present, names, source, target, relation, weight, (RELATION,))
        self.query = self.key = keys.new_zeros(len(names), 0, names.shape[1])
        self.cache: Cache | None = None

    def extend(self, tokens: Tensor) -> dict[str, object]:
        """Bind the next tokens `[batch, token]`, and return the keywords of a `StructuralTransformer`."""
        if self.grounding is None:
            query = key = (tokens[..., None] == self.name_tokens[:, None]).to(self.query)
        else:
            states, self.cache = self.base.reader.read(tokens, self.cache)
            query, key = self.grounding(states - self.centre, self.graph)
        self.query, self.key = torch.cat([self.query, query], 1), torch.cat([self.key, key], 1)
        return {"graph": self.graph, "binding": self.query, "key_binding": self.key}


class LoRA(nn.Module):
    """A low-rank update, which adds `x @ down @ up` to a linear map's output and starts at zero.

    It is kept apart from the frozen model, so that several predictors can share one.
    """

    def __init__(self, inputs: int, outputs: int, rank: int) -> None:
        super().__init__()
        self.down = nn.Parameter(torch.randn(inputs, rank))
        self.up = nn.Parameter(torch.zeros(rank, outputs))

    def forward(self, projection: nn.Module, arguments: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """The signature of a forward hook."""
        return output + arguments[0] @ self.down @ self.up / len(self.down)


@contextmanager
def _adapted(projections: Sequence[nn.Module], updates: nn.ModuleList) -> Iterator[None]:
    """Inside the block, each projection has its update."""
    with ExitStack() as hooks:
        for projection, update in zip(projections, updates, strict=True):
            hooks.enter_context(projection.register_forward_hook(update))
        yield
