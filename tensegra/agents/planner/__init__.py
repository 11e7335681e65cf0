"""An agent that learns a sparse one-step model from trajectories, and plans through it."""

from tensegra.agents.planner.vocabulary import Hindsight, OffersHindsight, Situation, Vocabulary

__all__ = ["Hindsight", "OffersHindsight", "Situation", "Vocabulary"]
