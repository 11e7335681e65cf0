"""Does the answer depend on the executor's returns? Weights stay frozen and the store untouched."""

from collections import defaultdict
from dataclasses import dataclass, replace
from random import Random

import torch
from torch import Tensor

from tensegra import InputError
from tensegra.rollout import Env, Intervention, Moment, Returns, ReturnsVariants, Site
from tensegra.runs import Findings, Subject

from .effects import INTACT, baseline, changes, compare


@dataclass(frozen=True)
class ReturnsAudit:
    """Ablation of returns: plays each episode intact, then with its returns dropped, shuffled and falsified.

    Under `drop`, the agent still sees that a record exists. In a problem, a return is a value's sort, truth and sign,
    and `wrong_value` gives the other truth value: zero for any other number, and a positive one for zero.
    """

    def population(self, subject: Subject) -> Env:
        subject.require_observer()
        if isinstance(subject.env, ReturnsVariants):
            return subject.env.where_returns_matter()
        if not subject.env.spec.return_width:
            raise InputError(f"{type(subject.env).__name__} has no executor's returns")
        return subject.env

    def run(self, subject: Subject) -> Findings:
        env, shuffler = subject.env, Shuffler()
        # In this order: the shuffle deals out what the intact episode returned.
        conditions: dict[str, Intervention] = {INTACT: shuffler.record, "drop": drop, "shuffle": shuffler.deal}
        if isinstance(env, ReturnsVariants):
            conditions["wrong_value"] = lambda returns, _: env.falsify(returns)
        on_host = INTACT, "shuffle"  # The shuffler keeps its returns by episode and candidate, in Python.
        records = {
            name: subject.play({Site.EVENT: change}, on_device=name not in on_host)
            for name, change in conditions.items()
        }
        if harms := changes(records, -1):
            return Findings(records, compare(records), f"The agent uses its returns: it loses {harms}.")
        verdict = f"No corruption of the returns clearly harms the agent ({baseline(records)})."
        return Findings(records, compare(records), verdict)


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
