"""An agent that learns a sparse one-step model from trajectories, and plans through it.

An environment meets it through `OffersHindsight`, and `tensegra.training.ModelLearning` trains it.
"""

from tensegra.agents.planner.agent import PlannerAgent, PlannerConfig
from tensegra.agents.planner.vocabulary import Hindsight, OffersHindsight, Situation, Vocabulary

__all__ = ["Hindsight", "OffersHindsight", "PlannerAgent", "PlannerConfig", "Situation", "Vocabulary"]
