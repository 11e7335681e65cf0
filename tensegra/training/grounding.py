"""Refuses training in which an agent would stay blind to its graph.

A token that is bound to one entity, or to none, passes no gradient back to the grounding. Only labels train that.
"""

import torch
from torch import Tensor, nn

from tensegra.attention import EdgeAttention, Grounding
from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.rollout import Agent, Env, Episodes, Split
from tensegra.rollout.loop import context_at, device_of
from tensegra.workspace import Policy

_EPISODES = 16


def grounding_weights(agent: nn.Module) -> list[Tensor]:
    """The parameters that bind the agent's tokens to entities."""
    return [weight for part in agent.modules() if isinstance(part, Grounding) for weight in part.parameters()]


def check_grounded(env: object, agent: object, algorithm: object) -> None:
    """For an algorithm with no entity labels: the grounding must bind tokens already, or be within a reward's reach."""
    if not (isinstance(env, Env) and isinstance(agent, nn.Module) and isinstance(agent, Agent)):
        return
    reads_edges = env.spec.arity or any(isinstance(part, EdgeAttention) for part in agent.modules())
    if not reads_edges or not (weights := grounding_weights(agent)):
        return
    episodes, device, training = Episodes.range(_EPISODES, split=Split.TRAIN), device_of(agent), agent.training
    observation = move(env.observe(env.reset(episodes)), device)
    try:
        agent.train()  # Only then does a policy carry the grounding's logits. An agent that explores draws no noise.
        with torch.enable_grad():
            decision = agent.act(observation, None, context_at(episodes, 0, device, explore=True))
    finally:
        agent.train(training)
    policy = decision.policy
    if not isinstance(policy, Policy) or not policy.grounding:
        return
    # The last choice is the null entity. Chance binds a stray token now and then, so one episode would not tell.
    bound = [((logits.argmax(-1) < logits.shape[-1] - 1) & observation.present).any(1) for logits in policy.grounding]
    if torch.stack(bound).all(0).sum() >= _EPISODES / 2 or _reaches(policy.log_prob(decision.action).sum(), weights):
        return
    raise InputError(
        f"{type(algorithm).__name__} cannot train this {type(agent).__name__}: its grounding binds no tokens to "
        "entities yet, so it reads no edge of the graph, and rewards do not reach the grounding. Train with "
        "algorithm=imitation first and give that run as init_from, or use agent=gru or agent=transformer"
    )


def _reaches(objective: Tensor, weights: list[Tensor]) -> bool:
    free = [weight for weight in weights if weight.requires_grad]
    if not free or not objective.requires_grad:
        return False
    return any(gradient is not None for gradient in torch.autograd.grad(objective, free, allow_unused=True))
