"""`env=listops`: generated training expressions, and a test set that is generated too or read from a file."""

import random
import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch
from jaxtyping import Int64
from torch import Tensor

from tensegra import InputError
from tensegra.options import check_ranges
from tensegra.problems import Example, Generated, Problem, ProblemEnv, Vocabulary
from tensegra.rollout import Directions, Split

from . import language, operations, tsv_file
from .language import Tokens

OFFICIAL = "official"
ARGUMENTS, DEPTH = 5, 20
"""Those of the official data, and of all training."""
MAX_EPISODES, _ATTEMPTS = 1_000_000, 1_000


@dataclass(frozen=True)
class ListOpsConfig:
    """The settings of `ListOpsEnv`.

    With `arguments=15`, test expressions follow the 15-argument split in the code of Beam Tree Recursive Cells (Ray
    Chowdhury and Caragea, 2023). They are a fresh sample, and not that file. Generated ones never overlap with
    training.

    A file has a label and an expression on each line, in either order, separated by a tab, a comma or a semicolon.
    Round brackets give the parse away, so they are dropped. A label that disagrees with its expression is kept, with a
    warning. The limits are 64 MiB and 20,000 tokens a row. `official` is fetched from a pinned address, checked against
    its hash, and kept in the user's cache.
    """

    examples: int = 2_000
    """How many distinct expressions are drawn for training and selection. They are the same in every run."""
    train_tokens: int = 40
    """The most tokens that one of those has."""
    test: str | None = None
    """A TSV file, or `official`. Otherwise the next four options say how test expressions are generated."""
    arguments: int = ARGUMENTS
    depth: int | None = None
    """By default 20; with more than 5 arguments, 9."""
    tokens: tuple[int, int] | None = None
    """By default 4 to 1,000; with more than 5 arguments, 100 to 1,000."""
    test_seed: int = 0
    executor: bool = True
    max_steps: int | None = None

    def __post_init__(self) -> None:
        most = tsv_file.MAX_TOKENS
        check_ranges(
            self, examples=(20, 100_000), train_tokens=(7, 1_000), arguments=(2, 100), depth=(2, 100), tokens=(4, most)
        )
        if self.test is not None and (self.arguments, self.depth, self.tokens) != (ARGUMENTS, None, None):
            raise InputError("arguments, depth and tokens describe generated test expressions; give env.test=null too")


class ListOpsEnv(ProblemEnv):
    """ListOps as a `Problem`: a node a token, five operations on bags of digits, and the answer on the first token.

    Short expressions are few, so a test file holds some of those that are drawn for training. Training leaves them out.
    A checkpoint keeps which draws were left out, so that its overlap with a file that comes later can be counted.

    Attributes:
        overlap: The origin and index of each test row that the checkpoint was trained or selected on.
    """

    metric_directions: ClassVar[Directions] = {**ProblemEnv.metric_directions, "unseen_success": "higher"}

    def __init__(self, config: ListOpsConfig | None = None, *, fitted: Mapping[str, Any] | None = None) -> None:
        self.config = config = config or ListOpsConfig()
        self._file = None if config.test in (None, OFFICIAL) else Path(str(config.test)).expanduser()
        rows = [] if config.test is None else tsv_file.read(self._file or tsv_file.fetch_official())
        drawn = _training_draws(config)
        tested = {drawn[row.tokens] for row in rows if row.tokens in drawn}
        self._left_out = tested if fitted is None else set(fitted.get("left_out", ()))
        seen = tested - self._left_out
        self.overlap = {row.origin: index for index, row in enumerate(rows) if drawn.get(row.tokens) in seen}

        unused = tested | self._left_out
        train = [_example(f"training draw {n}", tokens) for tokens, n in drawn.items() if n not in unused]
        test: Sequence[Example] = [language.example(*row) for row in rows]
        test = test or Generated(MAX_EPISODES, lambda index: _generated(config, index, drawn))
        vocabulary = None if fitted is None else Vocabulary.from_json(fitted.get("vocabulary", {}))
        problem = Problem(operations, train, test, vocabulary=vocabulary)
        super().__init__(problem, executor=config.executor, max_steps=config.max_steps)
        self.priors = (*self.priors, "digits share one symbol, and a slot holds a bag of them")
        if self.overlap:
            warnings.warn(
                f"{len(self.overlap):,} of the {len(rows):,} test rows were among this agent's training examples; "
                "`unseen_success` is over the others. Train with this env.test to leave them out",
                stacklevel=2,
            )

    @property
    def files(self) -> dict[str, Path | None]:
        return {"test": self._file}

    @property
    def fitted(self) -> dict[str, Any]:
        return super().fitted | {"left_out": sorted(self._left_out)}

    def metrics(self, state: Any) -> dict[str, Tensor]:
        """Where there is an overlap, also `unseen_success`, which does not apply to those rows."""
        figures = super().metrics(state)
        if self.overlap:
            seen = torch.tensor([example.origin in self.overlap for example in state.examples])
            figures["unseen_success"] = figures["success"].double().masked_fill(seen, torch.nan)
        return figures

    def fingerprints(self, split: Split) -> Int64[Tensor, "example view"]:
        """None for the rows in `overlap`, which is declared. Any other row that an agent has seen is still refused."""
        hashes = super().fingerprints(split).clone()
        if split is Split.HELD_OUT:
            hashes[list(self.overlap.values())] = 0
        return hashes


def _training_draws(config: ListOpsConfig) -> dict[Tokens, int]:
    """Each distinct expression, and its number."""
    rng = random.Random("listops/train")
    drawn: dict[Tokens, int] = {}
    while len(drawn) < config.examples:
        drawn.setdefault(language.draw(rng, (4, config.train_tokens), ARGUMENTS, DEPTH), len(drawn))
    return drawn


def _generated(config: ListOpsConfig, index: int, training: Collection[Tokens]) -> Example:
    """Wider lists follow the split of Ray Chowdhury and Caragea (2023), since at depth 20 they would seldom end."""
    depth, tokens = (9, (100, 1_000)) if config.arguments > ARGUMENTS else (DEPTH, (4, 1_000))
    rng = random.Random(f"listops/test/{config.test_seed}/{index}")
    for _ in range(_ATTEMPTS):
        drawn = language.draw(rng, config.tokens or tokens, config.arguments, config.depth or depth)
        if drawn not in training:
            return _example(f"test draw {index}", drawn)
    raise InputError("nearly every test expression of this length is drawn for training too; allow more tokens")


def _example(origin: str, tokens: Tokens) -> Example:
    return language.example(origin, tokens, language.value(tokens))
