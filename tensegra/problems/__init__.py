"""A user's own problem: operations, and examples with answers."""

from tensegra.problems.derivation.env import DerivationEnv
from tensegra.problems.env import ProblemEnv
from tensegra.problems.examples import Example, Generated
from tensegra.problems.problem import Problem
from tensegra.problems.vocabulary import Vocabulary

__all__ = ["DerivationEnv", "Example", "Generated", "Problem", "ProblemEnv", "Vocabulary"]
