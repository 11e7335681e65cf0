"""From a protocol to its jobs. Every distinct list of overrides is composed and checked on the way."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from tensegra.cli.composition import INHERITED
from tensegra.cli.launching import compose
from tensegra.errors import InputError
from tensegra.registry import unregistered

from .checks import check_audit, check_evaluation, check_fit, check_training, is_ceiling
from .directions import Declarations
from .overrides import checked, key, merged, root, with_path
from .protocol import Protocol

CLOSING_EPISODES = 8
"""A training job ends with an evaluation. A study reports none of it, so it is small and on the selection split."""
_CHECKPOINT = "checkpoint"
_UNSTORED = ("precision", "compile", "batch_size")
"""Settings of an evaluation that no checkpoint keeps, so they are handed on from training."""


@dataclass(frozen=True)
class Job:
    """A training job if it has no `split`, and else an evaluation or an audit."""

    verb: str
    arm: str
    seed: int | None
    """None for a ceiling, whose one evaluation stands for every seed."""
    split: str | None
    overrides: tuple[str, ...]
    after: str | None = None
    """The folder of the training job whose checkpoint it evaluates."""

    @property
    def folder(self) -> str:
        """Relative to the study's."""
        seed = "all_seeds" if self.seed is None else f"seed{self.seed}"
        return "/".join(part for part in (self.verb, self.arm, self.split, seed) if part is not None)

    def arguments(self, out: Path) -> list[str]:
        """Its overrides, with its checkpoint."""
        return [*([with_path(_CHECKPOINT, out / self.after / _CHECKPOINT)] if self.after else []), *self.overrides]


class Plan(NamedTuple):
    protocol: Protocol
    """As it is to be frozen."""
    jobs: list[Job]
    """The training jobs and then the evaluations, each seed by seed."""


def plan(protocol: Protocol, base: Path, *, build: bool = True) -> Plan:
    """The jobs of a protocol whose relative paths start from `base`.

    With `build`, each arm's agent is built once, which shows whether it fits its environment and its audits, and the
    endpoints' directions are settled.
    """
    shared, last = checked(protocol.settings, "settings", base), checked(protocol.overrides, "overrides", base)
    own = {name: checked(arm.settings, f"arms.{name}.settings", base) for name, arm in protocol.arms.items()}
    changes = {name: checked(s.settings, f"splits.{name}.settings", base) for name, s in protocol.splits.items()}
    composed, declarations = cache(compose), Declarations(protocol)

    training, trained = {}, {}
    for name in (name for name, arm in protocol.arms.items() if arm.weights is None):
        overrides = merged(shared, own[name], last)
        with _at(f"arms.{name}", overrides):
            trained[name] = composed("train", (*overrides, f"seed={protocol.seeds[0]}"))
            check_training(trained[name])
            if build:
                check_fit(trained[name])
        training[name] = overrides
    ceilings = {name for name in trained if is_ceiling(trained[name])}

    evaluations: list[tuple[str, str, str | None, list[str]]] = []
    seen: set[str] = set()
    verbs = {name: "audit" if split.audit else "eval" for name, split in protocol.splits.items()}
    for split, declared in protocol.splits.items():
        chosen = checked([f"audit={declared.audit}"] if declared.audit else [], f"splits.{split}.audit", base)
        for name in protocol.arms_of(split):
            source = protocol.arms[name].weights or name
            handed_on = [override for override in training[source] if key(override) in _UNSTORED]
            overrides = merged(handed_on, own[name] if source != name else (), changes[split])
            with _at(f"arms.{name} on splits.{split}", overrides):
                if stray := [override for override in overrides if root(override) == "agent"]:
                    raise InputError(f"{stray[0]!r}: training fixes the agent; make an arm that is trained with it")
                if "audit" in map(key, overrides):
                    raise InputError("audit cannot be set here; use a split's audit key")
                if source in ceilings:
                    overrides = _for_ceiling(training[source], trained[source], overrides)
                overrides = [*chosen, *overrides]
                if source not in ceilings and any(unregistered({g: trained[source][g] for g in ("agent", "env")})):
                    overrides.append("trust_code=true")  # The protocol itself names that code.
                checkpoint = () if source in ceilings else (f"{_CHECKPOINT}=unread",)
                settings = composed(verbs[split], (*checkpoint, *overrides))
                inherited = {group: trained[source][group] for group in INHERITED}
                if (case := json.dumps([settings, inherited], default=str)) not in seen:
                    check_evaluation(settings, inherited)
                    seen.add(case)
                if build and declared.audit:
                    check_audit(settings, trained[source])
                if build:
                    declarations.ask(split, name, settings, trained[source])
            overrides += [
                f"seed={protocol.seed_of(split)}",
                f"split={declared.split}",
                f"episodes={declared.episodes}",
            ]
            evaluations.append((name, split, None if source in ceilings else source, overrides))

    closing = ("split=selection", f"episodes={CLOSING_EPISODES}")
    first = {
        (name, seed): Job("train", name, seed, None, (*overrides, f"seed={seed}", *closing))
        for seed in protocol.seeds
        for name, overrides in training.items()
        if name not in ceilings
    }
    then = [
        Job(verbs[split], name, None, split, tuple(overrides))
        for name, split, source, overrides in evaluations
        if not source
    ]
    for seed in protocol.seeds:
        then += [
            Job(verbs[split], name, seed, split, tuple(overrides), first[source, seed].folder)
            for name, split, source, overrides in evaluations
            if source
        ]
    return Plan(declarations.settled() if build else protocol, [*first.values(), *then])


def _for_ceiling(training: Sequence[str], trained: dict[str, Any], evaluation: Sequence[str]) -> list[str]:
    """The overrides that give a ceiling what a checkpoint would have given it."""
    kept = {"agent", *INHERITED} - {key(override) for override in evaluation}
    defaults = [f"env={trained['env']['name']}"] if "env" in kept else []
    return merged(defaults, (override for override in training if root(override) in kept), evaluation)


@contextmanager
def _at(place: str, overrides: Sequence[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error} (its settings are: {' '.join(overrides) or 'none'})") from None
