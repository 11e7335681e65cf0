"""Active inference as an agent: on the environment's public generative model, or else on a learned one."""

from tensegra.agents.active_inference.config import BELIEF, EXPECTED_FREE_ENERGY, PRIOR, ActiveInferenceConfig
from tensegra.agents.active_inference.factory import active_inference
from tensegra.agents.active_inference.learned import LearnedAgent
from tensegra.agents.active_inference.model_based import ModelBasedAgent, least_free_energy
from tensegra.agents.active_inference.public_model import Evidence, OffersPublicModel, Planning, PublicModel
from tensegra.agents.active_inference.tabular import Experience, TabularAgent

__all__ = [
    "BELIEF",
    "EXPECTED_FREE_ENERGY",
    "PRIOR",
    "ActiveInferenceConfig",
    "Evidence",
    "Experience",
    "LearnedAgent",
    "ModelBasedAgent",
    "OffersPublicModel",
    "Planning",
    "PublicModel",
    "TabularAgent",
    "active_inference",
    "least_free_energy",
]
