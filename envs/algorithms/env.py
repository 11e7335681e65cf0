"""`env=algorithms`: small Erdős–Rényi graphs to train on, and test graphs of any size, all made on demand."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from tensegra.options import check_choice, check_ranges
from tensegra.problems import Example, Generated, Problem, ProblemEnv

from . import operations
from .graphs import ALGORITHMS, FAMILIES, draw

MIXED = "mixed"
TRAIN_NODES = (4, 7, 11, 13, 16)
MAX_EPISODES = 1_000_000


@dataclass(frozen=True)
class AlgorithmsConfig:
    """The settings of `AlgorithmsEnv`."""

    algorithm: str = "dijkstra"
    examples: int = 10_000
    """How many graphs there are for training and selection. They are the same in every run."""
    family: str = MIXED
    """Of the test graphs. `mixed` takes the three in turn."""
    nodes: int = 160
    """Of each test graph."""
    test_seed: int = 0
    executor: bool = True
    max_steps: int | None = None

    def __post_init__(self) -> None:
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_choice("family", self.family, [*FAMILIES, MIXED])
        # A ring needs 9 nodes for 8 neighbours each, and smaller graphs would repeat those of training.
        check_ranges(self, examples=(20, 100_000), nodes=(9, 100_000), test_seed=(0, 2**63))


class AlgorithmsEnv(ProblemEnv):
    """BFS, Dijkstra or Prim as a `Problem`: a node's last record must have read its parent in their tree.

    Each graph is connected, and has a random source whose slot holds 0 and which is its own parent. A weight is √(u u′
    + 0.001) for two uniform draws. BFS has none, and takes the lowest index among equals.

    Training graphs are Erdős–Rényi, of 4, 7, 11, 13 and 16 nodes, with p uniform in (1, 3) × ln 16 / 16. Of the test
    families, `er` has p in (1, 3) × ln n / n; `ws` has 4, 6 or 8 neighbours and rewires a share in (0.05, 0.2); and
    `delaunay` triangulates uniform points in a square.
    """

    def __init__(self, config: AlgorithmsConfig | None = None) -> None:
        self.config = config = config or AlgorithmsConfig()
        families = list(FAMILIES) if config.family == MIXED else [config.family]

        @cache
        def small(index: int) -> Example:
            nodes, rng = TRAIN_NODES[index % len(TRAIN_NODES)], np.random.default_rng([0, index])
            return draw(config.algorithm, "er", nodes, rng, f"training graph {index}")

        def large(index: int) -> Example:
            family, rng = families[index % len(families)], np.random.default_rng([1, index, config.test_seed])
            return draw(config.algorithm, family, config.nodes, rng, f"test graph {index}")

        problem = Problem(operations, Generated(config.examples, small), Generated(MAX_EPISODES, large))
        super().__init__(problem, executor=config.executor, max_steps=config.max_steps)
