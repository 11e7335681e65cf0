"""The attention baseline: a pre-norm transformer with no relation bias."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from tensegra.agents.baseline import Baseline, PlainAttention, check_heads
from tensegra.options import check_ranges
from tensegra.rollout import Context, Site, Spec
from tensegra.taps import Tap
from tensegra.workspace.config import MAX_DEPTH, MAX_HISTORY, MAX_WIDTH
from tensegra.workspace.flops import row_flops
from tensegra.workspace.perception import feed_forward


@dataclass(frozen=True)
class TransformerConfig:
    """The size of a `TransformerAgent`."""

    width: int = 64
    depth: int = 2
    """Blocks, each with its own weights."""
    heads: int = 4
    history: int = 32
    """Where it attends over time: how many past microsteps it keeps, beside the first."""

    def __post_init__(self) -> None:
        check_ranges(self, width=(1, MAX_WIDTH), depth=(1, MAX_DEPTH), heads=(1, MAX_WIDTH), history=(1, MAX_HISTORY))
        check_heads(self.width, self.heads)


class _Block(nn.Module):
    def __init__(self, width: int, attention: PlainAttention) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.attention = attention
        self.feed_forward = feed_forward(width)
        self.residual = Tap()


class TransformerAgent(Baseline):
    """A transformer, as a baseline for the workspace agent.

    Where candidates depend on one another, it attends among them and feeds its output back at the next microstep.

    Elsewhere it is a causal transformer over time, with a bounded cache.
    """

    def __init__(self, spec: Spec, config: TransformerConfig | None = None) -> None:
        config = config or TransformerConfig()
        super().__init__(spec, config.width, config.depth, config.heads)
        self.config = config
        self._blocks = [_Block(config.width, self.attention(config.width, config.heads)) for _ in range(config.depth)]
        self.blocks = nn.ModuleList(self._blocks)
        self.norm = nn.LayerNorm(config.width)
        # Rotary positions are relative, and cannot say which microstep was the first.
        self.start = nn.Parameter(torch.randn(config.width))
        self._dense_flops = row_flops(*(block.feed_forward for block in self._blocks))

    @property
    def priors(self) -> tuple[str, ...]:
        if self.joint:
            return ("each token's output is added to its next input",)
        return (f"attention reaches the first observation and the last {self.config.history}, with rotary positions",)

    def advance(
        self,
        inputs: Float[Tensor, "batch row width"],
        present: Bool[Tensor, "batch row"],
        memory: tuple[Tensor, ...] | None,
        context: Context,
    ) -> tuple[Float[Tensor, "batch row width"], tuple[Tensor, ...], Tensor | int]:
        x = inputs + (self.start if memory is None else memory[0] if self.joint else 0)
        caches = []
        flops: Tensor | int = self._dense_flops
        for layer, block in enumerate(self._blocks):
            keys: Tensor | int
            if self.joint:
                read, keys = block.attention.among(block.norm(x), present), present.sum(1)
            else:
                past = None if memory is None else memory[layer]
                read, cache = block.attention.back(block.norm(x), past, context.microstep, self.config.history)
                caches.append(cache)
                keys = cache.shape[-2]
            x = x + read
            x, flops = block.residual(x + block.feed_forward(x)), flops + block.attention.flops(keys)
        state = context.site(Site.WORKSPACE, self.norm(x))
        return state, (state,) if self.joint else tuple(caches), flops
