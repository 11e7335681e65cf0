"""`tensegra audit`: one audit, or with `audit=all` each installed one that applies."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from torch import Tensor

from tensegra.analysis import Figure, measure
from tensegra.cli.console import episode_progress
from tensegra.cli.jobs import Job, prepare
from tensegra.errors import InputError
from tensegra.rollout import Agent, Env
from tensegra.runs.audit import Audit, Findings, Subject
from tensegra.runs.folder import RunFolder
from tensegra.runs.registry import Kind, build, registered_names

ALL = "all"


def audit_job(settings: dict[str, Any], out: Path) -> None:
    """Play the same episodes under each of the audits' conditions."""
    job = prepare(settings, loop_for="an audit")
    subject = Subject(cast(Env, job.env), cast(Agent, job.agent), job.episodes, job.halting, job.batch_size)
    every = isinstance(settings["audit"], Mapping) and settings["audit"].get("name") == ALL
    audits, skipped = _installed(settings["audit"]) if every else (_named(settings["audit"]), {})
    populations = {}
    for name, audit in audits.items():
        try:
            populations[name] = audit.population(subject)
        except InputError as reason:
            skipped[name] = str(reason)
    if not populations and not every:
        raise InputError("; ".join(f"the {name} audit does not apply: {why}" for name, why in skipped.items()))

    def work(folder: RunFolder) -> None:
        found = {}
        for name, env in populations.items():
            with episode_progress(f"auditing {name}", None) as progress:
                found[name] = audits[name].run(replace(subject, env=env, progress=progress))
        _keep(folder, job, found, skipped, prefixed=every)

    job.run("audit", out, work, *audits.values())


def _named(settings: Mapping[str, Any]) -> dict[str, Audit]:
    audit = build(Kind.AUDIT, settings)
    if not isinstance(audit, Audit):
        raise InputError(f"audit {settings['name']} is no Audit: it needs the methods `population` and `run`")
    return {settings["name"]: audit}


def _installed(settings: Mapping[str, Any]) -> tuple[dict[str, Audit], dict[str, str]]:
    """Each with its defaults or with the options under its name, and why any cannot be built on defaults alone."""
    names = registered_names(Kind.AUDIT)
    for name, options in settings.items():
        if name != "name" and (name not in names or not isinstance(options, Mapping)):
            raise InputError(f"audit=all takes options as +audit.AUDIT.OPTION=…, for {', '.join(names)}; got {name!r}")
    audits: dict[str, Audit] = {}
    skipped = {}
    for name in names:
        try:
            audits |= _named({**settings.get(name, {}), "name": name})
        except InputError as reason:
            if name in settings:
                raise
            skipped[name] = str(reason)
    return audits, skipped


def _keep(
    folder: RunFolder, job: Job, found: Mapping[str, Findings], skipped: Mapping[str, str], *, prefixed: bool
) -> None:
    records: dict[str, Mapping[str, Tensor]] = {}
    figures: dict[str, Figure] = {}
    for audit, findings in found.items():
        prefix = f"{audit}/" if prefixed else ""
        records |= {prefix + condition: columns for condition, columns in findings.records.items()}
        figures |= {prefix + name: figure.under(prefix) for name, figure in findings.figures.items()}
    folder.record(job.episodes, records)
    folder.detail({audit: findings.details for audit, findings in found.items() if findings.details})
    overall = f"{len(found)} of {len(found) + len(skipped)} audits apply to this agent and environment."
    job.finish(
        folder,
        measure(records, figures),
        figures={name: asdict(figure) for name, figure in figures.items()},
        verdict=overall if prefixed else next(iter(found.values())).verdict,
        audits={audit: {"verdict": one.verdict, "notes": one.notes} for audit, one in found.items()},
        skipped=skipped,
    )
