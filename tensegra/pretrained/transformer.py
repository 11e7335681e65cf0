"""A Hugging Face model whose attention follows a graph."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tensegra.attention import RuntimeGraph
from tensegra.attention.shapes import Axes
from tensegra.errors import InputError
from tensegra.pretrained import generation, storage
from tensegra.pretrained.adapters import unwrapped
from tensegra.pretrained.installation import has_two_halves, install
from tensegra.pretrained.interface import IMPLEMENTATION, KEYWORD, Structure

# The most entries of [batch, head or relation, entity, entity], which a layer forms. This many take 4 GB.
MAX_ENTRIES = 2**30


class StructuralTransformer(nn.Module):
    """A Hugging Face model whose attention follows a graph.

    It adds `Σ_r strength[layer, head, r] · P_q A_r P_kᵀ` to the attention logits of `model`.

    The strengths start at 0, where the outputs are the original's. The model is not copied: it is switched to
    Tensegra's attention function, which is transformers' `sdpa` whenever there is no graph. Layers that share their
    weights share their strengths. It may have PEFT's adapters, from before it is wrapped or after.

    `strength` is a float32 parameter `[layer, query head, relation]`. An encoder-decoder has the encoder's layers
    first, and then each decoder layer's self-attention and cross-attention in turn. Sliding windows, attention dropout,
    activation checkpointing and autocast all work. Dropout, `output_attentions` and T5 form the tokens × tokens
    weights. T5 needs a release of transformers in which it uses `AttentionInterface`, such as 5.27.

    With a graph, an additive 4-D mask, `cu_seq_lens_q`, `guidance_scale` and `token_healing` are refused, and so are
    more than 2³⁰ of graphs × heads × entities². PEFT applied to this wrapper freezes the strengths and leaves them out
    of its own folder, so give the adapters to the base. Prompt tuning is refused.
    """

    def __init__(self, model: PreTrainedModel, relation_names: Sequence[str]) -> None:
        super().__init__()
        names = tuple(relation_names) if isinstance(relation_names, list | tuple) else ()
        if not names or not all(isinstance(name, str) for name in names) or len(set(names)) != len(names):
            raise InputError(f"relation_names must be a list of different names, but is {relation_names!r}")
        self._roles, heads = install(unwrapped(model), names)
        self.layers, self._two_halves = tuple(self._roles), has_two_halves(unwrapped(model))
        self.model, self.relation_names, self.training = model, names, model.training
        self.strength = nn.Parameter(torch.zeros(len(self.layers), heads, len(names), device=model.device))

    def forward(
        self,
        input_ids: Tensor | None = None,
        *,
        graph: RuntimeGraph | None = None,
        binding: Tensor | None = None,
        key_binding: Tensor | None = None,
        decoder_binding: Tensor | None = None,
        **inputs: Any,
    ) -> Any:
        """The model's own output. Other keywords go to the model.

        Args:
            graph: One for each text, or one for all.
            binding: `[batch, token, entity]`, from the first token on, so it covers those in a cache too. With a
                static cache it may be longer, so that every step of a compiled loop has the same shapes.
            key_binding: Who each token is when it is read, if that differs.
            decoder_binding: Of an encoder-decoder, the same for the decoder's inputs. `binding` is then the encoder's.
        """
        inputs["input_ids"] = input_ids
        past = generation.cached_tokens(inputs)
        if structure := self._structure(graph, binding, key_binding, decoder_binding, inputs, past):
            inputs[KEYWORD] = structure
        return self.model(**inputs)

    @torch.no_grad()
    def generate(
        self,
        input_ids: Tensor | None = None,
        *,
        graph: RuntimeGraph | None = None,
        binding: Tensor | None = None,
        key_binding: Tensor | None = None,
        decoder_binding: Tensor | None = None,
        entity_tokens: Tensor | None = None,
        **options: Any,
    ) -> Any:
        """The model's own `generate`. The bindings cover the prompt.

        A generated token binds to nothing, unless it is an entity's id in `entity_tokens` [batch, entity]. An entity
        with no token has -1 there.
        """
        model: Any = unwrapped(self.model)
        if not model.can_generate():
            raise InputError(f"{type(model).__name__} cannot generate; load it with a language-modelling head")
        if input_ids is None:
            input_ids = options.pop("inputs", None)  # The prompt's name in transformers' own signature.
        if input_ids is not None:
            options["input_ids"] = input_ids
        structure = self._structure(graph, binding, key_binding, decoder_binding, options, past=0)
        if entity_tokens is not None:
            _check_type("entity_tokens", entity_tokens, Tensor)
            if structure is None or input_ids is None or options.get("inputs_embeds") is not None:
                raise InputError("entity_tokens needs a graph, a binding and a prompt of input_ids")
            batch, _, entities = structure.query_binding.shape
            Axes(batch=batch, entity=entities).check("entity_tokens", entity_tokens, "#batch entity", torch.long)
            entity_tokens = entity_tokens.to(model.device).expand(batch, -1)
        if structure is None:
            return model.generate(**options)
        return generation.generate(model, structure, entity_tokens, options)

    def save_pretrained(self, folder: str | Path, *, base: bool = True) -> None:
        """Write the strengths and, unless `base` is false, the model under them, with any adapters merged in.

        The folder gets `structure.json`, `strengths.safetensors` and, unless `base` is false, the model under `base/`.
        Merging adapters takes as much memory again, and rounds to the weights' type. To keep them apart, save them with
        `model.model.save_pretrained` and the strengths with `base=False`.
        """
        storage.save(Path(folder).expanduser(), unwrapped(self.model), self.relation_names, self.strength, base=base)

    @classmethod
    def from_pretrained(cls, folder: str | Path, model: PreTrainedModel | None = None) -> Self:
        """Read what `save_pretrained` wrote. Given a `model`, put the saved strengths on that one."""
        model, names, strength = storage.load(Path(folder).expanduser(), model)
        loaded = cls(model, names)
        if strength.shape != loaded.strength.shape:
            raise InputError(
                f"{folder} has strengths for [layer, head, relation] = {list(strength.shape)}, "
                f"but this model needs {list(loaded.strength.shape)}"
            )
        loaded.strength.detach().copy_(strength)
        return loaded

    def _structure(
        self,
        graph: RuntimeGraph | None,
        binding: Tensor | None,
        key_binding: Tensor | None,
        decoder_binding: Tensor | None,
        inputs: Mapping[str, Any],
        past: int | Tensor,
    ) -> Structure | None:
        if graph is None and binding is None and key_binding is None and decoder_binding is None:
            return None
        if graph is None or binding is None:
            raise InputError("graph and binding go together: give both or neither")
        _check_type("graph", graph, RuntimeGraph)
        _check_type("input_ids", inputs.get("input_ids"), Tensor)
        _check_type("binding", binding, Tensor)
        _check_type("key_binding", key_binding, Tensor)
        _check_type("decoder_binding", decoder_binding, Tensor)
        if decoder_binding is not None and not self._two_halves:
            raise InputError("decoder_binding is for an encoder-decoder; this model's tokens are all in binding")
        if (current := self.model.config._attn_implementation) != IMPLEMENTATION:
            raise InputError(f"the model has been switched to {current} attention, which would ignore the graph")
        if graph.relation_names != self.relation_names:
            raise InputError(f"the graph has the relations {graph.relation_names}, expected {self.relation_names}")
        tokens = inputs.get("input_ids") if inputs.get("inputs_embeds") is None else inputs["inputs_embeds"][..., 0]
        if tokens is None and inputs.get("encoder_outputs") is not None:
            tokens = inputs["encoder_outputs"][0][..., 0]
        if tokens is None or tokens.ndim != 2:
            raise InputError("a graph needs input_ids [batch, token] or inputs_embeds [batch, token, width]")
        axes = Axes(batch=len(tokens), token=_covered(binding, tokens.shape[1], 0 if self._two_halves else past))
        axes.check("the graph", graph.present, "#batch entity")
        axes.check("binding", binding, "batch token entity")
        axes.check("key_binding", key_binding, "batch token entity")
        if decoder_binding is not None:
            given = (inputs.get(name) for name in ("decoder_input_ids", "decoder_inputs_embeds", "labels"))
            decoded = _covered(decoder_binding, next((x.shape[1] for x in given if x is not None), 1), past)
            sizes = Axes(batch=len(tokens), token=decoded, entity=binding.shape[2])
            sizes.check("decoder_binding", decoder_binding, "batch token entity")
            decoder_binding = decoder_binding.to(self.strength)
        graphs, entities = graph.present.shape
        if graphs * max(self.strength.shape[1:]) * entities**2 > MAX_ENTRIES:
            raise InputError(
                f"{graphs} graphs of {entities:,} entities are too large: graphs × heads × entities² may be at most "
                f"{MAX_ENTRIES:,}; keep only the entities that the text mentions"
            )
        key_binding = binding if key_binding is None else key_binding
        query, key, relations = (x.to(self.strength) for x in (binding, key_binding, graph.dense()))
        return Structure(query, key, relations, self.strength, self._roles, past, decoder_binding)


def _covered(binding: Tensor, tokens: int, past: int | Tensor) -> int:
    """How many tokens a binding must have. A compiled graph cannot read a static cache's length, and takes any."""
    if not isinstance(past, Tensor):
        return past + tokens
    given = binding.shape[1] if binding.ndim == 3 else 0
    return max(given, tokens + (0 if torch.compiler.is_compiling() else int(past)))


def _check_type(name: str, given: object, expected: type) -> None:
    if given is not None and not isinstance(given, expected):
        raise InputError(f"{name} must be a {expected.__name__}, but is a {type(given).__name__}")
