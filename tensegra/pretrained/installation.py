"""Switches one model over to structural attention, after finding out whether it can take it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from tensegra.attention.taps import head_taps
from tensegra.errors import InputError
from tensegra.pretrained.interface import IMPLEMENTATION, KEYWORD, Census, Role, ask_for_weights
from tensegra.taps import Tap


def install(model: PreTrainedModel, relations: Sequence[str]) -> tuple[dict[nn.Module, Role], int]:
    """Give the attention layers in the order that they run, and their heads. Each gains its three sites.

    A refused model is left as it was.
    """
    _check_architecture(model)
    # The implementation is a field of the config, and models built from one config object share that object.
    parts = [part for part in model.modules() if isinstance(part, PreTrainedModel)]
    own = {id(part.config): deepcopy(part.config) for part in parts}
    shared: dict[Any, Any] = {one: one.config for one in model.modules() if id(getattr(one, "config", None)) in own}
    for module, config in shared.items():
        module.config = own[id(config)]
    try:
        for part in parts:  # Each half of T5 has a config of its own.
            part.set_attn_implementation(IMPLEMENTATION)
        layers, heads = _layers(model)
    except BaseException:
        for module, config in shared.items():
            module.config = config
        raise
    for part in parts:
        part.register_forward_pre_hook(ask_for_weights, with_kwargs=True)
    for layer in layers:
        layer.relation_bias = Tap(relations=relations)
        layer.pattern, layer.head_output = head_taps(heads)
    return layers, heads


def has_two_halves(model: Any) -> bool:
    """Whether it has an encoder and a decoder. The config of one half alone may still say so."""
    return bool(model.config.is_encoder_decoder) and model not in (model.get_encoder(), model.get_decoder())


def short_inputs(model: PreTrainedModel, length: int) -> dict[str, Tensor]:
    """So many tokens for the model, and one more for its decoder if it has two halves."""
    tokens = torch.arange(1, length + 2, device=model.device)[None]
    return {"input_ids": tokens[:, :-1]} | ({"decoder_input_ids": tokens} if has_two_halves(model) else {})


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each module is in the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    model.train(False)
    try:
        yield
    finally:
        for module, training in modes:
            module.training = training


def _check_architecture(model: object) -> None:
    name = type(model).__name__
    if not isinstance(model, PreTrainedModel):
        raise InputError(f"expected a transformers PreTrainedModel, but got {name}")
    if getattr(model.config, "add_cross_attention", False) and not has_two_halves(model):
        raise InputError(f"{name} has cross-attention but no encoder; give an encoder, a decoder or a model like T5")
    if model.main_input_name != "input_ids":
        raise InputError(f"{name} reads {model.main_input_name}; only models of text are supported")
    if len({type(part.config) for part in model.modules() if isinstance(part, PreTrainedModel)}) > 1:
        raise InputError(f"{name} joins several models; give its language model alone")
    if not model._can_set_attn_implementation():
        raise InputError(f"{name} bypasses transformers' AttentionInterface, so a graph would be ignored")
    if getattr(model.config, "attn_logit_softcapping", None):
        raise InputError(f"{name} uses soft-capping of attention logits, which structural attention does not support")
    if not model._supports_sdpa:
        raise InputError(f"{name} does not support scaled dot-product attention, on which structural attention builds")


def _layers(model: PreTrainedModel) -> tuple[dict[nn.Module, Role], int]:
    """Run two tokens through the model: nothing short of that shows that a keyword reaches every layer."""
    name, census = type(model).__name__, Census()
    inputs = short_inputs(model, 2)
    with torch.no_grad(), evaluating(model):
        model.base_model(**inputs, attention_mask=torch.ones_like(inputs["input_ids"]), **{KEYWORD: census})
    known = {(3, 3): Role.DECODER, (3, 2): Role.CROSS} if has_two_halves(model) else {}
    roles = [known.get((queries, keys), Role.TEXT) for _, _, queries, keys in census.calls]
    if known and not 0 < roles.count(Role.DECODER) == roles.count(Role.CROSS):
        raise InputError(f"the decoder of {name} does not hand its arguments to transformers' AttentionInterface")
    if roles.count(Role.TEXT) < (depth := getattr(model.config, "num_hidden_layers", 1)):
        raise InputError(
            f"only {roles.count(Role.TEXT)} of the {depth} layers of {name} hand their arguments to transformers' "
            "AttentionInterface, so the others would ignore a graph"
        )
    heads = sorted({count for _, count, _, _ in census.calls})
    if len(heads) != 1:
        raise InputError(f"the layers of {name} must have equally many heads, but have {heads}")
    return {call[0]: role for call, role in zip(census.calls, roles, strict=True)}, heads[0]
