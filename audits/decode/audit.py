"""Can a variable be read from a site by a linear probe, and does the agent use what the probe reads?

The episodes are dealt into two halves, and each half is scored by the probes that were fitted on the other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any, ClassVar

import torch
from jaxtyping import Float64
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from tensegra import InputError
from tensegra.analysis import Column, Figure, HeatMap, Interval, measure
from tensegra.batches import take
from tensegra.options import check_ranges
from tensegra.rollout import Env, Moment, Task, Variable, variables_of
from tensegra.runs import Findings, Subject

from ..effects import INTACT, MIN_PAIRS, EpisodeSums
from ..vectors import Vectors, aligned, choose_sites, reading_of
from .ridge import Probe
from .samples import Samples, collect, span_of, step_of

FEWEST = 8
"""A probe is fitted only if each half has this many episodes with a value."""
_CLEAR_GAIN = 0.5
"""A variable is only partly decodable unless its probe removes this share of a constant guess's error."""
_NEGLIGIBLE = 0.02
"""An effect under this share of an episode's typical utility is no sign of use."""
_MOST_NAMED = 4
_ALL = "all"
_READERS = {
    "decoded": "by the probe",
    "control": "in the control task, whose labels are random for each type of input",
    "untrained": "from an untrained agent in the same states",
}
_Probes = Mapping[range, tuple[Probe, ...]]
"""By span, the probe that scores each half."""


class _Finding(StrEnum):
    """Of a variable at a site, the strongest first."""

    USED = "Decodable and used"
    FRAGILE = "Decodable, where a random push does as much harm"
    UNTESTED = "Decodable, and untested for use"
    UNUSED = "Decodable, with no clear sign of use"
    PARTLY = "Only partly decodable"


@dataclass(frozen=True)
class DecodeAudit:
    """Linear probes by site and microstep, each beside a control task and an untrained agent.

    Where a variable can be read, its reading is then mirrored in closed loop, to see whether the agent uses it.

    A probe is a ridge regression. Microsteps 0 to 7 have one each, and later ones share in doubling spans. `gain` is
    `decoded` less the score of the best constant guess. A variable is called *used* only if its probe removes half of
    that guess's error, and the effect is clear, beyond random, and at least 2% of a typical utility.
    """

    variables: tuple[str, ...] | None = None
    """By default, all that the environment declares."""
    sites: tuple[str, ...] | None = None
    """`SITE` or `SITE:HEAD`. By default, the agent's own sites before its policy, and its heads' outputs."""
    by_head: bool = False
    """Probe each head of a site by itself."""
    pushed: int = 128
    """In how many of the episodes the readings are mirrored."""

    supervised: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_ranges(self, pushed=(0, 10**7))
        if () in (self.variables, self.sites):
            raise InputError("variables and sites must each name at least one, or be null")

    def population(self, subject: Subject) -> Env:
        subject.require_observer()
        choose_sites(subject, self.sites, variables_of(subject.env, self.variables), by_head=self.by_head)
        return subject.env

    def run(self, subject: Subject) -> Findings:
        variables = variables_of(subject.env, self.variables)
        sites = choose_sites(subject, self.sites, variables, by_head=self.by_head)
        pushes, records, figures, spans = _Pushes(subject, self.pushed), {}, dict[str, Figure](), {}
        for (name, site), samples in collect(subject, variables, sites).items():
            key, variable = f"{name}/{site.name}", variables[name]
            records[key], probes = _cross_validate(subject, variable, samples)
            spans[key] = [*map(_label, probes), _ALL]
            figures |= _figures(key, variable, spans[key])
            readable = _sign(measure(records, {key: figures[f"gain/{key}"]})[key]) > 0
            records[key] |= pushes.utilities(name, variable, site, probes if readable else {})
        records[INTACT] = {"utility": pushes.intact}
        names = {name: [site.name for site in own] for name, own in sites.items()}
        negligible = _NEGLIGIBLE * float(pushes.intact.abs().nanmean())
        verdict = _verdict(measure(records, figures), names, variables, negligible, len(subject.episodes))
        maps = _maps(names, spans, variables, "call" if isinstance(subject.env, Task) else "microstep")
        notes = {"variables": {name: variable.meaning for name, variable in variables.items()}}
        return Findings(records, figures, verdict, notes=notes, maps=maps, replayable=False)


def _label(span: range) -> str:
    return str(span.start) if len(span) == 1 else f"{span.start}-{span[-1]}"


def _cross_validate(
    subject: Subject, variable: Variable, samples: Mapping[range, Samples]
) -> tuple[dict[str, Tensor], _Probes]:
    """Each episode's scores and what they are out of, by span and in all; and the probes."""
    count, probes = len(subject.episodes), {}
    names = (*_READERS, "guess", *(f"{reader}_of" for reader in _READERS))
    columns = {f"{name}/{_ALL}": torch.zeros(count, dtype=torch.double) for name in names}
    for span, own in samples.items():
        fewest = min(len(own.episode[own.episode % 2 == half].unique()) for half in (0, 1))
        if fewest < FEWEST or len(own.value.unique()) < 2:
            continue
        draws = replace(subject.episodes, index=own.input_type).uniform("decode/control")
        control = own.value.sort().values[(draws.double() * len(draws)).long()]
        scores = dict.fromkeys(names, torch.zeros_like(control))
        probes[span], scores["decoded"], scores["guess"], scores["decoded_of"] = _score(variable, own)
        if len(control.unique()) > 1:
            _, scores["control"], _, scores["control_of"] = _score(variable, replace(own, value=control))
        if own.untrained is not None:
            _, scores["untrained"], _, scores["untrained_of"] = _score(variable, replace(own, vector=own.untrained))
        for name, score in scores.items():
            summed = torch.zeros(count, dtype=torch.double).index_add(0, own.episode, score)
            columns[f"{name}/{_ALL}"] += summed
            if name != "guess":
                columns[f"{name}/{_label(span)}"] = summed
    return columns, probes


def _targets(variable: Variable, values: Tensor) -> Tensor:
    return one_hot(values.long(), len(variable.classes)).double() if variable.classes else values[..., None]


def _score(variable: Variable, samples: Samples) -> tuple[tuple[Probe, ...], Tensor, Tensor, Tensor]:
    """The probes; and each sample's score, that of the commonest class or the mean, and what both are out of.

    A class scores 1 if it is right. A number scores the squared error saved against the mean, so the ratio is R².
    """
    value, vectors, probes = samples.value, samples.vector.double(), []
    targets = _targets(variable, value)
    read, mean = torch.empty_like(targets), torch.empty_like(targets)
    for half in (0, 1):
        scored = samples.episode % 2 == half
        probes.append(probe := Probe.fit(vectors[~scored], targets[~scored]))
        read[scored], mean[scored] = probe(vectors[scored]), probe.mean
    if variable.classes:
        right, guessed = ((one.argmax(1) == value).double() for one in (read, mean))
        return tuple(probes), right, guessed, torch.ones_like(value)
    error, spread = ((one - targets)[:, 0].square() for one in (read, mean))
    return tuple(probes), spread - error, torch.zeros_like(value), spread


class _Pushes:
    """Plays the first few episodes with a probe's readings mirrored, and with a push as large in a random direction."""

    def __init__(self, subject: Subject, count: int) -> None:
        self.blank = torch.full((len(subject.episodes),), torch.nan, dtype=torch.double)
        episodes = take(subject.episodes, torch.arange(min(count, len(subject.episodes))))
        self.subject, self.places = replace(subject, episodes=episodes, must_apply=False), EpisodeSums(episodes)
        self.intact = self._utility({})

    def _utility(self, interventions: Mapping[str, Any]) -> Float64[Tensor, " episode"]:
        count = len(self.subject.episodes)
        return (
            torch.cat([self.subject.play(interventions, narrow=True)["utility"], self.blank[count:]])
            if count
            else self.blank
        )

    def utilities(self, name: str, variable: Variable, site: Vectors, probes: _Probes) -> dict[str, Tensor]:
        """With no probes, nothing is played. If the push met too few episodes, there is no effect, not one of zero."""
        task, met = isinstance(self.subject.env, Task), set[int]()

        def push(value: Any, moment: Moment, at_random: bool) -> Any:
            step, rows = step_of(site, moment, task), site.read(value, moment)
            if step is None or span_of(step) not in probes:
                return value
            reading = reading_of(name, variable, moment)
            if (vectors := aligned(rows, reading, moment)) is None:
                return value
            targets = _targets(variable, reading.view(len(reading), -1).nan_to_num())
            even, odd = (probe.push(vectors.cpu().double(), targets) for probe in probes[span_of(step)])
            change = even.where((self.places.rows(moment) % 2 == 0)[:, None, None], odd)
            if at_random:
                direction = moment.episodes.normal("decode/direction", shape=(site.width,))
                change = change.norm(dim=2, keepdim=True) * normalize(direction, dim=1)[:, None]
            change = change.where(~reading.isnan().view(len(reading), -1, 1), 0)
            met.update(moment.episodes.index[change.flatten(1).any(1)].tolist())
            return site.moved(value, moment, change.expand_as(rows))

        pushed = self._utility({site.site: partial(push, at_random=False)}) if probes else self.blank
        if len(met) < MIN_PAIRS:
            return {"pushed": self.blank, "random": self.blank}
        return {"pushed": pushed, "random": self._utility({site.site: partial(push, at_random=True)})}


def _figures(key: str, variable: Variable, spans: list[str]) -> dict[str, Figure]:
    def column(reader: str, span: str = _ALL) -> Column:
        return Column(key, f"{reader}/{span}", f"{'decoded' if reader == 'guess' else reader}_of/{span}")

    score, pushed = "Accuracy" if variable.classes else "R²", Column(key, "pushed")
    figures = {
        _name(reader, key, span): Figure(column(reader, span), meaning=f"{score} on held-out episodes {how}")
        for reader, how in _READERS.items()
        for span in spans
    }
    return figures | {
        f"gain/{key}": Figure(column("decoded"), column("guess"), f"{score} less that of the best constant guess"),
        f"effect/{key}": Figure(pushed, Column(INTACT, "utility"), "The change in utility with the reading mirrored"),
        f"beyond_random/{key}": Figure(pushed, Column(key, "random"), "The same, against a random push as large"),
    }


def _name(reader: str, key: str, span: str) -> str:
    return f"{reader}/{key}" if span == _ALL else f"{reader}/{key}/{span}"


def _maps(
    sites: Mapping[str, list[str]], spans: Mapping[str, list[str]], variables: Mapping[str, Variable], axis: str
) -> list[HeatMap]:
    maps = []
    for name, own in sites.items():
        columns = dict.fromkeys(span for site in own for span in spans[f"{name}/{site}"])
        cells = {
            (site if reader == "decoded" else f"{site}, {reader}", span): _name(reader, f"{name}/{site}", span)
            for site in own
            for reader in _READERS
            for span in sorted(columns, key=_ALL.__eq__)
            if span in spans[f"{name}/{site}"]
        }
        maps.append(HeatMap(f"Decoding {name}: {'accuracy' if variables[name].classes else 'R²'}", "site", axis, cells))
    titles = {
        "gain": "What the probe gains on a constant guess",
        "effect": "The change in utility when the probe's reading is mirrored",
        "beyond_random": "The same, against a random push as large",
    }
    for kind, title in titles.items():
        cells = {(site, name): f"{kind}/{name}/{site}" for name, own in sites.items() for site in own}
        maps.append(HeatMap(title, "site", "variable", cells))
    return maps


def _sign(figure: Interval | None) -> int:
    """Of the whole interval, or else 0."""
    return 0 if figure is None or figure.n < 2 else (figure.low > 0) - (figure.high < 0)


def _verdict(
    metrics: Mapping[str, Interval | None],
    sites: Mapping[str, list[str]],
    variables: Mapping[str, Variable],
    negligible: float,
    episodes: int,
) -> str:
    def mean(kind: str, key: str) -> float:
        return 0 if (figure := metrics[f"{kind}/{key}"]) is None else figure.mean

    def told(name: str, site: str) -> str:
        key, form = f"{name}/{site}", ".0%" if variables[name].classes else ".2f"
        untrained = f", untrained {mean('untrained', key):{form}}" if metrics[f"untrained/{key}"] else ""
        return f"{name} at {site} ({mean('decoded', key):{form}}{untrained})"

    def strength(place: tuple[str, str]) -> tuple[int, float, float]:
        key = "/".join(place)
        return list(_Finding).index(found[place]), -abs(mean("effect", key)), -mean("gain", key)

    places = [(name, site) for name, own in sites.items() for site in own]
    found = {place: one for place in places if (one := _finding("/".join(place), metrics, negligible))}
    ranked = sorted(found, key=strength)
    best = {name: (name, site) for name, site in reversed(ranked)}
    # Each variable's best site goes before any variable's second.
    named = sorted(ranked, key=lambda place: place != best[place[0]])[:_MOST_NAMED]
    sentences = [
        f"{finding}: {', '.join(told(*place) for place in own)}"
        for finding in _Finding
        if (own := [place for place in named if found[place] is finding])
    ]
    if len(ranked) > len(named):
        sentences.append(f"The table has {len(ranked) - len(named):,} more")
    probed = [name for name, own in sites.items() if any(metrics[f"decoded/{name}/{site}"] for site in own)]
    if unread := ", ".join(name for name in probed if name not in best):
        sentences.append(f"Not clearly decodable at any site: {unread}")
    if rare := ", ".join(name for name in sites if name not in probed):
        sentences.append(f"Too few episodes have {rare}: a probe needs {FEWEST} in each half, and values that differ")
    if unplaced := ", ".join(name for name in variables if name not in sites):
        sentences.append(f"No site has the rows of {unplaced}")
    return f"{'. '.join(sentences)} (n = {episodes:,})."


def _finding(key: str, metrics: Mapping[str, Interval | None], negligible: float) -> _Finding | None:
    gain, decoded, effect = (metrics[f"{kind}/{key}"] for kind in ("gain", "decoded", "effect"))
    if gain is None or decoded is None or _sign(gain) <= 0:
        return None
    if gain.mean < _CLEAR_GAIN * (1 - decoded.mean + gain.mean):
        return _Finding.PARTLY
    if effect is None:
        return _Finding.UNTESTED
    if not _sign(effect) or abs(effect.mean) < negligible:
        return _Finding.UNUSED
    return _Finding.USED if _sign(metrics[f"beyond_random/{key}"]) == _sign(effect) else _Finding.FRAGILE
