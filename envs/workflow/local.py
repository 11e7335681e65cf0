"""The local observation: a token shows only itself, and what lies upstream or downstream comes along the edges.

Beside a token's kind and how far it has got, `in_doubt` and `risk` say whether it may hide a fault of its own, and with
what chance. `cost`, `check` and `expected_loss` are in mean step costs. The result has no edges, and stops by `idle`
and `idle_again`, which say that the last microsteps had no effect. The mask of available moves is not an input.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool
from numpy.typing import NDArray
from torch import Tensor

from tensegra.attention import RuntimeGraph
from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Relations

from .features import FEATURES, SPEC, TYPICAL_RISK, FeatureView, encode
from .public import RELATIONS, TOTAL_COST, PublicState

LOCAL_FEATURES = (
    *("requirement", "step", "result"),
    *("open", "retrieved", "found", "checked", "reused", "other_entities", "in_doubt"),
    *("idle", "idle_again"),
    *("cost", "check", "risk", "expected_loss"),
)
LOCAL_SPEC = Spec(len(LOCAL_FEATURES), SPEC.operations, relations=(*RELATIONS, "differs"), bound=True)
# In mean step costs. More than this needs a large graph, so training would show no example of it.
_DEAREST = 7.0


@np.errstate(divide="ignore", invalid="ignore")  # Padding has no prices.
def observe_locally(public: PublicState, relations: Relations | None = None, edges: str = "all") -> Observation:
    """Build the local observation of a public state.

    A step `differs` from whatever is no longer as its commitment, or else its retrieved record, read it. `relations`
    replaces what is known against the records, and `edges` is the setting of that name.
    """
    instance, relations = public.instance, relations or public.findings
    open_, unit, risk = public.open.numpy(), instance.unit.numpy(), instance.risk.numpy()
    requirement, step, found = instance.requirement.numpy(), instance.step.numpy(), open_ & public.records.held.numpy()
    in_doubt = (risk > 0) & ~public.checked.numpy() & (requirement | found | public.reused.numpy())
    idle, present = public.stalls.idle.numpy()[:, None], instance.graph.present
    flags = {
        "requirement": requirement,
        "step": step,
        "result": instance.result.numpy(),
        "open": open_,
        "retrieved": open_ & public.retrieved.numpy(),
        "found": found,
        "checked": public.checked.numpy(),
        "reused": public.reused.numpy(),
        "other_entities": public.commitments.other_entities.numpy() | (found & relations.other_entities.numpy()),
        "in_doubt": in_doubt,
        "idle": present.numpy() & (idle >= 1),
        "idle_again": present.numpy() & (idle >= 2),
    }
    ratios = {
        "cost": (np.minimum(instance.cost.numpy() / unit, _DEAREST), step),
        "check": (instance.check.numpy() / unit, open_ | (requirement & in_doubt)),
        "risk": (risk / TYPICAL_RISK, in_doubt),
        "expected_loss": (np.minimum(risk / unit, _DEAREST), in_doubt),
    }
    graph, differs = instance.graph, _differs(public, relations, found)
    graph = replace(
        graph,
        keys=graph.keys[..., :0],
        source=graph.source.repeat(1, 2),
        target=graph.target.repeat(1, 2),
        relation=torch.cat([graph.relation, graph.relation + 1], 1),
        weight=torch.cat([graph.weight * (edges == "all"), graph.weight * differs * (edges != "none")], 1),
        relation_names=LOCAL_SPEC.relations,
    )
    available = torch.from_numpy(public.available.numpy().copy())
    return Observation(encode(LOCAL_FEATURES, flags, ratios), present, graph=graph, available=available)


def _differs(public: PublicState, shown: Relations, found: NDArray[np.bool_]) -> Bool[Tensor, "batch edge"]:
    """Where a record is shown with a relation that it lacks, all its edges of that kind differ."""
    validity, reader = public.validity, public.instance.dependencies.reader.numpy()

    def of_reader(steps: NDArray[Any]) -> NDArray[Any]:
        return np.take_along_axis(steps, reader, 1)

    _, old, changed = validity.differences(validity.current)
    of_commitment = (old | changed) & of_reader(validity.current.held.numpy())
    _, old, changed = validity.differences(public.records)
    if shown is not public.findings:
        true, versioned = public.findings, public.instance.dependencies.versioned.numpy()
        old = of_reader(shown.old_version.numpy()) & (old | (versioned & ~of_reader(true.old_version.numpy())))
        changed = of_reader(shown.changed_step.numpy()) & (
            changed | ~(versioned | of_reader(true.changed_step.numpy()))
        )
    return torch.from_numpy(of_commitment | ((old | changed) & of_reader(found)))


def aggregated(observation: Observation) -> Observation:
    """The aggregated observation, worked out by hand from a local one.

    They differ where a ratio was cut off, and in the `stakes` of a step that is reused and so can no longer be checked.
    """
    view, graph = FeatureView(observation, LOCAL_FEATURES), observation.graph
    assert graph is not None
    reads, differs = (replace(graph, weight=graph.weight * (graph.relation == kind)) for kind in range(2))
    requirement, step, result, open_, in_doubt = map(view.__getitem__, (*LOCAL_FEATURES[:4], "in_doubt"))
    relations = {
        "other_entities": view["other_entities"],
        "old_version": _over_reads(differs, requirement) > 0,
        "changed_step": _over_reads(differs, step) > 0,
    }
    cost, check, risk = view.ratio("cost"), view.ratio("check"), view.ratio("risk") * TYPICAL_RISK * in_doubt
    binding, own, trusted = risk * step, risk * requirement, view["found"] | view["reused"]
    version = own - _over_reads(reads, (-own).log1p()).expm1() * trusted
    either, unread = binding + version - binding * version, own > 0
    readers = replace(reads, source=reads.target, target=reads.source)
    flags = {name: view[name] for name in LOCAL_FEATURES[:8]} | {
        "open": open_ | (result & open_.any(1, keepdim=True)),
        "ready": open_ & (_over_reads(reads, open_) == 0),
        "behind": _behind(reads, step, ~open_ & torch.stack(list(relations.values())).any(0)),
        "binding_in_doubt": binding > 0,
        "version_in_doubt": version > 0,
        **{name: held | (result & (held & ~open_).any(1, keepdim=True)) for name, held in relations.items()},
    }
    ratios = {
        "cost": (cost, open_),
        "check": (check, open_ | unread),
        "binding_risk": (binding / TYPICAL_RISK, binding > 0),
        "version_risk": (version / TYPICAL_RISK, version > 0),
        "stakes": (either / check * step.sum(1, keepdim=True) / TOTAL_COST, either > 0),
        "readers": (_over_reads(readers, open_), unread),
        "readers_checks": (_over_reads(readers, torch.minimum(cost, check) * open_), unread),
    }
    features = encode(
        FEATURES,
        {name: flag.numpy() for name, flag in flags.items()},
        {name: (value.numpy(), applies.numpy()) for name, (value, applies) in ratios.items()},
    )
    return replace(observation, features=features, graph=reads)


def _over_reads(graph: RuntimeGraph, figure: Tensor) -> Tensor:
    return torch.zeros(figure.shape).scatter_add_(1, graph.source, figure.gather(1, graph.target) * graph.weight)


def _behind(reads: RuntimeGraph, step: Tensor, stale: Tensor) -> Bool[Tensor, "batch token"]:
    """The steps at a later level than a stale one. Edges come in topological order, so one pass finds the levels."""
    behind = torch.zeros_like(stale)
    for row in stale.any(1).nonzero()[:, 0].tolist():
        levels, linked = step[row].long().tolist(), reads.weight[row] > 0
        for reader, read in zip(reads.source[row, linked].tolist(), reads.target[row, linked].tolist(), strict=True):
            levels[reader] = max(levels[reader], levels[read] + 1)
        level = torch.tensor(levels)
        behind[row] = level > level[stale[row]].min()
    return behind
