"""Runs a range of a language model's layers: the frozen ones through the cache, and the others with trained weights.

The model's own `forward` always runs, so that it makes its own masks and position encodings. A layer below the range
hands on the states that are given, and the first layer above it stops the pass.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import cache, cached_property, partial
from typing import Any, NoReturn, Self

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.func import functional_call
from torch.nn.utils.rnn import pad_sequence
from transformers.pytorch_utils import Conv1D

from tensegra.attention.forms import without_cudnn_attention
from tensegra.batches import CPU
from tensegra.errors import InputError, install_command
from tensegra.pretrained.cache import StateCache, Tokens
from tensegra.pretrained.installation import install
from tensegra.pretrained.interface import KEYWORD, Role, Structure
from tensegra.pretrained.loading import TextModel
from tensegra.taps import Tap, is_hooked, with_rows
from tensegra.user_code import explain

BATCH_TOKENS = 1024
"""The model takes about this many at a time."""

States = Float[Tensor, "batch token hidden"]


class Backbone:
    """A view of a model up to `layer`, whose first `frozen` layers are cached.

    It is no module and holds nothing that is trained: `run` is handed those weights. So an agent's state dict leaves
    it out, and an agent's copies share it. Its tensors are the `TextModel`'s own, unless they are moved or rounded.
    """

    def __init__(self, base: TextModel, layer: int | None, trained: int | None, *, rounds: bool) -> None:
        """`trained` counts the top layers that run with gradients, and is None if the embeddings do too."""
        views: dict[int, Any] = {id(w): nn.Parameter(w.data, requires_grad=False) for w in base.model.parameters()}
        self.base, self.model, self.rounds = base, deepcopy(base.model, views), rounds
        self.depth: int = getattr(self.model.config, "num_hidden_layers", 1)
        lists = (part for part in self.model.modules() if isinstance(part, nn.ModuleList) and len(part) == self.depth)
        self.layers: list[Any] = list(next(lists, ()))
        """Empty if the model has no list of them, as when one layer is applied again and again."""
        self.layer = self.depth if layer is None else layer
        if not 1 <= self.layer <= self.depth:
            raise InputError(f"{base.source} has {self.depth} layers, so layer must be from 1 to that; got {layer}")
        if (trained or 0) > self.layer:
            raise InputError(f"{base.source} is read after {self.layer} layers, so {trained} cannot be tuned or biased")
        self.frozen = 0 if trained is None else self.layer - trained
        self.biased: dict[nn.Module, Role] = {}
        self.shortcut = False
        """Whether training runs the biased layer for the bound tokens alone. See `_run_bound`."""
        self._exact = {weight: weight.data for weight in self.model.parameters()}
        self._starts: dict[str, Tensor] = {}
        self._device: torch.device | None = None
        self.dtype = torch.float32
        """Of its matrix products, on the device where it last ran."""
        self._extras: tuple[Any, ...] | None = None
        self.hidden = self._probe(whole=trained is None)
        matrices = (weight for weight in self.weights_in(0).values() if weight.ndim > 1)
        self.flops_per_token = 2 * sum(weight.numel() for weight in matrices)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def weights_in(self, first: int | None) -> dict[str, Tensor]:
        """The weights of the layers from `first` up to the one that is read. With None, the embeddings' too."""
        inside, above = (set(nn.ModuleList(part).parameters()) for part in self._split(first or 0))
        named = self.model.named_parameters()
        return {name: weight for name, weight in named if (weight not in above if first is None else weight in inside)}

    def adapt(self, first: int, rank: int) -> dict[str, Tensor]:
        """Give LoRA to each projection of the layers from `first` on. Returns the adapters' initial weights."""
        try:
            from peft import LoraConfig, inject_adapter_in_model
        except ModuleNotFoundError:
            raise InputError(f"lora needs peft: {install_command('hf')}") from None
        inside = set(nn.ModuleList(self._split(first)[0]).modules())
        targets = {name: part for name, part in self.model.named_modules() if part in inside and _projects(part)}
        transposed = any(isinstance(part, Conv1D) for part in targets.values())
        config = LoraConfig(r=rank, lora_alpha=rank, target_modules=list(targets), fan_in_fan_out=transposed)
        try:
            inject_adapter_in_model(config, self.model)
        except ValueError as error:
            raise InputError(f"PEFT cannot adapt {self.base.source} ({explain(error)}); leave lora at 0") from None
        return {name: weight.data for name, weight in self.model.named_parameters() if weight not in self._exact}

    def bias(self, layers: int, relations: Sequence[str]) -> int:
        """Let a graph bias so many of the top layers. Returns their number of heads."""
        if layers > self.layer:
            raise InputError(f"{self.base.source} is read after {self.layer} layers, so {layers} cannot be biased")
        attention, heads = install(self.model, relations)
        self.biased = dict(list(attention.items())[: self.layer][-layers:])
        self.shortcut = 0 < self.frozen == self.layer - layers == self.layer - 1 and self._mixes_only_by_attention()
        return heads

    @cached_property
    def sites(self) -> dict[str, nn.Module]:
        """The modules up to the layer that is read, by name. A layer with no graph bias has no site for one."""
        above = set(nn.ModuleList(self._split(0)[1]).modules())
        unbiased = (child for part in self.model.modules() if part not in self.biased for child in part.children())
        above |= {tap for tap in unbiased if isinstance(tap, Tap) and tap.kind == "relation"}
        return {name: part for name, part in self.model.named_modules() if name and part not in above}

    @cached_property
    def _cached_sites(self) -> set[nn.Module]:
        """Those whose work the cache stands in for."""
        uncached = nn.ModuleList(self.layers[self.frozen : self.layer]).modules()
        return set(self.sites.values()).difference(uncached)

    @torch.inference_mode(False)
    def start_of(self, name: str, device: torch.device) -> Tensor:
        """A weight as it was pretrained, in float32."""
        self._place(device)
        if name not in self._starts:
            self._starts[name] = self._exact[self.model.get_parameter(name)].to(device)
        return self._starts[name]

    def cached(self, texts: Sequence[Tokens], device: torch.device) -> list[Tensor]:
        """Each text's states after the frozen layers, on the CPU. Those that are not yet cached are encoded."""
        self._place(device)
        return self._cache(self.frozen).states(texts, partial(self._encode, self.frozen, None))

    def run(
        self,
        texts: Sequence[Tokens],
        device: torch.device,
        weights: Mapping[str, Tensor],
        structure: Structure | None,
        *,
        dropout: bool,
    ) -> Float[Tensor, "packed hidden"]:
        """The float32 states after `layer`, text after text. `weights` replace the model's own, by name.

        Under an intervention the texts are one batch, in order. One in the frozen layers bypasses the cache.
        """
        self._place(device)
        hooked = [part for part in self.sites.values() if is_hooked(part)]
        frozen = self.cached(texts, device) if self.frozen and self._cached_sites.isdisjoint(hooked) else []
        if frozen and self.frozen == self.layer:
            return torch.cat(frozen).to(device).float()
        for part in self._split(self.frozen)[0]:
            part.train(dropout)
        if (
            self.shortcut
            and not hooked
            and structure is not None
            and torch.is_grad_enabled()
            and not (weights or dropout)
        ):
            return self._run_bound(texts, frozen, structure, device)
        weights = {name: weight.to(self.model.get_parameter(name).dtype) for name, weight in weights.items()}
        found: dict[int, Tensor] = {}
        for rows in [list(range(len(texts)))] if hooked else _batches(texts):
            below = _padded([frozen[row] for row in rows], device) if frozen else None
            graph = {} if structure is None else {KEYWORD: structure.of(rows)}
            states = self._pass([texts[row] for row in rows], self.layer, below, weights, **graph)
            found |= {row: one[: len(texts[row])] for row, one in zip(rows, states.unbind(), strict=True)}
        return torch.cat([found[row] for row in range(len(texts))]).float()

    def _run_bound(
        self, texts: Sequence[Tokens], frozen: list[Tensor], structure: Structure, device: torch.device
    ) -> Float[Tensor, "packed hidden"]:
        """`run`, where the top layer is biased and nothing is tuned.

        The bias changes what a token reads only if the token is bound. So the other tokens' states come from a cache,
        and what follows the attention, which is most of a layer's work, runs for the bound tokens alone.
        """
        encode = partial(self._encode, self.layer, dict(zip(texts, frozen, strict=True)))
        states = torch.cat(self._cache(self.layer).states(texts, encode)).to(device).float()
        starts = torch.tensor([0, *map(len, texts)], device=device).cumsum(0)
        places, given, read = [], [], []
        for rows in _batches(texts):
            below, part = _padded([frozen[row] for row in rows], device), structure.of(rows)
            attended, *others = self._attended([texts[row] for row in rows], below, **{KEYWORD: part})
            text, token = part.query_binding.any(-1).nonzero().T
            places.append(starts[rows][text] + token)
            given.append(below[text, token])
            read.append(attended[text, token])
        if not len(bound := torch.cat(places)):
            return states
        return states.index_copy(0, bound, self._after_attention(torch.cat(given), torch.cat(read), others).float())

    def _attended(self, texts: Sequence[Tokens], below: States, **inputs: Any) -> Any:
        """All that the biased attention returns."""
        with next(iter(self.biased)).register_forward_hook(lambda module, args, output: _stop(output)):
            return self._pass(texts, self.layer, below, **inputs)

    def _after_attention(self, given: Tensor, read: Tensor, others: Sequence[Any]) -> Float[Tensor, "token hidden"]:
        """The biased layer's output, for tokens that were `given` to it and have `read` this. Each goes as one text."""
        with _standing_in(dict.fromkeys(self.biased, lambda *args, **kwargs: (read[:, None], *others))):
            return self._pass([(1,)] * len(given), self.layer, given[:, None])[:, 0]

    @torch.no_grad()
    def _mixes_only_by_attention(self) -> bool:
        """Whether `_run_bound` is right. It is not for a layer that also has a convolution or a recurrence."""
        texts = [(1, 2, 3)]
        attended, *others = self._attended(texts, below := self._pass(texts, self.frozen))
        apart = self._after_attention(below[0], attended[0], others)
        return torch.allclose(apart, self._pass(texts, self.layer, below)[0], atol=1e-4, rtol=1e-4)

    def _split(self, first: int) -> tuple[list[Any], list[Any]]:
        """The modules from layer `first` up to the one that is read, and those above."""
        return (self.layers[first : self.layer], self.layers[self.layer :]) if self.layers else ([self.model], [])

    @torch.inference_mode(False)
    def _place(self, device: torch.device) -> None:
        """Autocast would round a frozen matrix again at every call, so those are rounded here, once."""
        if device == self._device:
            return
        self._device, self._starts = device, {}
        self.dtype = torch.bfloat16 if self.rounds and _has_bfloat16(device) else torch.float32
        used = nn.ModuleList(self._split(0)[0])
        matrices = {part.weight for part in used.modules() if _projects(part)}
        self.model.to(device)
        for weight, exact in self._exact.items():
            weight.data = exact.to(device, self.dtype if weight in matrices else exact.dtype)
        self._cache = cache(
            partial(StateCache, self.base.revision + "-own-code" * self.base.own_code, dtype=self.dtype)
        )

    def _encode(
        self, stop: int, frozen: Mapping[Tokens, Tensor] | None, texts: list[Tokens]
    ) -> Iterator[dict[Tokens, Tensor]]:
        for rows in _batches(texts):
            batch = [texts[row] for row in rows]
            below = _padded([frozen[text] for text in batch], self._device or CPU) if frozen else None
            with torch.no_grad():
                states = self._pass(batch, stop, below).to(CPU, self.dtype)
            yield {text: row[: len(text)].clone() for text, row in zip(batch, states, strict=True)}

    def _pass(
        self,
        texts: Sequence[Tokens],
        stop: int,
        states: States | None = None,
        weights: Mapping[str, Tensor] | None = None,
        **inputs: Any,
    ) -> States:
        """The states after `stop` layers. Given those after the frozen layers, only the rest are run."""
        device, padding = self._device or CPU, self.base.tokenizer.pad_token_id or 0
        tokens = pad_sequence([torch.tensor(text) for text in texts], batch_first=True, padding_value=padding)
        mask = torch.arange(tokens.shape[1]) < torch.tensor([len(text) for text in texts])[:, None]
        inputs |= {"input_ids": tokens.to(device), "attention_mask": mask.long().to(device)}
        if getattr(self.model.config, "use_cache", False):
            inputs["use_cache"] = False
        stand_ins: dict[nn.Module, Callable[..., Any]] = dict.fromkeys(self.layers[stop : stop + 1], _stop)
        if states is not None:
            stand_ins |= self._skips(states)
        try:
            rounding = torch.autocast(device.type, torch.bfloat16, self.dtype == torch.bfloat16)
            with _standing_in(stand_ins), rounding, without_cudnn_attention(device), with_rows(mask):
                found: Tensor = functional_call(self.model, dict(weights or {}), (), inputs, tie_weights=bool(weights))[
                    0
                ]
        except _Reached as reached:
            found = reached.args[0]
        return found

    def _skips(self, states: States) -> dict[nn.Module, Callable[..., Any]]:
        """Stand-ins for the frozen layers. The first runs if it hands more on, as T5's does its position bias."""
        extras = self._extras

        def skip(*args: Any, **kwargs: Any) -> Any:
            return states if extras is None else (states, *extras)

        def first(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            nonlocal extras
            extras = forward(*args, **kwargs)[1:]
            return skip()

        skips: dict[nn.Module, Callable[..., Any]] = dict.fromkeys(self.layers[: self.frozen], skip)
        if any(extra is not None for extra in extras or ()):
            skips[self.layers[0]] = partial(first, self.layers[0].forward)
        return skips

    @torch.no_grad()
    def _probe(self, whole: bool) -> int:
        """The width of the states, after seeing on two short texts that the model can be cut where it is to be."""
        source, texts = self.base.source, [(1, 2, 3), (3, 2)]
        cut = self.layer < self.depth or not (whole or self.frozen == self.layer)
        cure = "leave layer at null, and tuned at 0 or all"
        if cut and not self.layers:
            raise InputError(f"{source} has no list of layers at which to cut it; {cure}")

        def note(module: nn.Module, args: Any, output: Any) -> None:
            self._extras = None if isinstance(output, Tensor) else tuple(output[1:])

        try:
            with (self.layers or [self.model])[0].register_forward_hook(note):
                expected = found = below = self._pass(texts, self.layer)
            if 0 < self.frozen < self.layer:
                below = self._pass(texts, self.frozen)
                found = self._pass(texts, self.layer, below)
        except Exception as error:
            raise InputError(f"{source} is not supported: it fails on tokens alone ({explain(error)})") from error
        if {expected.shape[:-1], below.shape[:-1]} != {(2, 3)} or not torch.allclose(found, expected, atol=1e-4):
            raise InputError(f"{source} does not pass one state a token from layer to layer" + f"; {cure}" * cut)
        return expected.shape[-1]


class _Reached(Exception):
    """Ends a pass, and carries what it has come to."""


def _stop(hidden_states: Tensor, *args: Any, **kwargs: Any) -> NoReturn:
    raise _Reached(hidden_states)


@contextmanager
def _standing_in(forwards: Mapping[nn.Module, Callable[..., Any]]) -> Iterator[None]:
    for layer, forward in forwards.items():
        layer.forward = forward
    try:
        yield
    finally:
        for layer in forwards:
            del layer.forward


def _batches(texts: Sequence[Tokens]) -> Iterator[list[int]]:
    """The indices of texts of about one length, so that little is spent on padding."""
    order, start = sorted(range(len(texts)), key=lambda row: -len(texts[row])), 0
    while start < len(order):
        end = start + max(1, BATCH_TOKENS // len(texts[order[start]]))
        yield order[start:end]
        start = end


def _padded(states: list[Tensor], device: torch.device) -> States:
    return pad_sequence(states, batch_first=True).to(device).float()


def _projects(part: nn.Module) -> bool:
    return isinstance(part, nn.Linear | Conv1D)


def _has_bfloat16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
