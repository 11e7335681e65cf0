"""`algorithm=answers`: find rules that give the training answers, then imitate them (expert iteration)."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from tensegra.attention import Grounding, align_grounding
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import POSITIVE, check_ranges
from tensegra.problems.derivation.env import DerivationEnv
from tensegra.rollout import Agent, Env, Episodes
from tensegra.rollout.rules import FollowsRules
from tensegra.training.algorithm import Setup, stays_blind
from tensegra.training.answers import derivations
from tensegra.training.answers.advice import NotLearned, advice
from tensegra.training.answers.on_device import RuledAnywhere
from tensegra.training.answers.rules import Rules
from tensegra.training.answers.search import WORK, search
from tensegra.training.answers.trials import Trials
from tensegra.training.imitation import Imitation

_LEARNED = 0.99


@dataclass
class Answers:
    """Learns with no teacher and no hints. It needs an environment that `FollowsRules`.

    The first update searches the training split for a table of rules that gives its answers. From then on the table's
    own derivations are the labels, and the agent learns them by DAgger. Only the agent is selected, scored and stored.

    In a `DerivationEnv` each example has a procedure of its own, so it learns from `derivations`, and has no options.

    A test's cut on a feature is midway between its two values, or at 0 if it has more. Zero and what has no length are
    false. Where a symbol's nodes each have one of several relations and never two, each counts as a symbol of its own,
    so an edge's relation can choose the operation. A new branch must mend at least two examples, so that a wrong answer
    is not fitted. The search takes examples up to 400,000 nodes, and `search/success` in the curve is the share right.
    """

    effort: float = 1.0
    """How long the search may go on if it has not succeeded. 1 is a few minutes."""
    examples: int = 4096
    """How many training examples it may use."""
    guided: float = 0.5
    """As in `Imitation`, like the next."""
    window: int = 3

    def __post_init__(self) -> None:
        check_ranges(self, effort=POSITIVE, examples=POSITIVE)
        Imitation(self.guided, self.window)
        self._rules: Rules | None = None

    def check_setup(self, setup: Setup) -> None:
        setup.require_policy()
        if not isinstance(setup.env, FollowsRules | DerivationEnv):
            raise InputError(
                f"answers needs examples with answers, and {type(setup.env).__name__} has no rules to search among; "
                "use algorithm=imitation if it has an oracle, or algorithm=ppo"
            )

    def supervision(self, env: Env) -> tuple[str, ...]:
        if isinstance(env, DerivationEnv):
            return derivations.supervision(env)
        menu = env.menu if isinstance(env, FollowsRules) else None
        return (
            "at the end of each training example, what share of its answers are right, and its utility",
            "the agent imitates a table of rules, one a symbol or a branch, that a search found from those alone",
            *(menu.priors if menu else ()),
            *(("that table also gives hints: which nodes are demanded",) if menu and menu.lazy else ()),
            *(("no grounding labels: a token starts bound to the entity with its key",) if env.spec.key_width else ()),
        )

    def update(
        self,
        env: Env,
        agent: Agent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        if isinstance(env, DerivationEnv):
            return derivations.update(env, agent, episodes, halting, descend)
        figures = {}
        if progress == 0 or self._rules is None:
            _bind_equal_keys(env, agent)
            trials = Trials(env, episodes.seed, self.examples)
            found = search(trials, np.random.default_rng(episodes.seeds("answers")[0]), self.effort * WORK)
            self._rules = found.rules
            figures = {"search/success": float(found.right.mean()), "search/climbs": float(found.climbs)}
            if found.right.mean() < _LEARNED:
                warnings.warn(advice(found, trials), NotLearned, stacklevel=1)
        imitation = Imitation(self.guided, self.window)
        return figures | imitation.update(RuledAnywhere(env, self._rules), agent, episodes, halting, progress, descend)

    def state_dict(self) -> dict[str, Tensor]:
        return {} if self._rules is None else {name: torch.from_numpy(x) for name, x in vars(self._rules).items()}

    def load_state_dict(self, state: Mapping[str, Tensor], agent: Agent) -> None:
        self._rules = Rules(**{name: column.numpy() for name, column in state.items()}) if state else None


def _bind_equal_keys(env: Env, agent: object) -> None:
    """Answers do not reach a hard grounding, so one that binds nothing yet is set to match keys."""
    if isinstance(agent, nn.Module) and stays_blind(env, agent):
        for part in agent.modules():
            if isinstance(part, Grounding):
                align_grounding(part)
