"""Attention by content alone, as the baselines use it: among the candidates, or over one candidate's past."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from tensegra.errors import InputError
from tensegra.workspace.attention import ContentAttention, remember

_LONGEST_WAVE = 1000.0


def check_heads(width: int, heads: int) -> None:
    """Rotary positions turn a head's channels in pairs."""
    if width % (2 * heads):
        raise InputError(f"width must be a multiple of twice heads, but {width} is not a multiple of {2 * heads}")


class PlainAttention(ContentAttention):
    """Attention by content alone, as the baselines use it: `among` the candidates, or `back` over each one's past."""

    # `back` is not compiled: it is given the microstep and a growing cache, and would be compiled again for each.
    autocast_methods = ("among", "back")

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


def _rotate(x: Tensor, position: int) -> Tensor:
    real, imaginary = x.chunk(2, -1)
    pairs = real.shape[-1]
    angle = position * _LONGEST_WAVE ** -(torch.arange(pairs, device=x.device) / pairs)
    cos, sin = angle.cos().to(x), angle.sin().to(x)
    return torch.cat([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
