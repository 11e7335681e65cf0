"""`tensegra audit`: one audit, or with `audit=all` each installed one that applies."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, cast

from torch import Tensor

from tensegra.analysis import Figure, measure
from tensegra.errors import InputError
from tensegra.jobs.conformance import check_offers
from tensegra.jobs.console import episode_progress
from tensegra.jobs.job import Job, prepare
from tensegra.metrics import declared_by
from tensegra.registry import Kind, build, named, registered_names
from tensegra.rollout import Agent, Env
from tensegra.rollout.audit import Audit, Findings, Subject, population_of, run_audit
from tensegra.runs.folder import RunFolder

ALL = "all"


def audit_job(settings: dict[str, Any], out: Path) -> None:
    """Play the same episodes under each of the audits' conditions."""
    job = prepare(settings, sampled=True)
    audits, skipped = applicable(settings["audit"], subject := subject_of(job))

    def work(folder: RunFolder) -> None:
        found = {}
        for name, audit in audits.items():
            with episode_progress(f"auditing {name}", None) as progress:
                found[name] = run_audit(audit, replace(subject, progress=progress))
        _keep(folder, job, found, skipped, prefixed=_is_all(settings["audit"]))

    job.run("audit", out, work, *audits.values())


def subject_of(job: Job) -> Subject:
    """What a job's audits are given."""
    return Subject(cast(Env, job.env), cast(Agent, job.agent), job.episodes, job.halting, job.batch_size)


def applicable(settings: Mapping[str, Any], subject: Subject) -> tuple[dict[str, Audit], dict[str, str]]:
    """The audits that apply, and why each other does not. One that was asked for by name must."""
    audits, skipped = _installed(settings) if _is_all(settings) else (_named(settings), {})
    for name, audit in audits.items():
        try:
            population_of(audit, subject)
        except InputError as reason:
            if not _is_all(settings):
                raise InputError(f"the {name} audit does not apply: {reason}") from None
            skipped[name] = str(reason)
    return {name: audit for name, audit in audits.items() if name not in skipped}, skipped


def declared_figures(settings: Mapping[str, Any], subject: Subject) -> dict[str, Figure]:
    """An audit declares its figures with its findings, so this runs it."""
    found = {name: run_audit(audit, subject) for name, audit in applicable(settings, subject)[0].items()}
    return _joined(found, prefixed=_is_all(settings))[1]


def _is_all(settings: object) -> bool:
    return isinstance(settings, Mapping) and named(settings) == ALL


def _named(settings: Mapping[str, Any]) -> dict[str, Audit]:
    audit = build(Kind.AUDIT, settings, trusted=True)
    check_offers(f"audit {named(settings)}", audit, Audit)
    return {named(settings): audit}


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


def _joined(
    found: Mapping[str, Findings], *, prefixed: bool
) -> tuple[dict[str, Mapping[str, Tensor]], dict[str, Figure]]:
    records: dict[str, Mapping[str, Tensor]] = {}
    figures: dict[str, Figure] = {}
    for audit, findings in found.items():
        prefix = f"{audit}/" if prefixed else ""
        records |= {prefix + condition: columns for condition, columns in findings.records.items()}
        figures |= {prefix + name: figure.under(prefix) for name, figure in findings.figures.items()}
    return records, figures


def _stored(found: Findings) -> dict[str, Any]:
    maps = [heat_map.stored() for heat_map in found.maps]
    return {"verdict": found.verdict, "notes": found.notes, "maps": maps, "replayable": found.replayable}


def _keep(
    folder: RunFolder, job: Job, found: Mapping[str, Findings], skipped: Mapping[str, str], *, prefixed: bool
) -> None:
    (records, figures), declared = _joined(found, prefixed=prefixed), declared_by(job.env)
    folder.record(job.episodes, records)
    folder.detail({audit: findings.details for audit, findings in found.items() if findings.details})
    overall = f"{len(found)} of {len(found) + len(skipped)} audits apply to this agent and environment."
    job.finish(
        folder,
        measure(records, figures),
        figures={name: {k: v for k, v in asdict(figure).items() if k != "better"} for name, figure in figures.items()},
        directions={name: way for name, figure in figures.items() if (way := figure.direction(declared))},
        verdict=overall if prefixed else next(iter(found.values())).verdict,
        audits={audit: _stored(one) for audit, one in found.items()},
        skipped=skipped,
    )
