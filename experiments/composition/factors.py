"""Are the factors φ acquired, are they used, and do they tell cases apart? Each is measured by itself, on octets."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Protocol, cast

import torch
from jaxtyping import Float, Int64
from torch import Tensor

from tensegra import InputError
from tensegra.analysis import Column, Figure, Interval, measure
from tensegra.rollout import Env, Moment, Octet, OctetVariants, OffersFactors, Unit
from tensegra.runs import Findings, Subject

from .consumer import FACTOR_SITE
from .octets import INTACT, OctetsAudit, count_events, decide, octet_figures

Substitute = Callable[[Octet, Moment], Tensor]
"""What takes the place of φ, in any unit of this octet."""
_MEMBERS = {"none": 0, "single": 1, "pair": 2, "full": 3}


class ReadsFactors(Protocol):
    """An agent that passes φ through the site `factors`."""

    @property
    def training_mean(self) -> Float[Tensor, " factor"]:
        """The mean of the φ that it read in training."""


@dataclass(frozen=True)
class FactorsAudit:
    """Activation patching of φ: the octets audit, with the agent's φ intact and then replaced at every microstep.

    φ becomes the `exact` one; `zeros`; the `mean` of what the agent read in training; or its own φ at the same point
    of the same history, for the octet's member with no factor (`in_support`) or with one (`in_support_single`).
    Zeros are far from any φ met in training, so they overstate use.

    - `acquisition_error_none`, `_single`, `_pair` and `_full`: the mean squared error of φ, by how many factors are
      on. `acquisition_error_full_NAME` is one coordinate's.
    - `use/CONDITION`: the share of the full member's decisions that change. It is exactly 0 without reading.
    - `FIGURE/CONDITION`: every figure of the octets audit, such as `j_sub/intact` and `j_sub/exact`.
    """

    factors: str = "S+C+E"

    def population(self, subject: Subject) -> Env:
        env = OctetsAudit(self.factors).population(subject)
        if not isinstance(env, OffersFactors):
            raise InputError(f"{type(env).__name__} has no exact factors to compare with")
        # From Python 3.12, `isinstance` on a protocol misses a module's buffers. `dir` lists them.
        if FACTOR_SITE not in subject.agent.sites or "training_mean" not in dir(subject.agent):
            raise InputError(f"{type(subject.agent).__name__} has no {FACTOR_SITE!r} site with a `training_mean`")
        return env

    def run(self, subject: Subject) -> Findings:
        assert isinstance(subject.env, OctetVariants)
        octets, own = subject.env.octets(subject.episodes, self.factors), _OwnFactors(subject)
        records = {INTACT: count_events(octets, lambda _, unit: own.action(unit))}
        errors = own.errors(octets)
        records[INTACT] |= errors
        meaning = "The mean squared error of the agent's φ, by how many factors are on, or by coordinate with all on"
        figures = {
            name: Figure(Column(INTACT, name, per=f"{name}_cases"), meaning=meaning, better="lower")
            for name in errors
            if not name.endswith("_cases")
        }
        for condition, substitute in own.substitutes().items():
            records[condition] = _substituted(subject, octets, own, substitute)
            meaning = f"The share of the full member's decisions that change under {condition}"
            figures[f"use/{condition}"] = Figure(Column(condition, "use_events", per="use_cases"), meaning=meaning)
        for condition in records:
            figures |= {f"{name}/{condition}": figure for name, figure in octet_figures(condition).items()}
        return Findings(records, figures, _verdict(measure(records, figures)))


class _OwnFactors:
    """Plays a unit intact, once, and keeps the agent's φ at each microstep and its error at the decision."""

    def __init__(self, subject: Subject) -> None:
        assert isinstance(subject.env, OffersFactors)
        self.subject, self.factors = subject, subject.env.factors()
        self.row_of = {index: row for row, index in enumerate(subject.episodes.index.tolist())}
        self.seen: dict[tuple[Unit, int], Tensor] = defaultdict(self._blank)
        self.squared_error: dict[Unit, Tensor] = defaultdict(self._blank)
        self.action = cache(self._play)

    def substitutes(self) -> dict[str, Substitute]:
        """`in_support` is the agent's own φ for the member with no factor; the last is for one factor, drawn."""
        mean = cast(ReadsFactors, self.subject.agent).training_mean

        def member(count: int) -> Substitute:
            def own(octet: Octet, moment: Moment) -> Tensor:
                donors = torch.stack([self.seen[unit, moment.microstep] for unit in octet.having(count)])
                return donors[moment.episodes.integers("audit/donor", len(donors)), self._rows(moment)]

            return own

        return {
            "exact": lambda _, moment: self._exact(moment),
            "zeros": lambda *_: torch.zeros_like(mean),
            "mean": lambda *_: mean,
            "in_support": member(0),
            "in_support_single": member(1),
        }

    def errors(self, octets: Mapping[str, Octet]) -> dict[str, Tensor]:
        """Each octet's summed squared errors, each with its number of terms."""
        terms = {}
        for name, count in _MEMBERS.items():
            units = [unit for octet in octets.values() for unit in octet.having(count)]
            for unit in units:
                self.action(unit)
            terms[name] = torch.stack([self.squared_error[unit] for unit in units], 1)
        terms |= {f"full_{name}": terms["full"][..., i, None] for i, name in enumerate(self.factors.names)}
        return {
            f"acquisition_error_{name}{suffix}": column.double()
            for name, errors in terms.items()
            for suffix, column in (("", errors.nansum((1, 2))), ("_cases", (~errors.isnan()).sum((1, 2))))
        }

    def _play(self, unit: Unit) -> Int64[Tensor, " octet"]:
        def keep(factors: Tensor, moment: Moment) -> Tensor:
            own, rows = factors.float().cpu(), self._rows(moment)
            self.seen[unit, moment.microstep][rows] = own
            self.squared_error[unit][rows] = (own - self._exact(moment)).square()  # The last microstep's stays.
            return factors

        return decide(self.subject, unit, {FACTOR_SITE: keep})

    def _exact(self, moment: Moment) -> Float[Tensor, "batch factor"]:
        return self.factors.exact(self.subject.env.observe(moment.state))

    def _rows(self, moment: Moment) -> Int64[Tensor, " batch"]:
        return torch.tensor([self.row_of[index] for index in moment.episodes.index.tolist()])

    def _blank(self) -> Float[Tensor, "octet factor"]:
        return torch.full((len(self.row_of), len(self.factors.names)), torch.nan)


def _substituted(
    subject: Subject, octets: Mapping[str, Octet], own: _OwnFactors, substitute: Substitute
) -> dict[str, Tensor]:
    @cache
    def act(octet: Octet, unit: Unit) -> Tensor:
        def swap(factors: Tensor, moment: Moment) -> Tensor:
            return substitute(octet, moment).to(factors).expand_as(factors)

        return decide(subject, unit, {FACTOR_SITE: swap})

    full = [(octet, unit) for octet in octets.values() for unit in octet.having(3)]
    changed = torch.stack([act(octet, unit) != own.action(unit) for octet, unit in full])
    exists = torch.stack([unit.optimal.any(1) for _, unit in full])
    return count_events(octets, act) | {"use_events": changed.sum(0).double(), "use_cases": exists.sum(0).double()}


def _verdict(metrics: Mapping[str, Interval | None]) -> str:
    def shown(name: str, form: str) -> str:
        return "undefined" if (figure := metrics[name]) is None else f"{figure.mean:{form}} (n = {figure.n:,})"

    return (
        f"The squared error of φ is {shown('acquisition_error_single', '.2g')} with one factor on and "
        f"{shown('acquisition_error_full', '.2g')} with all three; its mean in its place changes "
        f"{shown('use/mean', '.0%')} of decisions; J_sub is {shown('j_sub/intact', '.2f')}, and "
        f"{shown('j_sub/exact', '.2f')} with the exact φ."
    )
