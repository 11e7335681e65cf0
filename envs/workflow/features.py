"""The aggregated observation, in which each token sums up its neighbours, so that a policy need read no edge.

Every feature means the same on 10 steps and on 10,000.

Among them, `ready` says that a step's parents are committed, and `behind` that an earlier commitment is known to be
stale. `stakes` is the chance of a hidden fault over the price of the check. `readers` and `readers_checks` are an
unread requirement's open readers, and what they would pay to check or compute.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import NDArray
from torch import Tensor

from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Relations

from .public import KEY_WIDTH, RELATIONS, Move, PublicState

FLAGS = (
    *("requirement", "step", "result"),
    *("open", "ready", "behind", "retrieved", "found", "checked", "reused"),
    *("other_entities", "old_version", "changed_step"),
    *("binding_in_doubt", "version_in_doubt"),
)
RATIOS = ("cost", "check", "binding_risk", "version_risk", "stakes", "readers", "readers_checks")
FEATURES = (*FLAGS, *RATIOS)
SPEC = Spec(len(FEATURES), tuple(move.name.lower() for move in Move), relations=RELATIONS, key_width=KEY_WIDTH)

TYPICAL_RISK = 0.05
# A ratio is shown as its logarithm over this, and cut off where generated workflows have no more examples.
_SCALE, _LIMIT = 2.0, 3.0


def observe(public: PublicState, relations: Relations | None = None) -> Observation:
    """Build the observation of a public state.

    A step shows the relations of its commitment, or else of its retrieved record; `relations` replaces the latter.
    The result's token shows whether any step is open, and each relation that holds against any commitment.
    """
    graph, flags = public.instance.graph, _flags(public, relations)
    ratios = _ratios(public, flags)
    flags |= {"binding_in_doubt": ratios["binding_risk"][1], "version_in_doubt": ratios["version_risk"][1]}
    available = torch.from_numpy(public.available.numpy().copy())
    return Observation(encode(FEATURES, flags, ratios), graph.present, graph.keys, graph, available=available)


def encode(
    names: tuple[str, ...], flags: Mapping[str, NDArray[Any]], ratios: Mapping[str, tuple[NDArray[Any], NDArray[Any]]]
) -> Float[Tensor, "batch token feature"]:
    """The named features, of which the flags come first. Each ratio comes with the tokens to which it applies."""
    first = len(names) - len(ratios)
    values, applies = (np.array(part) for part in zip(*(ratios[name] for name in names[first:]), strict=True))
    # The small floor keeps 0 off the logarithm's slow path.
    logs = torch.from_numpy(np.maximum(np.where(applies, values, 1), 1e-9)).log_().numpy()
    features = np.empty((*logs.shape[1:], len(names)), np.float32)
    by_name = features.transpose(2, 0, 1)
    by_name[:first] = np.array([flags[name] for name in names[:first]])
    by_name[first:] = np.minimum(np.maximum(logs, -_LIMIT), _LIMIT) / _SCALE
    return torch.from_numpy(features)


def _flags(public: PublicState, relations: Relations | None) -> dict[str, NDArray[Any]]:
    instance, open_ = public.instance, public.open.numpy()
    relations = relations or public.findings
    found, result = open_ & public.records.held.numpy(), instance.result.numpy()

    def with_result(own: NDArray[Any]) -> Any:
        return own | (result & own.any(1, keepdims=True))

    return {
        "requirement": instance.requirement.numpy(),
        "step": instance.step.numpy(),
        "result": result,
        "open": with_result(open_),
        "ready": public.ready.numpy(),
        "behind": public.behind.numpy(),
        "retrieved": open_ & public.retrieved.numpy(),
        "found": found,
        "checked": public.checked.numpy(),
        "reused": public.reused.numpy(),
        **{
            name: with_result(own.numpy()) | (found & vars(relations)[name].numpy())
            for name, own in vars(public.commitments).items()
        },
    }


@np.errstate(divide="ignore", invalid="ignore")  # Where a ratio does not apply, its price may be 0.
def _ratios(public: PublicState, flags: dict[str, NDArray[Any]]) -> dict[str, tuple[NDArray[Any], NDArray[Any]]]:
    """Each ratio, with the tokens to which it applies."""
    instance, unchecked = public.instance, ~flags["checked"]
    cost, check, unit, open_ = (part.numpy() for part in (instance.cost, instance.check, instance.unit, public.open))
    trusted, unknown = flags["found"] | flags["reused"], instance.risk.numpy() * unchecked
    binding_risk, own_risk = unknown * trusted, unknown * flags["requirement"]
    safe = torch.from_numpy(instance.over_reads(instance.log_safe * unchecked))
    version_risk = own_risk - safe.expm1_().numpy() * trusted
    risk, in_doubt = binding_risk + version_risk - binding_risk * version_risk, own_risk > 0
    return {
        "cost": (cost / unit, open_),
        "check": (check / unit, open_ | in_doubt),
        "binding_risk": (binding_risk / TYPICAL_RISK, binding_risk > 0),
        "version_risk": (version_risk / TYPICAL_RISK, version_risk > 0),
        "stakes": (risk / check, risk > 0),
        "readers": (instance.over_readers(open_.astype(cost.dtype)), in_doubt),
        "readers_checks": (instance.over_readers(np.minimum(cost, check) * open_) / unit, in_doubt),
    }


class FeatureView:
    """An observation's features, by name."""

    def __init__(self, observation: Observation, names: tuple[str, ...] = FEATURES) -> None:
        self._features, self._names = observation.features, names
        self._flags = np.greater(self._features.numpy().transpose(2, 0, 1), 0.5, order="C")

    def __getitem__(self, flag: str) -> Tensor:
        return torch.from_numpy(self._flags[self._names.index(flag)])

    def ratio(self, name: str) -> Float[Tensor, "batch token"]:
        """The named ratio, which is 1 where it does not apply."""
        return (self._features[..., self._names.index(name)] * _SCALE).exp()

    def inapplicable(self) -> Tensor:
        return self["other_entities"] | self["old_version"] | self["changed_step"]
