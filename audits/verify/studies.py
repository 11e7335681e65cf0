"""Verifying a study, from its folder of records or its whole `out`: what it reports, and that it ran as declared."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tensegra.errors import InputError

from . import released
from .expected import Sections, recompute
from .files import FORMAT, Vector, read_json, read_text, shaped
from .intervals import declared, evaluated, magnitude
from .records import EPISODES, JOBS, PROTOCOL, Rows, StudyRecords, read_records
from .reported import OPTIONAL, PAGE, SHEETS, check_page, in_sheet, in_summary
from .runs import RUN, SUMMARY, Verified, settings_of, verify_run
from .schemas import JobRecord, PlanFile, Protocol, StudySummary
from .verification import Mismatch, Near, Verification

PLAN, RECORDS = "plan.json", "records"
SIX_DIGITS = 1.1e-5
"""The most by which two roundings to six digits set a number apart from itself, as a share of its size."""


def verify_records(folder: Path) -> Verification:
    verification = Verification("study")
    _check_records(folder, verification)
    return verification


def verify_out(out: Path) -> Verification:
    """Verify a study's records, and each of its run folders that is still there, alone and against those records."""
    verification = Verification("study")
    if not (out / RECORDS).exists():
        planned = shaped(PlanFile, read_json(out / PLAN), out / PLAN).jobs
        done = sum((out / job.folder / SUMMARY).exists() for job in planned)
        verification.unfinished = f"{done:,} of {len(planned):,} jobs have a result, and it has no records yet"
        return verification
    records, expected = _check_records(out / RECORDS, verification)
    verification.check_hash(
        f"out's {PROTOCOL}", RECORDS, records.protocol_hash, {"format": FORMAT, **read_json(out / PROTOCOL)}
    )
    if (out / SUMMARY).exists():
        _check_summary(out / SUMMARY, f"out's {SUMMARY}", records, expected, verification)
    finished = [job for job in records.jobs if job.finished]
    kept = [job for job in finished if (out / job.folder).exists()]
    for job in kept:
        _check_run(job, verify_run(out / job.folder), records, verification)
    if len(kept) < len(finished):
        verification.notes.append(
            f"{len(finished) - len(kept):,} run folders are gone, so only their records were checked"
        )
    return verification


def _check_records(folder: Path, verification: Verification) -> tuple[StudyRecords, Sections]:
    if not (folder / SUMMARY).exists():
        raise InputError(f"{folder / SUMMARY} is missing; `tensegra study analyse={folder}` writes it")
    reading = Verification(verification.kind)  # What it finds is told after the figures.
    records = read_records(folder, reading)
    bootstrap = "bootstrap" in read_json(folder / SUMMARY)
    if bootstrap and records.format > 1:
        verification.fail("bootstrap", SUMMARY, "is not the rule that this study was frozen with")
    expected = recompute(records, bootstrap=bootstrap)
    _check_summary(folder / SUMMARY, SUMMARY, records, expected, verification)
    for section in SHEETS:
        if (path := folder / f"{section}.csv").exists():
            verification.compare_figures(path.name, in_sheet(path, section), expected[section], OPTIONAL)
        elif expected[section]:
            verification.notes.append(f"{path.name} is missing, so it was not checked")
    if (folder / PAGE).exists():
        check_page(read_text(folder / PAGE), expected, records.protocol.seeds, verification, counted=not bootstrap)
    else:
        verification.notes.append(f"{PAGE} is missing, so it was not checked")
    check_jobs(records, verification)
    verification.mismatches += reading.mismatches
    verification.hashes += reading.hashes
    if left := [job.folder for job in records.jobs if not job.finished]:
        verification.unfinished = f"{len(left):,} of {len(records.jobs):,} jobs have no result, such as {left[0]}"
    return records, expected


def _check_summary(
    path: Path, label: str, records: StudyRecords, expected: Sections, verification: Verification
) -> None:
    content, protocol = read_json(path), records.protocol
    summary = shaped(StudySummary, content, path)
    for section, figures in in_summary(summary, protocol.seeds).items():
        verification.compare_figures(label, figures, expected[section], OPTIONAL)
    metrics = {
        name: {field: figure[field] for field in ("mean", "low", "high", "n")}
        for name, figure in (expected["endpoints"] | expected["contrasts"]).items()
        if figure["mean"] is not None
    }
    verification.compare_figures(label, summary.metrics, metrics)
    left = [job.folder for job in records.jobs if not job.finished]
    facts = {
        "protocol_hash": records.protocol_hash,
        **{name: getattr(protocol, name) for name in ("question", "seeds", "evaluation_seed")},
        **{"finished": not left, "unfinished": left, "jobs": len(records.jobs)},
        **({"bootstrap.draws": released.DRAWS, "bootstrap.seed": released.SEED} if "bootstrap" in content else {}),
        "cpu_seconds": Near(sum(one.cpu_seconds or 0 for job in records.jobs for one in job.receipts), 0.051),
    }
    said = dict(settings_of({name: content.get(name) for name in {fact.partition(".")[0] for fact in facts}}))
    for name, fact in facts.items():
        verification.compare(name, label, {"it": said.get(name)}, {"it": fact})
    contracts = {job.arm: job.contract for job in reversed(records.jobs) if job.finished}
    verification.compare("the information contracts", label, content, {"contracts": contracts})


def _check_run(job: JobRecord, found: Verified, records: StudyRecords, verification: Verification) -> None:
    verification.figures |= {f"{name} of {job.folder}" for name in found.verification.figures}
    verification.hashes += found.verification.hashes
    verification.mismatches += [
        Mismatch(f"{p.subject} of {job.folder}", p.file, p.message) for p in found.verification.mismatches
    ]
    if found.verification.unfinished:
        return verification.fail(job.folder, JOBS, f"is recorded as finished, but {found.verification.unfinished}")
    # The records name no absolute path, so an input is compared by its hash.
    named = settings_of(job.config)
    settings = {k: v for k, v in named if k not in ("checkpoint", "init_from") and ".../" not in str(v)}
    given = dict(settings_of(found.run.config)) | {"inputs": found.run.inputs}
    verification.compare(f"the config of {job.folder}", RUN, given, settings | {"inputs": job.inputs})
    columns = {f"{name}/{condition}": row for condition, of in found.conditions.items() for name, row in of.items()}
    for rows in job_rows(records, job):
        for name, row in rows.items():
            original = columns.get(name if job.figures else f"{name}/intact", np.empty(0))
            if original.shape != row.shape or not np.allclose(row, original, SIX_DIGITS / 2, 0, equal_nan=True):
                verification.fail(f"{name} of {job.folder}", EPISODES, "is not what the run folder recorded")
    return None


def check_jobs(records: StudyRecords, verification: Verification) -> None:
    protocol = records.protocol
    given = Counter((job.split, job.arm, job.seed) for job in records.jobs)
    ceilings = {job.arm for job in records.jobs if job.seed is None}
    trained = [(None, name) for name, arm in protocol.arms.items() if arm.weights is None and name not in ceilings]
    wanted: Counter[tuple[str | None, str, int | None]] = Counter(
        (split, arm, seed)
        for split, arm in (*trained, *records.evaluations)
        for seed in ([None] if arm in ceilings else protocol.seeds)
    )
    for strays, message in ((wanted - given, "is declared, but not recorded"), (given - wanted, "is not declared")):
        for split, arm, seed in strays:
            verification.fail(f"the job of {arm} on {split or 'training'} in seed {seed}", JOBS, message)
    for job in (job for job in records.jobs if job.finished and (job.split, job.arm, job.seed) in wanted):
        verification.check_hash(f"the config of {job.folder}", JOBS, job.config_hash, job.config)
        config = dict(settings_of(job.config))
        settings = {name: value for name, value in _declared(protocol, job, config).items() if name in config}
        verification.compare(f"the config of {job.folder}", JOBS, config, settings, "the protocol's settings")
        for rows in job_rows(records, job):
            for metric, mean in _means(job, rows):
                subject = f"the mean {metric} of {job.folder}"
                verification.compare(subject, JOBS, {"it": job.means[metric]}, {"it": mean}, "its rows")


def job_rows(records: StudyRecords, job: JobRecord) -> list[Rows]:
    """A job's rows in each seed that it stands for."""
    seeds = records.protocol.seeds if job.seed is None else [job.seed]
    return [records.rows.get((job.split, job.arm, seed), {}) for seed in seeds] if job.split else []


def _means(job: JobRecord, rows: Rows) -> Iterator[tuple[str, Near | None]]:
    """The job's own summary is a second witness, which analysing changed rows afresh does not alter."""

    def read(condition: str, name: str) -> Vector:
        return rows.get(f"{name}/{condition}", np.full(max(map(len, rows.values()), default=0), np.nan))

    found = {name: declared(figure, read) for name, figure in job.figures.items()} or evaluated(rows, job.kinds)
    for metric in (metric for metric in found if metric in job.means):
        if (figure := found[metric]) is None:
            yield metric, None
        else:
            scale = magnitude(*rows.values()) if job.figures else magnitude(rows[metric])
            yield metric, Near(figure["mean"].value, SIX_DIGITS * max(scale, abs(figure["mean"].value)))


def _declared(protocol: Protocol, job: JobRecord, config: dict[str, Any]) -> dict[str, Any]:
    """The settings that the protocol fixes for a job, where their values can be read without Hydra's grammar."""
    arm = protocol.arms[job.arm]
    fixed: dict[str, Any]
    if job.split is None:
        overrides, fixed = [*protocol.settings, *arm.settings, *protocol.overrides], {"seed": job.seed}
    else:
        split = protocol.splits[job.split]
        overrides = [*(arm.settings if arm.weights else ()), *split.settings]
        seed = protocol.evaluation_seed if split.evaluation_seed is None else split.evaluation_seed
        fixed = {"seed": seed, "split": split.split, "episodes": split.episodes}
    texts = {name.lstrip("+"): text for name, _, text in (override.partition("=") for override in overrides)}
    found = {}
    for name, text in texts.items():
        try:
            found[name] = json.loads(text)
        except (ValueError, RecursionError):
            if text.isidentifier() and isinstance(config.get(name), str):
                found[name] = text
    return found | fixed
