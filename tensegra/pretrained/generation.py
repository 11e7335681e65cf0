"""Carries a graph through `generate`, which refuses keywords that the model's signature does not name."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache, DynamicCache
from transformers.modeling_outputs import BaseModelOutputWithPast

from tensegra.errors import InputError
from tensegra.pretrained.interface import KEYWORD, Structure

CACHE = "cache" if "cache" in BaseModelOutputWithPast.__dataclass_fields__ else "past_key_values"
"""What this release of transformers calls the cache, as an argument and as an output."""


def cached_tokens(inputs: Mapping[str, Any]) -> int:
    """The length of the cache among a model's inputs, under whichever name it is passed."""
    return next((int(value.get_seq_length()) for value in inputs.values() if isinstance(value, Cache)), 0)


def generate(model: Any, structure: Structure, entity_tokens: Tensor | None, options: dict[str, Any]) -> Any:
    """`model.generate(**options)`, with the structure added to each forward pass that this thread makes."""

    def setting(name: str) -> Any:
        # transformers takes what a given config leaves unset from the model's.
        given = getattr(options.get("generation_config"), name, None)
        return options.get(name, getattr(model.generation_config, name, None) if given is None else given)

    for name, off in (("guidance_scale", 1), ("token_healing", False)):
        if setting(name) not in (None, off):
            raise InputError(f"{name} runs the model on other tokens than those bound, so it cannot take a graph")
    history = None
    if entity_tokens is not None and options.setdefault("use_cache", True):
        if setting("cache_implementation") or any(isinstance(value, Cache) for value in options.values()):
            raise InputError("entity_tokens needs the default cache: pass no cache, and cache_implementation=None")
        history = options[CACHE] = _History(config=model.config)
    thread = threading.get_ident()

    def supply(module: nn.Module, args: Any, inputs: Any = None) -> tuple[Any, dict[str, Any]] | None:
        if threading.get_ident() != thread:
            return None
        tokens, past = inputs.get("input_ids"), cached_tokens(inputs)
        # Beams and return sequences repeat each prompt in place.
        copies = len(inputs["inputs_embeds"] if tokens is None else tokens) // len(structure.query_binding)
        query, key = (x.repeat_interleave(copies, 0) for x in (structure.query_binding, structure.key_binding))
        if entity_tokens is not None:
            tokens = tokens if history is None else history.extend(tokens, past)
            named = tokens[:, query.shape[1] :, None] == entity_tokens.repeat_interleave(copies, 0)[:, None]
            generated = (named / named.sum(-1, keepdim=True).clamp(min=1)).to(query)
            query, key = torch.cat([query, generated], 1), torch.cat([key, generated], 1)
        relations = structure.relations
        if copies > 1 and len(relations) > 1:
            relations = relations.repeat_interleave(copies, 0)
        step = replace(structure, query_binding=query, key_binding=key, relations=relations, past=past)
        return args, {**inputs, KEYWORD: step}

    with model.register_forward_pre_hook(supply, with_kwargs=True):
        return model.generate(**options)


class _History(DynamicCache):
    """A cache that also keeps its tokens, so that they follow the beams when those are reordered."""

    tokens: Tensor | None = None

    def extend(self, tokens: Tensor, past: int) -> Tensor:
        """The first `past` tokens, and then these."""
        self.tokens = tokens if self.tokens is None else torch.cat([self.tokens[:, :past], tokens], 1)
        return self.tokens

    def reorder_cache(self, beam_idx: Any) -> None:
        super().reorder_cache(beam_idx)
        if self.tokens is not None:
            self.tokens = self.tokens[beam_idx]
