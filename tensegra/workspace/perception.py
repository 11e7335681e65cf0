"""The stock perception: from an observation to tokens."""

from jaxtyping import Float
from torch import Tensor, nn

from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Verdict
from tensegra.workspace.flops import costs, row_wise


def public_inputs(
    spec: Spec, returns: str = "each return as it arrives", *, edge_features: bool = True
) -> tuple[str, ...]:
    """What a neural agent reads in this environment, for its contract."""
    inputs = {
        "token features": True,
        "identity keys": spec.key_width,
        "the relation graph": spec.relations,
        "edge features": spec.edge_features and edge_features,
        "verdicts": spec.gated or spec.arity,
        returns: spec.return_width,
    }
    return tuple(name for name, given in inputs.items() if given)


def feed_forward(width: int) -> nn.Sequential:
    """The branch of a pre-norm residual block."""
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU(), nn.Linear(2 * width, width))


class Perception(nn.Module):
    """Embeds each candidate's features and its last verdict. Keys are left out: their values mean nothing.

    `blocks` residual layers follow. They are for flat observations, in which one token holds the whole problem.
    """

    reads_locally = True

    def __init__(self, spec: Spec, width: int, blocks: int = 0) -> None:
        super().__init__()
        self.features = nn.Linear(spec.features, width)
        self.verdicts = nn.Embedding(len(Verdict), width)
        nn.init.normal_(self.features.weight, std=max(0.1, 2 / spec.features**0.5))
        nn.init.zeros_(self.verdicts.weight)
        self.blocks = nn.ModuleList(feed_forward(width) for _ in range(blocks))

    @costs(row_wise)
    def forward(self, observation: Observation) -> Float[Tensor, "batch candidate width"]:
        tokens: Tensor = self.features(observation.features)
        if observation.verdicts is not None:
            tokens = tokens + self.verdicts(observation.verdicts)
        for block in self.blocks:
            tokens = tokens + block(tokens)
        return tokens
