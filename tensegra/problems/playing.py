"""What the environments of a `Problem` have in common: which example an episode plays, and what a run records."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra.errors import InputError
from tensegra.problems.examples import Example, Generated
from tensegra.problems.problem import Problem
from tensegra.rollout import Episodes, Split


class PlaysProblem:
    """The base of `ProblemEnv` and `DerivationEnv`."""

    problem: Problem
    ragged = True

    @property
    def files(self) -> Mapping[str, Any]:
        return self.problem.files

    @property
    def fitted(self) -> dict[str, Any]:
        operations = [function.signature for function in self.problem.functions]
        return {"operations": operations, "vocabulary": self.problem.vocabulary.to_json()}

    def examples(self, split: Split) -> Sequence[Example]:
        """Those that it plays."""
        return self.problem.examples(split)

    def fingerprints(self, split: Split) -> Int64[Tensor, "example view"]:
        return self.problem.fingerprints(split)

    def origin(self, split: Split, index: int) -> str:
        return self.problem.examples(split)[index].origin

    def split_size(self, split: Split) -> int | None:
        return None if isinstance(examples := self.examples(split), Generated) else len(examples)

    def example_ids(self, episodes: Episodes) -> Int64[Tensor, " batch"]:
        """Which example of its split each episode plays: all in turn, and in training in an order of the seed's."""
        if not (count := len(self.examples(episodes.split))):
            raise InputError(f"this problem has no examples in its {episodes.split} split")
        return self._training_ids(count, episodes) if episodes.split is Split.TRAIN else episodes.index % count

    def played(self, episodes: Episodes) -> list[Example]:
        """Each episode's example."""
        examples = self.examples(episodes.split)
        return [examples[index] for index in self.example_ids(episodes).tolist()]

    def _training_ids(self, count: int, episodes: Episodes) -> Int64[Tensor, " batch"]:
        generator = torch.Generator().manual_seed(Episodes.range(1, seed=episodes.seed).seeds("problem/order")[0])
        return torch.randperm(count, generator=generator)[episodes.index % count]
