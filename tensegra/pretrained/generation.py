"""Carries a graph through `generate`, which refuses keywords that the model's signature does not name.

The graph joins each step's inputs as transformers prepares them, outside the step that it compiles for a static cache.
"""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import replace
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad
from transformers import Cache
from transformers.modeling_outputs import BaseModelOutputWithPast

from tensegra.errors import InputError
from tensegra.pretrained.installation import has_two_halves
from tensegra.pretrained.interface import KEYWORD, Structure

CACHE = "cache" if "cache" in BaseModelOutputWithPast.__dataclass_fields__ else "past_key_values"
"""What this release of transformers calls the cache, as an argument and as an output."""
# For a compiled step, bindings are padded to a multiple of this many tokens, so that their shape seldom changes.
_ROOM = 256

Inputs = dict[str, Any]
_GENERATING: ContextVar[tuple[object, Callable[[Inputs], Structure]] | None] = ContextVar("generating", default=None)


def cached_tokens(inputs: Mapping[str, Any]) -> int | Tensor:
    """The length of the cache among a model's inputs. A static cache counts in place, in a tensor, which is copied."""
    length = next((value.get_seq_length() for value in inputs.values() if isinstance(value, Cache)), 0)
    return length.clone() if isinstance(length, Tensor) else length


def generate(model: Any, structure: Structure, entity_tokens: Tensor | None, options: dict[str, Any]) -> Any:
    """`model.generate(**options)`, with the structure added to each forward pass that this thread makes."""

    def setting(name: str) -> Any:
        # transformers takes what a given config leaves unset from the model's.
        given = getattr(options.get("generation_config"), name, None)
        return options.get(name, getattr(model.generation_config, name, None) if given is None else given)

    for name, off in (("guidance_scale", 1), ("token_healing", False)):
        if setting(name) not in (None, off):
            raise InputError(f"{name} runs the model on other tokens than those bound, so it cannot take a graph")
    thread, two_halves, texts = threading.get_ident(), has_two_halves(model), len(structure.query_binding)
    prompted = structure.decoder_binding is not None  # Until the first step has been checked against it.
    if two_halves and entity_tokens is not None and structure.decoder_binding is None:
        structure = replace(structure, decoder_binding=torch.zeros_like(structure.query_binding[:, :1]))
    prompt = structure.query_binding if structure.decoder_binding is None else structure.decoder_binding

    def encode(module: nn.Module, args: Any, inputs: Any = None) -> tuple[Any, dict[str, Any]] | None:
        return (args, {**inputs, KEYWORD: structure}) if threading.get_ident() == thread else None

    @cache
    def repeated(copies: int) -> tuple[Structure, Tensor | None]:
        """Beams and return sequences repeat each prompt in place."""
        rows = [row for row in range(texts) for _ in range(copies)]
        return structure.of(rows), None if entity_tokens is None else entity_tokens[rows, None]

    def decode(inputs: Inputs) -> Structure:
        nonlocal prompted
        tokens, past = inputs.get("decoder_input_ids" if two_halves else "input_ids"), cached_tokens(inputs)
        tokens = inputs["inputs_embeds"] if tokens is None else tokens
        if prompted and past + tokens.shape[1] > prompt.shape[1]:
            raise InputError("with a decoder_binding, decoder_input_ids must begin with the decoder's start token")
        prompted, (step, names) = False, repeated(len(tokens) // texts)
        sides = ("decoder_binding",) if two_halves else ("query_binding", "key_binding")
        bindings = {side: binding for side in sides if (binding := vars(step)[side]) is not None}
        if names is not None:
            named = history.extend(tokens, int(past), inputs)[..., None] == names
            generated = (named / named.sum(-1, keepdim=True).clamp(min=1)).to(prompt)
            bindings = {side: torch.cat([binding, generated], 1) for side, binding in bindings.items()}
        if any(isinstance(value, Cache) and value.is_compileable for value in inputs.values()):
            bindings = {side: pad(x, (0, 0, 0, -x.shape[1] % _ROOM)) for side, x in bindings.items()}
            past = past if isinstance(past, Tensor) else torch.full((), past, device=prompt.device)
        return replace(step, past=past, **bindings)

    if not isinstance(model.prepare_inputs_for_generation, _Preparation):
        model.prepare_inputs_for_generation = _Preparation(model)
    with ExitStack() as hooks:
        history = _History(prompt.shape[1], hooks)
        hooks.callback(_GENERATING.reset, _GENERATING.set((model, decode)))
        if two_halves:
            hooks.enter_context(model.get_encoder().register_forward_pre_hook(encode, with_kwargs=True))
        return model.generate(**options)


class _Preparation:
    """Stands in for a model's `prepare_inputs_for_generation`. It stays, and adds nothing outside `generate` above."""

    def __init__(self, model: Any) -> None:
        self.model, self.__wrapped__ = model, model.prepare_inputs_for_generation  # transformers reads its signature.

    def __call__(self, *args: Any, **kwargs: Any) -> Inputs:
        inputs: Inputs = self.__wrapped__(*args, **kwargs)
        generating = _GENERATING.get()
        if generating is None or generating[0] is not self.model:
            return inputs
        return {**inputs, KEYWORD: generating[1](inputs)}


class _History:
    """The tokens after the prompt. A cached pass is shown only the latest, so they are kept, and follow the beams."""

    def __init__(self, prompt: int, hooks: ExitStack) -> None:
        self.prompt, self.hooks = prompt, hooks
        self.tokens: Tensor | None = None

    def extend(self, tokens: Tensor, past: int, inputs: Mapping[str, Any]) -> Tensor:
        """Those up to the end of `tokens`, which come after `past` others."""
        for value in inputs.values():
            if isinstance(value, Cache) and "reorder_cache" not in vars(value):
                self._follow(value)
        new = tokens[:, max(self.prompt - past, 0) :]
        self.tokens = new if self.tokens is None else torch.cat([self.tokens[:, : max(past - self.prompt, 0)], new], 1)
        return self.tokens

    def _follow(self, cache: Any) -> None:
        reorder = cache.reorder_cache

        def reorder_both(beams: Tensor) -> None:
            reorder(beams)
            self.tokens = None if self.tokens is None else self.tokens[beams]

        cache.reorder_cache = reorder_both
        self.hooks.callback(delattr, cache, "reorder_cache")
