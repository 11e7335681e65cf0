"""Switches one model over to structural attention, after finding out whether it can take it."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from tensegra.errors import InputError
from tensegra.pretrained.interface import IMPLEMENTATION, KEYWORD, Census, ask_for_weights


def install(model: PreTrainedModel) -> tuple[tuple[nn.Module, ...], int]:
    """Give the attention layers in the order that they run, and their heads. A refused model is left as it was."""
    _check_architecture(model)
    # The implementation is a field of the config, and models built from one config object share that object.
    shared, own = model.config, deepcopy(model.config)
    holders: list[Any] = [module for module in model.modules() if getattr(module, "config", None) is shared]
    for module in holders:
        module.config = own
    try:
        model.set_attn_implementation(IMPLEMENTATION)
        layers = _layers(model)
    except BaseException:
        for module in holders:
            module.config = shared
        raise
    for part in model.modules():
        if isinstance(part, PreTrainedModel):
            part.register_forward_pre_hook(ask_for_weights, with_kwargs=True)
    return layers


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
    if model.config.is_encoder_decoder or getattr(model.config, "add_cross_attention", False):
        raise InputError(f"{name} is an encoder-decoder or has cross-attention; give an encoder or a decoder alone")
    if model.main_input_name != "input_ids":
        raise InputError(f"{name} reads {model.main_input_name}; only models of text are supported")
    if any(isinstance(part, PreTrainedModel) and part.config is not model.config for part in model.modules()):
        raise InputError(f"{name} joins several models; give its language model alone")
    if not model._can_set_attn_implementation():
        raise InputError(f"{name} bypasses transformers' AttentionInterface, so a graph would be ignored")
    if getattr(model.config, "attn_logit_softcapping", None):
        raise InputError(f"{name} uses soft-capping of attention logits, which structural attention does not support")
    if not model._supports_sdpa:
        raise InputError(f"{name} does not support scaled dot-product attention, on which structural attention builds")


def _layers(model: PreTrainedModel) -> tuple[tuple[nn.Module, ...], int]:
    """Run two tokens through the model: nothing short of that shows that a keyword reaches every layer."""
    name, census = type(model).__name__, Census()
    tokens = torch.ones(1, 2, dtype=torch.long, device=model.device)
    with torch.no_grad(), evaluating(model):
        model.base_model(input_ids=tokens, attention_mask=tokens, **{KEYWORD: census})
    if len(census.calls) < (depth := getattr(model.config, "num_hidden_layers", 1)):
        raise InputError(
            f"only {len(census.calls)} of the {depth} layers of {name} hand their arguments to transformers' "
            "AttentionInterface, so the others would ignore a graph"
        )
    heads = sorted({count for _, count in census.calls})
    if len(heads) != 1:
        raise InputError(f"the layers of {name} must have equally many heads, but have {heads}")
    return tuple(dict(census.calls)), heads[0]
