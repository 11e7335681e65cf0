"""Which active inference agent an environment gets."""

from tensegra.agents.active_inference.config import ActiveInferenceConfig
from tensegra.agents.active_inference.learned import LearnedAgent
from tensegra.agents.active_inference.model_based import ModelBasedAgent
from tensegra.agents.active_inference.public_model import OffersPublicModel
from tensegra.errors import InputError
from tensegra.rollout import Env, Episodes


def active_inference(env: Env, config: ActiveInferenceConfig | None = None) -> ModelBasedAgent | LearnedAgent:
    """The agent for the environment's public model, ready to play; or, where there is none, one to be trained."""
    config = config or ActiveInferenceConfig()
    if config.model != "learned" and isinstance(env, OffersPublicModel):
        agent = ModelBasedAgent(env.spec, env.public_model(), config)
        agent.prepare(env.observe(env.reset(Episodes.range(1))))
        return agent
    if config.model == "public":
        raise InputError(f"{type(env).__name__} offers no public generative model; use model=learned, and train it")
    return LearnedAgent(env.spec, config)
