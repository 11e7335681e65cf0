"""Follow a chain of named people from its head, among other chains as long."""

from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
from jaxtyping import Float, Int64
from torch import Tensor
from torch.nn.functional import cross_entropy

from tensegra.batches import batched
from tensegra.errors import InputError
from tensegra.rollout import Directions, Episodes, Examples, Spec, Split, Variable

from .names import NAMES

RELATION = "next"
POOL = len(NAMES) // 2
_END = -1


@dataclass(frozen=True)
class ChainsConfig:
    """Each episode has `chains` disjoint chains of `hops` edges, and asks for one of them."""

    hops: int = 3
    chains: int = 2
    edges: Literal["intact", "permuted", "withheld"] = "intact"
    """What the predictor is given: the true edges, the same chains over shuffled people, or none."""

    def __post_init__(self) -> None:
        if self.hops < 1 or self.chains < 2:
            raise InputError(f"hops must be at least 1 and chains at least 2, got {self.hops} and {self.chains}")
        if self.people > POOL:
            raise InputError(f"chains × (hops + 1) must be at most {POOL}, the names available, got {self.people}")

    @property
    def people(self) -> int:
        """The number of people in an episode."""
        return self.chains * (self.hops + 1)


@batched
class ChainsInputs:
    """What a predictor is given. People and edges are shuffled, so their order says nothing of the chains."""

    names: Int64[Tensor, "batch person"]
    """Indices into `NAMES`."""
    edges: Int64[Tensor, "batch edge 2"]
    """A person, and the next in that chain."""
    start: Int64[Tensor, " batch"]
    hops: int


@batched
class ChainsPrediction:
    """The people that a predictor named, one a hop, and the logits from which it chose each."""

    people: Int64[Tensor, "batch hop"]
    logits: Float[Tensor, "batch hop person"]


@batched
class ChainsTargets:
    """The chain asked for, from its head, and everyone's true successor: -1 at the end of a chain."""

    chain: Int64[Tensor, "batch hop+1"]
    successor: Int64[Tensor, "batch person"]


class ChainsTask:
    """A supervised task: given one-hop edges among people and the head of a chain, name the rest of it in order.

    Training draws its names from one half of the list, and selection and evaluation from the other.
    """

    spec = Spec(features=0, operations=(), relations=(RELATION,))
    predictor = "language_model"
    batch_size = 32
    supervision = ("the true successor of each person that the predictor's own walk reaches",)
    priors = ("the number of hops is given, so the predictor does not decide when to stop",)
    metric_directions: ClassVar[Directions] = {"answer": "higher", "first_hop": "higher"}

    def __init__(self, config: ChainsConfig | None = None) -> None:
        self.config = config or ChainsConfig()

    def examples(self, episodes: Episodes) -> Examples:
        """Draw the names and the chains, which are the same whichever `edges` are given."""
        config, batch = self.config, len(episodes)

        names = 2 * episodes.permutation("chains/names", (POOL,))[:, : config.people] + (episodes.split != Split.TRAIN)
        chains = episodes.permutation("chains/people", (config.people,)).view(batch, config.chains, -1)
        edges = torch.stack([chains[..., :-1].flatten(1), chains[..., 1:].flatten(1)], -1)
        successor = torch.full_like(names, _END).scatter(1, edges[..., 0], edges[..., 1])
        edges = edges.take_along_dim(episodes.permutation("chains/order", (edges.shape[1],))[..., None], 1)
        start = chains[:, 0, 0]
        if config.edges == "permuted":
            # The start stays the head of a chain, so the question is as well posed as before.
            others = chains.flatten(1)[:, 1:]
            moved = others.gather(1, episodes.permutation("chains/permutation", (config.people - 1,)))
            relabel = start[:, None].expand_as(names).scatter(1, others, moved)
            edges = relabel.gather(1, edges.flatten(1)).view_as(edges)
        elif config.edges == "withheld":
            edges = edges[:, :0]
        return Examples(ChainsInputs(names, edges, start, config.hops), ChainsTargets(chains[:, 0], successor))

    def variables(self) -> dict[str, Variable]:
        def person(hop: int, meaning: str) -> Variable:
            places = [str(place) for place in range(self.config.people)]
            return Variable(lambda examples: examples.targets.chain[:, hop], places, meaning=meaning)

        return {"first": person(1, "Where the first to be named is listed"), "answer": person(-1, "Where the last is")}

    def losses(self, prediction: ChainsPrediction, targets: ChainsTargets) -> dict[str, Tensor]:
        """Each hop is judged from where the walk really stood. One from the end of a chain does not count."""
        stood = torch.cat([targets.chain[:, :1], prediction.people[:, :-1]], 1)
        right = targets.successor.gather(1, stood)
        # Flattened, since the loss over more than two axes has no deterministic CUDA form.
        return {"hop": cross_entropy(prediction.logits.flatten(0, 1), right.flatten(), ignore_index=_END)}

    def scores(self, prediction: ChainsPrediction, targets: ChainsTargets) -> dict[str, Tensor]:
        """`success`: every hop is right. `answer`: the last is. `utility`: the share before the first mistake.

        Among n people and without the graph, `first_hop` and `answer` are right once in n − 1, and `success` once in
        (n − 1) ⋯ (n − hops). Knowing only who ends a chain gives an `answer` of 1 / chains.
        """
        right = prediction.people == targets.chain[:, 1:]
        return {
            "success": right.all(1).float(),
            "answer": right[:, -1].float(),
            "first_hop": right[:, 0].float(),
            "utility": right.cumprod(1).float().mean(1),
        }
