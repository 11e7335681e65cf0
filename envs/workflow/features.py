"""From the public situation to an observation. Every feature means the same on 10 steps and on 10,000."""

import torch
from jaxtyping import Float
from torch import Tensor

from tensegra.rollout import Observation, Spec
from tensegra.symbolic import Relations

from .situation import KEY_WIDTH, RELATIONS, Move, Situation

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


def observe(situation: Situation, relations: Relations | None = None) -> Observation:
    """A step shows the relations of its commitment, or else of its retrieved record; `relations` replaces the latter.

    The result's token shows whether any step is open, and each relation that holds against any commitment.
    """
    plan = situation.plan
    # The copies leave inference mode, so that a network may keep them for its backward pass.
    features, available = _features(situation, relations)
    features = features.permute(1, 2, 0).clone(memory_format=torch.contiguous_format)
    return Observation(features, plan.graph.present, plan.graph.keys, plan.graph, available=available.clone())


@torch.inference_mode()
def _features(situation: Situation, relations: Relations | None) -> tuple[Tensor, Tensor]:
    plan, graph, tokens = situation.plan, situation.plan.dependencies, situation.plan.step.shape[1]
    relations = relations or situation.validity.relations(situation.records)
    found = situation.open & situation.records.held
    trusted = found | situation.reused

    unknown = plan.risk * ~situation.checked
    binding_risk, own_risk = unknown * trusted, unknown * plan.requirement
    safe = graph.to_readers(torch.log1p(-own_risk).gather(1, graph.read), tokens)
    version_risk = own_risk - safe.expm1() * trusted
    in_doubt = own_risk > 0
    waiting = situation.open.gather(1, graph.reader)
    alternative = torch.minimum(plan.cost, plan.check).gather(1, graph.reader)
    priced = situation.open | in_doubt

    def with_result(own: Tensor) -> Tensor:
        return own | (plan.result & torch.from_numpy(own.numpy().any(1, keepdims=True)))

    flags = {
        "requirement": plan.requirement,
        "step": plan.step,
        "result": plan.result,
        "open": with_result(situation.open),
        "ready": situation.ready,
        "behind": situation.behind,
        "retrieved": situation.open & situation.retrieved,
        "found": found,
        "checked": situation.checked,
        "reused": situation.reused,
        **{
            name: with_result(own) | (found & vars(relations)[name])
            for name, own in vars(situation.commitments).items()
        },
        "binding_in_doubt": binding_risk > 0,
        "version_in_doubt": version_risk > 0,
    }
    risk = binding_risk + version_risk - binding_risk * version_risk
    ratios = {  # Each with the tokens to which it applies.
        "cost": (plan.cost / plan.unit, situation.open),
        "check": (plan.check / plan.unit, priced),
        "binding_risk": (binding_risk / TYPICAL_RISK, flags["binding_in_doubt"]),
        "version_risk": (version_risk / TYPICAL_RISK, flags["version_in_doubt"]),
        "stakes": (risk / plan.check, risk > 0),
        "readers": (graph.to_read(waiting.float(), tokens), in_doubt),
        "readers_checks": (graph.to_read(alternative * waiting, tokens) / plan.unit, in_doubt),
    }
    logs = torch.stack([ratios[name][0].where(ratios[name][1], 1) for name in RATIOS])
    # The small floor keeps 0 off the logarithm's slow path.
    logs = logs.clamp_(min=1e-9).log_().clamp_(-_LIMIT, _LIMIT).div_(_SCALE)
    return torch.cat(
        [torch.stack([flags[name] for name in FLAGS]).view(torch.uint8).float(), logs]
    ), situation.available


class View:
    """An observation's features, by name."""

    def __init__(self, observation: Observation) -> None:
        self._features = observation.features
        self._flags = (observation.features[..., : len(FLAGS)] > 0.5).unbind(-1)

    def __getitem__(self, flag: str) -> Tensor:
        return self._flags[FLAGS.index(flag)]

    def ratio(self, name: str) -> Float[Tensor, "batch token"]:
        """1 where it does not apply."""
        return (self._features[..., FEATURES.index(name)] * _SCALE).exp()

    def inapplicable(self) -> Tensor:
        return self["other_entities"] | self["old_version"] | self["changed_step"]
