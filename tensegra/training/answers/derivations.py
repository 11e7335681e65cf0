"""`algorithm=answers` in a `DerivationEnv`: maximum marginal likelihood over the known derivations of each answer."""

from collections.abc import Callable

import torch
from torch import Tensor

from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.problems.derivation.env import DerivationEnv
from tensegra.problems.examples import Generated
from tensegra.problems.problem import SURVEYED
from tensegra.rollout import Agent, Episodes, Moment, Site, Split, rollout
from tensegra.workspace import NEVER, JointPolicy, Policy


def supervision(env: DerivationEnv) -> tuple[str, ...]:
    searched = "answers, with the short derivations that a search finds for them"
    examples = env.examples(Split.TRAIN)
    some = any(
        one.derivation is not None for one in (examples[:SURVEYED] if isinstance(examples, Generated) else examples)
    )
    return (f"each example's derivation where it has one, else {searched}" if some else searched,)


def update(
    env: DerivationEnv, agent: Agent, episodes: Episodes, halting: Strategy | None, descend: Callable[[Tensor], None]
) -> dict[str, float]:
    """At each microstep, raise the total probability of the moves that go on with a known derivation.

    The episode then takes the agent's likeliest of those, as in hard EM. An example with none teaches nothing.
    """
    losses, taught = list[Tensor](), list[float]()

    def teach(policy: Policy, moment: Moment) -> Policy:
        if not isinstance(policy, JointPolicy):
            raise InputError(
                "learning from derivations needs agent=workspace, with a proposer that gives a JointPolicy"
            )
        good = env.acceptable(moment.state).to(policy.moves.device) & (policy.moves > NEVER)
        counted = good.flatten(1).any(1) & moment.live.to(good.device)
        log_p = policy.log_moves().masked_fill(~good, NEVER)
        losses.append(-log_p.logsumexp((1, 2, 3)).where(counted, 0).sum())
        if policy.self_supervised is not None:
            losses.append(policy.self_supervised.where(counted, 0).sum())
        taught.append(float(counted.sum()) / len(episodes))
        return policy.with_parts(policy.parts() | {"moves": log_p.where(counted[:, None, None, None], policy.moves)})

    rollout(env, agent, episodes, halting=halting, interventions={Site.POLICY: teach}, training=True, narrow=True)
    descend(loss := torch.stack(losses).sum() / len(episodes))
    return {"loss/derivation": float(loss.detach()), "derivable": taught[0]}
