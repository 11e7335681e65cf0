"""`agent=active_inference`: the agent for an environment's public model, or else one that learns a model."""

from tensegra.agents.active_inference.config import ActiveInferenceConfig
from tensegra.agents.active_inference.learned import LearnedAgent
from tensegra.agents.active_inference.model_based import ModelBasedAgent
from tensegra.agents.active_inference.public_model import OffersPublicModel
from tensegra.agents.active_inference.tabular import TabularAgent
from tensegra.errors import InputError
from tensegra.rollout import Env, Episodes, Spec


def active_inference(
    env: Env | None = None, config: ActiveInferenceConfig | None = None, *, spec: Spec | None = None
) -> ModelBasedAgent | LearnedAgent | TabularAgent:
    """The agent for the environment's public model, ready to play; or, where there is none, one to be trained.

    One that learns its model needs only a `spec`.
    """
    config = config or ActiveInferenceConfig()
    learner = TabularAgent if config.fit == "experience" else LearnedAgent
    if env is None:
        if spec is None or config.model == "public":
            raise InputError("active inference needs an environment to take its public model from; give one as env")
        return learner(spec, config)
    agent: ModelBasedAgent | LearnedAgent | TabularAgent
    if config.model != "learned" and isinstance(env, OffersPublicModel):
        agent = ModelBasedAgent(env.spec, env.public_model(), config)
        agent.prepare(env.observe(env.reset(Episodes.range(1))))
    elif config.model == "public":
        raise InputError(f"{type(env).__name__} offers no public generative model; use model=learned, and train it")
    else:
        agent = learner(env.spec, config)
    agent._built_for(env)
    return agent
