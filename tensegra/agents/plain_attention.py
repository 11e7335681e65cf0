"""Attention by content alone, as the baselines use it: among the candidates, or over one candidate's past."""

import torch
from einops import rearrange
from jaxtyping import Bool, Float
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from tensegra.agents.flops import row_flops
from tensegra.errors import InputError
from tensegra.workspace.history import remember

_LONGEST_WAVE = 1000.0


def check_heads(width: int, heads: int) -> None:
    """Rotary positions turn a head's channels in pairs."""
    if width % (2 * heads):
        raise InputError(f"width must be a multiple of twice heads, but {width} is not a multiple of {2 * heads}")


class PlainAttention(nn.Module):
    """Multi-head attention with no bias and no mask but padding."""

    autocast_methods = ("among", "back")
    # `back` is given the microstep and a growing cache, and would be compiled again for each.
    compiled_methods = ("among",)

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.output = nn.Linear(width, width, bias=False)

    def among(
        self, x: Float[Tensor, "batch candidate width"], present: Bool[Tensor, "batch candidate"]
    ) -> Float[Tensor, "batch candidate width"]:
        """Every candidate reads every other. Logits grow with their log count, as the workspace agent's do."""
        q, k, v = rearrange(self.qkv(x), "b c (role h d) -> role b h c d", role=3, h=self.heads)
        q = q * (1 + present.sum(1).clamp(min=1).log()).to(q)[:, None, None, None]
        mixed = scaled_dot_product_attention(q, k, v, present[:, None, None])
        read: Tensor = self.output(rearrange(mixed, "b h c d -> b c (h d)"))
        return read

    def back(
        self,
        x: Float[Tensor, "batch candidate width"],
        cache: Float[Tensor, "batch candidate head old pair"] | None,
        microstep: int,
        span: int,
    ) -> tuple[Float[Tensor, "batch candidate width"], Float[Tensor, "batch candidate head new pair"]]:
        """One step of causal attention with rotary positions, over the first microstep and the last `span`."""
        projected = self.qkv(x).unflatten(-1, (3, self.heads, -1))
        q, k = _rotate(projected[:, :, :2], microstep).unbind(2)
        cache = remember(cache, torch.cat([k, projected[:, :, 2]], -1), span)
        keys, values = cache.flatten(0, 1).chunk(2, -1)
        mixed = scaled_dot_product_attention(q.flatten(0, 1)[:, :, None], keys, values)
        return self.output(mixed.reshape(x.shape)), cache

    def flops(self, keys: Tensor | int) -> Tensor | int:
        """For one query that reads this many keys."""
        return row_flops(self) + 4 * self.output.in_features * keys


def _rotate(x: Tensor, position: int) -> Tensor:
    real, imaginary = x.chunk(2, -1)
    pairs = real.shape[-1]
    angle = position * _LONGEST_WAVE ** -(torch.arange(pairs, device=x.device) / pairs)
    cos, sin = angle.cos().to(x), angle.sin().to(x)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
