"""A problem: operations, and finite splits of examples."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Int64
from numpy.typing import NDArray
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from tensegra.errors import InputError, counted
from tensegra.problems.examples import Example, Generated
from tensegra.problems.reading import read_examples
from tensegra.problems.solvability import Solvability
from tensegra.problems.vocabulary import Vocabulary
from tensegra.rollout.episodes import Split
from tensegra.symbolic.annotations import functions_of

SURVEYED = 1_000
"""Of generated training examples, so many make the vocabulary."""

Hashes = NDArray[np.int64]
"""[example, view]. Generated examples have no rows."""


class Problem:
    """Operations, and examples with answers. Every example is read and checked here, but for generated ones.

    In node-link data, `directed` is false and `multigraph` true unless the example says otherwise, `links` reads as
    `edges`, and the graph's own keys go under `graph`. Keys may be in any letter case. A near miss such as `anwser` is
    refused, and any other key is left out with a warning. A node's edges keep the order in which they are listed.

    A list serves an operation that takes a tuple, a set or a tensor, and an int one that takes a float. Where no
    operation takes it as it is, `2.0` is read as `2`, and a number or `"1/3"` as a `Fraction`. If no node has a symbol,
    and the features take at most 64 distinct rows that occur twice on average, each row is a symbol.

    A PyG `Data` may have `x`, `edge_attr`, `y`, `node_type`, `edge_type` and `edge_weight`; the node-link keys under
    their own names; and `edge_value`, `edge_features` and `graph_label`. NaN marks a missing item, and −1 a missing
    parent. `node_type` is read as the symbol, and `edge_type` as the relation. `train_mask`, `val_mask` and `test_mask`
    choose the scored nodes.

    A file may have 4 GiB and a million examples, a line 256 MiB, and an example a million nodes and ten million edges.
    A problem may have 10,000 symbols, 256 relations, 10,000 classes, 65,536 features and 20,000 moves.

    Args:
        operations: Annotated functions: a list, a dict by name, or a module. Labels need none.
        train: The path of a node-link JSON Lines file; NetworkX graphs, PyG `Data` or node-link dicts; or `Generated`.
        test: The same. Without it, as many examples are held out from `train` as are for selection.
        selection: The share of `train` on which checkpoints are chosen, or examples for that. The cut depends on the
            examples' content alone, and keeps the copies of one example together.
        teacher: Gives the moves to imitate, if they are known.
        vocabulary: That of a trained agent, in place of the training examples'. With it, `train` may be left out.
        pointers: Also offer moves whose neighbour the agent points to.

    Attributes:
        functions: The operations, in the order of their names.
        share: `selection`, if it is a share; otherwise None.
        files: The path of each of `train`, `selection` and `test` that is one.
    """

    def __init__(
        self,
        operations: Any = (),
        train: Any = None,
        test: Any = None,
        *,
        selection: Any = 0.1,
        teacher: Any = None,
        vocabulary: Vocabulary | None = None,
        pointers: bool = False,
    ) -> None:
        self.functions = functions_of(operations, without=teacher)
        self.teacher, self.pointers = teacher, pointers
        if train is None and (vocabulary is None or test is None):
            raise InputError("a problem needs `train`; or, for an agent that is trained, `test` and its `vocabulary`")
        self.share = share = selection if isinstance(selection, int | float) else None
        if selection is None or (share is not None and not 0 < share <= 0.5):
            raise InputError(f"selection must be a share above 0 and at most 0.5, or examples; got {selection}")
        sources = {"train": train, "selection": selection if share is None else None, "test": test}
        self.files = {role: source for role, source in sources.items() if isinstance(source, str | os.PathLike)}

        splits = {
            split: () if source is None else read_examples(source, role)
            for split, (role, source) in zip(Split, sources.items(), strict=True)
        }
        # Before they are admitted, so that an example's hashes depend on neither the operations nor the vocabulary.
        self._hashes = {split: _hashes(examples) for split, examples in splits.items()}
        self._solvability, training = Solvability(self.functions), splits[Split.TRAIN]
        surveyed = list(training[:SURVEYED] if isinstance(training, Generated) else training)
        self.vocabulary = vocabulary or Vocabulary.of(surveyed)
        self._splits = {split: self._admitted(examples) for split, examples in splits.items()}
        if surveyed:
            self._solvability.check_direction(surveyed)
            self._check_apart()
            self._cut({Split.SELECTION: share, Split.HELD_OUT: (share or 0.1) if test is None else None})
            if test is None:
                held = f"{len(self._splits[Split.HELD_OUT]):,} of the {len(training):,} given for training"
                warnings.warn(f"there are no test examples, so {held} are held out", stacklevel=2)

    @property
    def derived(self) -> bool:
        """Whether its answers are the graphs' own, which a `DerivationEnv` plays."""
        return "graph_answer" in self.vocabulary.targets

    def examples(self, split: Split) -> Sequence[Example]:
        """The examples of one split."""
        return self._splits[split]

    def fingerprints(self, split: Split) -> Int64[Tensor, "example view"]:
        """Hashes of each example's content, for `rollout.Fingerprinted`. Generated examples have none."""
        return torch.from_numpy(self._hashes[split])

    def _admitted(self, examples: Sequence[Example]) -> Sequence[Example]:
        if isinstance(examples, Generated):
            return Generated(len(examples), lambda index: self._admit(examples[index]))
        return [self._admit(example) for example in examples]

    def _admit(self, example: Example) -> Example:
        return self.vocabulary.admit(self._solvability.admit(example))

    def _check_apart(self) -> None:
        pairs = (Split.HELD_OUT, Split.TRAIN), (Split.HELD_OUT, Split.SELECTION), (Split.SELECTION, Split.TRAIN)
        names = {Split.TRAIN: "training", Split.SELECTION: "selection", Split.HELD_OUT: "test"}
        for later, earlier in pairs:
            if len(copies := np.flatnonzero(np.isin(self._hashes[later], self._hashes[earlier]).any(1))):
                original = int(np.isin(self._hashes[earlier], self._hashes[later][copies[0]]).any(1).argmax())
                more = f", and {len(copies) - 1:,} more like it" if len(copies) > 1 else ""
                raise self._splits[later][int(copies[0])].refusal(
                    f"this {names[later]} example is also in {names[earlier]} "
                    f"({self._splits[earlier][original].origin}); remove it{more}"
                )

    def _cut(self, shares: Mapping[Split, float | None]) -> None:
        """Move a share of the training examples to each split: selection's from the start of an order, and the
        held-out ones from its end."""
        examples, hashes = self._splits[Split.TRAIN], self._hashes[Split.TRAIN]
        rank = None if isinstance(examples, Generated) else _ranks(hashes)
        distinct = len(examples) if rank is None else int(rank.max()) + 1
        first, last = (0 if share is None else max(1, round(share * distinct)) for share in shares.values())
        if first + last >= distinct:
            raise examples[0].refusal(
                f"training has only {counted(distinct, 'distinct example')}, too few to set some aside; "
                "give more, or give examples of their own as `selection` and `test`"
            )
        bounds = (first, distinct - last), (0, first), (distinct - last, distinct)
        for split, (start, stop) in zip(Split, bounds, strict=True):
            if start < stop and rank is None:
                self._splits[split] = examples[start:stop]
            elif start < stop and rank is not None:
                # In the order of their ranks, so that the first few of a file that is sorted by size are a fair sample.
                chosen = rank.argsort(kind="stable")[(rank < start).sum() : (rank < stop).sum()]
                self._splits[split], self._hashes[split] = [examples[at] for at in chosen.tolist()], hashes[chosen]


def _hashes(examples: Sequence[Example]) -> Hashes:
    rows = [] if isinstance(examples, Generated) else [example.fingerprints() for example in examples]
    return np.array(rows, np.int64).reshape(-1, 2)


def _ranks(hashes: Hashes) -> NDArray[np.intp]:
    """Each example's place among the distinct ones, in order of their least hash. Copies have the same."""
    distinct, ends = np.unique(hashes.ravel(), return_inverse=True)
    links = coo_matrix((np.ones(len(hashes)), (ends[0::2], ends[1::2])), (len(distinct), len(distinct)))
    _, component = connected_components(links, directed=False)
    _, least = np.unique(component, return_index=True)
    return np.unique(least[component[ends[0::2]]], return_inverse=True)[1]
