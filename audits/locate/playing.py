"""Playing one batch again and again, so that it goes the same way until something is changed."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra import InputError
from tensegra.halting import Conclusion
from tensegra.rollout import Action, Intervention, Microstep, Moment, Site
from tensegra.runs import Subject


class Outcome(NamedTuple):
    """An episode's success, and enough else to tell that a replay has gone another way."""

    success: float
    microsteps: float
    utility: float


def play(
    batch: Subject,
    interventions: Mapping[str, Intervention] | None = None,
    watch: Callable[[Microstep], None] | None = None,
) -> dict[str, Tensor]:
    """An agent that draws from torch's own generator gets the same draws each time."""
    with torch.random.fork_rng():
        torch.manual_seed(batch.episodes.seeds("audit/locate")[0])
        return replace(batch, must_apply=False).play(interventions, watch)


def outcomes(metrics: Mapping[str, Tensor]) -> list[Outcome]:
    figures = [metrics["success"].nan_to_num(1), metrics["microsteps"], metrics["utility"].round(decimals=4)]
    return [Outcome(*row) for row in torch.stack(figures, 1).tolist()]


def chosen(step: Microstep) -> Action:
    """The agent's action. Where the halting strategy timed out, the stop was not its choice."""
    action, conclusions = step.action, step.decision.conclusions
    if action.stop is None:
        return action
    concluded = False if conclusions is None else (conclusions.cpu() != Conclusion.NONE).any(1)
    return replace(action, stop=action.stop & concluded)


class SiteReader:
    """Keeps what last crossed the site of the agent's workspace, if it has one."""

    def __init__(self, site: str | None) -> None:
        self.site, self._value = site, torch.empty(0)

    @property
    def interventions(self) -> dict[str, Intervention]:
        return {} if self.site is None else {self.site: self._keep}

    def read(self, step: Microstep, row: int, source: int, reader: int) -> Float[Tensor, "2 width"] | None:
        """The rows of the return's candidate and of its reader. A workspace with no rows is read whole."""
        if self.site is None:
            return None
        value = self._value[row]
        by_candidate = value.dim() > 1 and len(value) == step.action.commit.shape[1]
        rows = value[[source, reader]].flatten(1) if by_candidate else value.flatten().expand(2, -1)
        return rows.to("cpu", torch.double, copy=True)

    def _keep(self, value: Any, moment: Moment) -> Any:
        if not isinstance(value, Tensor):
            raise InputError(f"a probe reads a tensor, and a {type(value).__name__} crosses the site {self.site!r}")
        self._value = value
        return value


class PolicyReader:
    """Keeps the agent's policy, if it shows one. A repair of part of one choice lets it choose the rest."""

    def __init__(self, batch: Subject) -> None:
        self.policy: Any = None
        self.interventions: dict[str, Intervention] = (
            {Site.POLICY: self._keep} if Site.POLICY in batch.agent.sites else {}
        )

    def _keep(self, policy: Any, moment: Moment) -> Any:
        self.policy = policy
        return policy
