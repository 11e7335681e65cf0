"""Does the answer depend on the executor's returns? Weights stay frozen and the store untouched."""

from collections import defaultdict
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.analysis.intervals import summarise
from tensegra.rollout import Env, Episodes, Intervention, Moment, Returns, ReturnsVariants, Site
from tensegra.runs.audit import Findings, Play

_ENDPOINTS = ("success", "recall", "utility")


@dataclass(frozen=True)
class ReturnsAudit:
    """Plays each episode intact, then with its returns dropped, shuffled between candidates, and falsified."""

    conditions = ("intact", "drop", "shuffle", "wrong_value")

    def population(self, env: Env) -> Env:
        if not isinstance(env, ReturnsVariants):
            raise InputError(f"the returns audit does not apply: {type(env).__name__} has no executor's returns")
        return env.where_returns_matter()

    def run(self, env: Env, play: Play, episodes: Episodes) -> Findings:
        assert isinstance(env, ReturnsVariants)
        shuffler = Shuffler()
        # In this order: the shuffle deals out what the intact episode returned.
        interventions: tuple[Intervention, ...] = (shuffler.record, drop, shuffler.deal, lambda r, _: env.falsify(r))
        records = {
            condition: play(episodes, interventions={Site.EVENT: intervention})
            for condition, intervention in zip(self.conditions, interventions, strict=True)
        }
        endpoints = [name for name in _ENDPOINTS if name in records["intact"]]
        figures = {f"{name}/{condition}": records[condition][name] for name in endpoints for condition in records}
        # Paired, episode by episode.
        intact = records["intact"][endpoints[0]]
        figures |= {
            f"effect/{condition}": records[condition][endpoints[0]] - intact for condition in self.conditions[1:]
        }
        return Findings(records, summarise(figures))


def drop(returns: Returns, moment: Moment) -> Returns:
    """Nothing arrives. The agent still sees that the record exists."""
    return Returns(torch.zeros_like(returns.arrived), torch.zeros_like(returns.content))


class Shuffler:
    """Each return arrives when and where it should, with what another candidate got in the intact episode.

    Swapping within a microstep would change little, as a return often arrives alone.
    """

    def __init__(self) -> None:
        self.seen: dict[int, dict[int, Tensor]] = defaultdict(dict)

    def record(self, returns: Returns, moment: Moment) -> Returns:
        """Note the returns, and change nothing."""
        for row, candidate in (returns.arrived.cpu() & moment.live[:, None]).nonzero().tolist():
            self.seen[int(moment.episodes.index[row])][candidate] = returns.content[row, candidate].clone()
        return returns

    def deal(self, returns: Returns, moment: Moment) -> Returns:
        """Pass the noted returns one place round a random circle. A return that was the only one is lost."""
        content, seeds = torch.zeros_like(returns.content), moment.episodes.seeds("audit/shuffle")
        for row in returns.arrived.any(1).nonzero()[:, 0].tolist():
            seen = self.seen[int(moment.episodes.index[row])]
            circle = Random(seeds[row]).sample(sorted(seen), len(seen))
            donors = dict(zip(circle, circle[1:] + circle[:1], strict=True))
            for candidate in returns.arrived[row].nonzero()[:, 0].tolist() if circle else ():
                donor = donors.get(candidate, circle[candidate % len(circle)])
                if donor != candidate:
                    content[row, candidate] = seen[donor]
        return replace(returns, content=content)
