"""A decision and a verdict, in words."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from tensegra.batches import take
from tensegra.rollout import Action, Caption, Captioned, Env
from tensegra.rollout.captions import proposal_text

from .decisions import Suspect
from .faults import CONTRACTS, Fault


def describe(env: Env, suspect: Suspect) -> dict[str, str | None]:
    """The candidate, what it did, what the oracle would have done, and the return that it needed."""
    row, candidate, moment = suspect.row, suspect.candidate, suspect.step.moment
    captions = (
        env.captions(*take((moment.state, moment.episodes), torch.tensor([row]))) if isinstance(env, Captioned) else {}
    )

    def caption(of: int) -> Caption:
        return captions.get(of, Caption(f"candidate {of}"))

    def words(action: Action) -> str:
        text = proposal_text(action, row, candidate, env.spec.operations, lambda operand: caption(operand).name)
        text = text if action.commit[row, candidate] else "no commit"
        stops = suspect.holds(suspect.review.stops) and action.stop is not None and action.stop[row]
        return f"{text}, and stop" if stops else text

    own, source = caption(candidate), None if suspect.needed is None else caption(suspect.needed.source)
    return {
        "name": ": ".join(filter(None, (own.name, own.definition))),
        "did": words(suspect.step.action),
        "oracle": words(suspect.oracle),
        "needed": None if source is None else " = ".join(filter(None, (source.name, source.value))),
    }


def verdict(details: Mapping[int, Mapping[str, Any]], episodes: int) -> str:
    """The commonest fault with its contract, and then the others."""
    if not details:
        return f"No episode of {episodes:,} failed, so there is no fault to locate."
    (chief, count), *others = Counter(Fault(one["fault"]) for one in details.values()).most_common()
    own = [one for one in details.values() if one["fault"] == chief]
    if chief is Fault.UNEXPLAINED:
        remark = f" (most often, {Counter(one['why'] for one in own).most_common(1)[0][0]})"
    else:
        rescued = sum(one["rescued"] for one in own)
        remark = f", a fault of {CONTRACTS[chief]} (repairing one decision rescued {rescued:,})"
    shares = [_share(chief, count) + remark, *(_share(*other) for other in others)]
    return f"{len(details):,} of {episodes:,} episodes failed: {'; '.join(shares)}."


def _share(fault: Fault, count: int) -> str:
    return f"{count:,} {'' if fault is Fault.UNEXPLAINED else 'by '}{fault.replace('_', ' ')}"
