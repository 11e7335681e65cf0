"""`tensegra.audit`: any audit as one call, which gives a table and a plot."""

import html
from dataclasses import fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import pandas as pd
from matplotlib.figure import Figure

from tensegra.analysis import Interval
from tensegra.analysis.plots import Plot
from tensegra.analysis.reports.audits import audit_plots
from tensegra.errors import InputError
from tensegra.halting import Strategy, from_config
from tensegra.jobs.conformance import check_offers
from tensegra.jobs.job import MAX_EPISODES
from tensegra.options import check_choice, whole_number
from tensegra.registry import Kind, assemble, factory_of
from tensegra.rollout import Agent, Env, Episodes, Predictor, PrivilegedAgent, Split, Task
from tensegra.rollout.audit import Audit, Findings, Subject, population_of, run_audit
from tensegra.rollout.data import episodes_within
from tensegra.runs import load_checkpoint

_SHOWN_ROWS = 40


class AuditResult:
    """What an audit found. A notebook shows its verdict, its plots and its table.

    Attributes:
        verdict: What was found, in a sentence.
        metrics: Each figure's mean, 95% interval and n. None if it had nothing to count.
        findings: All that the audit gave, with its raw records, its notes and what it says of single episodes.
    """

    def __init__(self, name: str, findings: Findings) -> None:
        self._name, self.findings, self.verdict = name, findings, findings.verdict
        self.metrics: dict[str, Interval | None] = findings.metrics

    def table(self) -> pd.DataFrame:
        """A row a figure: its `mean`, `low`, `high`, `n` and `meaning`. With nothing to count, `n` is 0 beside NaNs."""
        blank = Interval(float("nan"), float("nan"), float("nan"), 0)
        rows = [vars(self.metrics[name] or blank) | {"meaning": f.meaning} for name, f in self.findings.figures.items()]
        return pd.DataFrame(rows, pd.Index(self.metrics, name="figure"), ["mean", "low", "high", "n", "meaning"])

    def plot(self, name: str | None = None) -> Figure:
        """The heat `maps`, or the other `figures` with their intervals. By default, the first of those that it has."""
        if not self._plots:
            raise InputError(f"there is nothing to plot, since no figure had anything to count: {self.verdict}")
        if (name := name or next(iter(self._plots))) not in self._plots:
            raise InputError(f"this audit has no plot {name!r}; it has {', '.join(self._plots)}")
        return self._plots[name].figure()

    @cached_property
    def _plots(self) -> dict[str, Plot]:
        return audit_plots(self._name, self.metrics, self.findings.figures, self.findings.maps)

    def __repr__(self) -> str:
        shown = self.table().drop(columns="meaning")
        return f"{self.verdict}\n{shown.to_string(float_format='{:.4g}'.format, na_rep='', max_rows=_SHOWN_ROWS)}"

    def _repr_html_(self) -> str:
        plots = "".join(plot.image() for plot in self._plots.values())
        table = self.table().to_html(float_format="{:.4g}".format, na_rep="", max_rows=_SHOWN_ROWS)
        return f"<p><b>{html.escape(self.verdict)}</b></p>{plots}{table}"


def audit(
    audit: str | type | Audit,
    env: Env | Task | None = None,
    agent: Agent | PrivilegedAgent | Predictor | None = None,
    *,
    checkpoint: str | Path | None = None,
    episodes: int | Episodes = 1_000,
    seed: int = 0,
    split: Split | str = Split.HELD_OUT,
    halting: Strategy | None = None,
    batch_size: int | None = None,
    trust_code: bool = False,
    **options: Any,
) -> AuditResult:
    """Audit an agent, as `tensegra audit` does with the same settings, but write nothing.

    Args:
        audit: A name such as `"returns"`, a class, or an audit that is already built.
        env: The environment or the supervised task. By default, that of the checkpoint.
        agent: The agent or the predictor. Give this or `checkpoint`.
        checkpoint: A checkpoint, such as `"builtin:program"`. `trust_code` lets it import the code that it names.
        episodes: How many to play, of `seed` and `split`. Or the episodes themselves.
        halting: When an episode stops. By default as the checkpoint says, or else when the agent does.
        batch_size: Episodes played at once.
        **options: The audit's own.
    """
    name, built = _built(audit, options)
    if (agent is None) == (checkpoint is None) or (env is None and checkpoint is None):
        raise InputError("give an env and an agent, or else checkpoint=C")
    check_choice("split", split, Split)
    split = episodes.split if isinstance(episodes, Episodes) else Split(split)
    if checkpoint is not None:
        loaded = load_checkpoint(checkpoint, trust_code=trust_code)
        env = loaded.env(split) if env is None else env
        agent, halting = loaded.agent(env), halting or from_config(loaded.settings.halting)
    check_offers("env", env, Env, Task)
    check_offers("agent", agent, Agent, PrivilegedAgent, Predictor)
    if not isinstance(episodes, Episodes):
        count = episodes_within(env, split, whole_number("episodes", episodes, 1, MAX_EPISODES))
        episodes = Episodes.range(count, seed=whole_number("seed", seed, 0, 2**63 - 1), split=split)
    batch_size = None if batch_size is None else whole_number("batch_size", batch_size, 1)
    subject = Subject(cast(Env, env), cast(Agent, agent), episodes, halting, batch_size)
    try:
        population_of(built, subject)
    except InputError as reason:
        raise InputError(f"the {name} audit does not apply: {reason}") from None
    return AuditResult(name, run_audit(built, subject))


def _built(audit: object, options: dict[str, Any]) -> tuple[str, Audit]:
    """An audit's name, and the audit with these options."""
    if isinstance(audit, str | type):
        factory = factory_of(Kind.AUDIT, {"name": audit}, trusted=True) if isinstance(audit, str) else audit
        name = audit if isinstance(audit, str) else audit.__name__
        if is_dataclass(factory) and (unknown := options.keys() - (known := [one.name for one in fields(factory)])):
            own = f"its options are {', '.join(known)}" if known else "it has none of its own"
            raise InputError(f"audit {name} has no option {min(unknown)!r}; {own}")
        audit = assemble(factory, options, f"audit {name}", trusted=True)
    else:
        name = type(audit).__name__
        if options:
            raise InputError(f"this {name} is already built, so give {', '.join(options)} to its constructor")
    check_offers(f"audit {name}", audit, Audit)
    return name, cast(Audit, audit)
