"""Active inference as an agent: on the environment's public generative model, or else on a learned one."""

from tensegra.agents.active_inference.public_model import Evidence, OffersPublicModel, Planning, PublicModel

__all__ = ["Evidence", "OffersPublicModel", "Planning", "PublicModel"]
