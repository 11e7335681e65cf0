"""The attention function that transformers calls, and what it is handed on each forward pass."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from tensegra.attention import reference_attention, structural_attention
from tensegra.errors import InputError

IMPLEMENTATION = "tensegra"
KEYWORD = "tensegra_structure"
_WEIGHTS = "tensegra_weights"

# Arguments with which a layer changes its attention in ways that a boolean mask does not carry.
_UNSUPPORTED = {
    "softcap": "soft-capping",
    "s_aux": "learned attention sinks",
    "sinks": "learned attention sinks",
    "position_bias": "a position bias",
    "indices": "a sparse selection of keys",
    "block_indices": "a sparse selection of keys",
    "cu_seq_lens_q": "sequences packed by their lengths",
}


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
    layers: tuple[nn.Module, ...]
    past: int
    """How many tokens the cache held before this pass."""


class Census:
    """Passed in place of a `Structure`, it lists the layers that receive it, each with its number of heads."""

    def __init__(self) -> None:
        self.calls: list[tuple[nn.Module, int]] = []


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
    if (shows_weights := options.pop(_WEIGHTS, False)) and structure is None:
        unbound, nothing = query.new_zeros(len(query), 1, 1).float(), query.new_zeros(1, 1, 1, 1).float()
        structure = Structure(unbound, unbound, nothing, unbound.new_zeros(1, query.shape[1], 1), (module,), past=0)
    if structure is not None:
        _check(module, attention_mask, options)
    if isinstance(structure, Census):
        structure.calls.append((module, query.shape[1]))
    if not isinstance(structure, Structure):
        plain: tuple[Tensor, None] = ALL_ATTENTION_FUNCTIONS["sdpa"](
            module, query, key, value, attention_mask, **options
        )
        return plain

    heads, queries, dim = query.shape[1:]
    keys = key.shape[2]
    if key.shape[1] != heads:
        key, value = (x.repeat_interleave(heads // x.shape[1], 1) for x in (key, value))
    if (scaling := options.get("scaling")) is not None and not math.isclose(scaling, dim**-0.5):
        query = query * (scaling * math.sqrt(dim))
    causal = getattr(module, "is_causal", True) if options.get("is_causal") is None else options["is_causal"]
    if attention_mask is None and causal and queries > 1:
        attention_mask = torch.ones(queries, keys, dtype=torch.bool, device=query.device).tril()

    # A sliding cache holds the latest tokens only. A static one starts at the first, and has room to spare.
    first_key = max(structure.past + queries - keys, 0)
    arguments: dict[str, Any] = {
        "query_binding": _window(structure.query_binding, structure.past, queries).to(query.device),
        "key_binding": _window(structure.key_binding, first_key, keys).to(query.device),
        "relations": structure.relations.to(query.device),
        "strength": structure.strength[structure.layers.index(module)].to(query.device),
        "allowed": attention_mask,
    }
    weights = None
    if options.get("dropout") or shows_weights:
        _, weights = reference_attention(query.float(), key.float(), value.float(), **arguments)
        weights = nn.functional.dropout(weights.to(value.dtype), options.get("dropout", 0.0))
        output = weights @ value
    else:
        output = structural_attention(query, key, value, **arguments)
    return output.transpose(1, 2).contiguous(), weights


def _window(binding: Tensor, start: int, length: int) -> Tensor:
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
