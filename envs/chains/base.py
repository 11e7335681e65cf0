"""The frozen language model, loaded once a process from JSON and safetensors alone."""

from copy import deepcopy
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from torch import Tensor, nn
from transformers import Cache, PreTrainedTokenizerFast
from transformers.pytorch_utils import Conv1D

from tensegra.errors import InputError
from tensegra.pretrained import StructuralTransformer
from tensegra.pretrained.generation import CACHE
from tensegra.pretrained.loading import read_model

from .names import NAMES
from .task import RELATION

_FILES = ["config.json", "tokenizer.json", "model*.safetensors", "model.safetensors.index.json"]


class FirstLayer:
    """A causal model cut after its first layer. It shares the model's weights, and none of its later hooks."""

    def __init__(self, model: nn.Module) -> None:
        self.model = deepcopy(model, {id(weight): weight for weight in model.parameters()})
        self.layers = next(part for part in self.model.modules() if isinstance(part, nn.ModuleList))
        del self.layers[1:]

    def read(self, tokens: Tensor, cache: Cache | None = None) -> tuple[Tensor, Cache]:
        """The states `[batch, token, width]` of tokens that follow those in the cache, and the longer cache.

        They are taken before the model's final norm, whose gains suit the last layer only.
        """
        outputs: list[Any] = []
        with self.layers[0].register_forward_hook(lambda layer, inputs, output: outputs.append(output)):
            cache = self.model(tokens, use_cache=True, **{CACHE: cache})[CACHE]
        return outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0], cache


@dataclass(frozen=True, eq=False)
class Base:
    """The frozen model and its tokenizer. It is no module, so it stays out of a predictor's weights and of `train`."""

    body: StructuralTransformer
    """Without the language-modelling head."""
    tokenizer: PreTrainedTokenizerFast
    name_tokens: Tensor
    name_head: Tensor
    """The head's rows for `NAMES`, with its bias as a last column: no other logit is ever needed."""
    projections: dict[nn.Module, tuple[int, int]]
    """The linear maps of the attention layers, with their numbers of inputs and outputs."""
    reader: FirstLayer
    """It has no adapter and no bias, and its states are what is grounded."""
    name_states: Tensor
    """`[name, width]`: the reader's state at each of `NAMES`, read alone on a new line."""


@lru_cache(maxsize=2)
def load_base(source: str, revision: str | None, device: torch.device) -> Base:
    """Load a model from a folder, or with a `revision` from the Hub. Torch's random state is left as it was."""
    folder = Path(source).expanduser() if revision is None else _download(source, revision)
    if not (folder / "tokenizer.json").is_file():
        raise InputError(f"base {source} has no tokenizer.json; give a model's folder, or a Hub id and a revision")
    with torch.random.fork_rng(devices=[]):
        model: Any = read_model(folder)
    model.requires_grad_(False).to(device, torch.float32)
    head = model.get_output_embeddings()
    if not model.can_generate() or not isinstance(head, nn.Linear):
        raise InputError(f"base {source} is a {type(model).__name__}, not a causal language model")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))  # type: ignore[no-untyped-call]
    pieces = tokenizer([f" {name}" for name in NAMES], add_special_tokens=False)["input_ids"]
    for name, ids in zip(NAMES, pieces, strict=True):
        if len(ids) != 1 or pieces.count(ids) > 1:
            raise InputError(f"base {source} has no token of its own for the name {name}")
    tokens = torch.tensor(pieces, device=device)[:, 0]
    bias = head.weight.new_zeros(len(tokens)) if head.bias is None else head.bias[tokens]
    reader = FirstLayer(model.base_model)
    line = torch.tensor(tokenizer("\n", add_special_tokens=False)["input_ids"], dtype=torch.long, device=device)
    alone = torch.cat([line.expand(len(tokens), -1), tokens[:, None]], 1)
    name_states = reader.read(alone)[0][:, -1]
    body = StructuralTransformer(model.base_model, [RELATION]).requires_grad_(False)
    projections: dict[nn.Module, tuple[int, int]] = {
        part: (part.nx, part.nf) if isinstance(part, Conv1D) else (part.in_features, part.out_features)
        for layer in body.layers
        for part in layer.modules()
        if isinstance(part, Conv1D | nn.Linear)
    }
    name_head = torch.cat([head.weight[tokens], bias[:, None]], 1)
    return Base(body, tokenizer, tokens, name_head, projections, reader, name_states)


def _download(source: str, revision: str) -> Path:
    try:
        return Path(snapshot_download(source, revision=revision, allow_patterns=_FILES))
    except (HfHubHTTPError, OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"cannot fetch base {source} at revision {revision} (a folder takes revision=null): {cause}"
        ) from None
