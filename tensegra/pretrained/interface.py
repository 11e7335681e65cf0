"""The attention function that transformers calls, and what it is handed on each forward pass."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, cast

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tensegra.attention.forms import without_cudnn_attention
from tensegra.attention.taps import Layer, structural_heads, structural_pattern
from tensegra.errors import InputError

IMPLEMENTATION = "tensegra"
KEYWORD = "tensegra_structure"
_WEIGHTS = "tensegra_weights"
_GRAPH = ("query_binding", "key_binding", "relations", "strength")

# Arguments with which a layer changes its attention in ways that a boolean mask does not carry.
_UNSUPPORTED = {
    "softcap": "soft-capping",
    "s_aux": "learned attention sinks",
    "sinks": "learned attention sinks",
    "indices": "a sparse selection of keys",
    "block_indices": "a sparse selection of keys",
    "cu_seq_lens_q": "sequences packed by their lengths",
}


class Role(Enum):
    """Which tokens an attention layer joins."""

    TEXT = auto()
    """Those of an encoder, or of a model that has only a decoder."""
    DECODER = auto()
    CROSS = auto()
    """The decoder's tokens read the encoder's."""


@dataclass(frozen=True, eq=False)
class Structure:
    """The graph of one forward pass.

    It travels down the model as a keyword argument, so a checkpointed layer is replayed with the graph that it saw.
    The bindings start at the first token of the sequence, and are null beyond their end.
    """

    query_binding: Float[Tensor, "batch token entity"]
    key_binding: Float[Tensor, "batch token entity"]
    relations: Float[Tensor, "#batch relation entity entity"]
    strength: Float[Tensor, "layer head relation"]
    layers: Mapping[nn.Module, Role]
    """In the order of `strength`. Any other layer has no bias."""
    past: int | Tensor = 0
    """How many tokens the cache held before this pass. A static cache's is a tensor, so one graph serves each step."""
    decoder_binding: Float[Tensor, "batch token entity"] | None = None
    """Of an encoder-decoder. Without it, only the encoder has a bias."""

    def of(self, rows: list[int]) -> "Structure":
        """That of these texts alone, or of copies of them."""
        return replace(
            self,
            query_binding=self.query_binding[rows],
            key_binding=self.key_binding[rows],
            relations=self.relations if len(self.relations) == 1 else self.relations[rows],
            decoder_binding=None if self.decoder_binding is None else self.decoder_binding[rows],
        )

    def bindings(self, layer: nn.Module, queries: int, keys: int) -> tuple[Tensor, Tensor] | None:
        """Those of this layer's queries and keys. None if it has no bias."""
        role, decoder, past = self.layers.get(layer), self.decoder_binding, self.past
        # A sliding cache holds the latest tokens only. A static one starts at the first, and has room to spare.
        dropped = past + queries - keys
        first_key = dropped.clamp(min=0) if isinstance(dropped, Tensor) else max(dropped, 0)
        if role is Role.TEXT:
            if Role.CROSS in self.layers.values():  # The cache is the decoder's.
                past = first_key = 0
            return _window(self.query_binding, past, queries), _window(self.key_binding, first_key, keys)
        if role is None or decoder is None:
            return None
        read = _window(self.key_binding, 0, keys) if role is Role.CROSS else _window(decoder, first_key, keys)
        return _window(decoder, past, queries), read


class Census:
    """Passed in place of a `Structure`, it lists the layers that receive it, with their heads, queries and keys."""

    def __init__(self) -> None:
        self.calls: list[tuple[nn.Module, int, int, int]] = []


def ask_for_weights(model: Any, args: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]] | None:
    """A model's forward pre-hook. GPT-2 and others keep `output_attentions` from their layers, so it is renamed."""
    asked = model.config.output_attentions if inputs.get("output_attentions") is None else inputs["output_attentions"]
    return (args, {**inputs, _WEIGHTS: True}) if asked and model.config._attn_implementation == IMPLEMENTATION else None


def attend(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, Tensor | None]:
    """The output [batch, query, head, dim], and the weights if they were formed.

    With no graph and no call for the weights, it is transformers' own.
    """
    structure: Structure | Census | None = options.pop(KEYWORD, None)
    shows_weights, layer = options.pop(_WEIGHTS, False), cast(Layer, module)
    graph: tuple[Tensor, ...]
    (heads, queries, dim), keys = query.shape[1:], key.shape[2]
    if isinstance(structure, Census):
        _check(module, attention_mask, options)
        structure.calls.append((module, heads, queries, keys))
    if isinstance(structure, Census) or not hasattr(module, "pattern"):  # `install` has yet to give it its sites.
        return _plain(module, query, key, value, attention_mask, **options)
    if structure is not None and (bound := structure.bindings(module, queries, keys)):
        graph = (*bound, structure.relations, structure.strength[list(structure.layers).index(module)])
    elif shows_weights or layer.pattern.open:
        relations = len(layer.relation_bias.names)
        sizes = ((len(query), queries, 1), (len(query), keys, 1), (1, relations, 1, 1), (heads, relations))
        graph = tuple(torch.zeros(size) for size in sizes)
    else:
        output, _ = _plain(module, query, key, value, attention_mask, **options)
        return layer.head_output(output), None

    _check(module, attention_mask, options)
    if key.shape[1] != heads:
        key, value = (x.repeat_interleave(heads // x.shape[1], 1) for x in (key, value))
    if (scaling := options.get("scaling")) is not None and not math.isclose(scaling, dim**-0.5):
        query = query * (scaling * math.sqrt(dim))
    causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    causal = bool(causal) and attention_mask is None and queries > 1

    arguments: dict[str, Any] = {name: x.to(query.device) for name, x in zip(_GRAPH, graph, strict=True)}
    arguments |= {"allowed": attention_mask, "causal": causal}
    # A layer such as T5's has a bias of its own, which is tokens × tokens and so cannot be folded.
    offset, tapped = options.get("position_bias"), layer.pattern.open or layer.relation_bias.open
    if offset is None and not (options.get("dropout") or shows_weights or tapped):
        # On a CPU, the gradient is several times slower in bfloat16.
        widen = query.is_cpu and value.dtype.itemsize < 4 and torch.is_grad_enabled()
        with torch.autocast("cpu", enabled=False) if widen else nullcontext():
            exact = (x.float() if widen else x for x in (query, key, value))
            output = structural_heads(layer, *exact, **arguments)
        return output.to(value.dtype).contiguous(), None
    weights = structural_pattern(layer, query.float(), key.float(), offset=offset, **arguments)
    weights = nn.functional.dropout(weights.to(value.dtype), options.get("dropout", 0.0))
    return layer.head_output((weights @ value).transpose(1, 2)).contiguous(), weights


def _plain(module: nn.Module, query: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, None]:
    with without_cudnn_attention(query.device):
        output: tuple[Tensor, None] = ALL_ATTENTION_FUNCTIONS["sdpa"](module, query, *arguments, **options)
    return output


def _window(binding: Tensor, start: int | Tensor, length: int) -> Tensor:
    """So many rows of a binding, with zeros beyond its end."""
    if isinstance(start, Tensor):
        rows = (torch.arange(length, device=binding.device) + start.to(binding.device)).clamp(max=binding.shape[1])
        return nn.functional.pad(binding, (0, 0, 0, 1)).index_select(1, rows)
    part = binding[:, start : start + length]
    return nn.functional.pad(part, (0, 0, 0, length - part.shape[1]))


def _check(module: nn.Module, mask: Tensor | None, options: Mapping[str, Any]) -> None:
    layer = type(module).__name__
    for name, feature in _UNSUPPORTED.items():
        if options.get(name) is not None:
            raise InputError(f"{layer} uses {feature} ({name}), which structural attention does not support")
    if mask is not None and mask.dtype != torch.bool:
        raise InputError(f"{layer} was given a {mask.dtype} mask; structural attention needs a 2-D or a boolean one")


AttentionInterface.register(IMPLEMENTATION, attend)
AttentionMaskInterface.register(IMPLEMENTATION, sdpa_mask)
