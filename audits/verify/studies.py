"""A study: its folder of records, or its whole `out`."""

from pathlib import Path

import numpy as np

from tensegra.errors import InputError

from . import released
from .expected import Sections, recompute
from .files import FORMAT, read_json, read_text, shaped
from .jobs import SIX_DIGITS, check_jobs, job_rows
from .page import PAGE, check_page
from .records import EPISODES, JOBS, PROTOCOL, Records, read_records
from .reported import OPTIONAL, SHEETS, in_sheet, in_summary
from .runs import RUN, SUMMARY, Verified, settings_of, verify_run
from .schemas import Job, Plan, StudySummary
from .tally import Near, Problem, Tally

PLAN, RECORDS = "plan.json", "records"


def verify_records(folder: Path) -> Tally:
    tally = Tally("study")
    _check_records(folder, tally)
    return tally


def verify_out(out: Path) -> Tally:
    """Its records, and each of its run folders that is still there, alone and against those records."""
    tally = Tally("study")
    if not (out / RECORDS).exists():
        planned = shaped(Plan, read_json(out / PLAN), out / PLAN).jobs
        done = sum((out / job.folder / SUMMARY).exists() for job in planned)
        tally.unfinished = f"{done:,} of {len(planned):,} jobs have a result, and it has no records yet"
        return tally
    records, expected = _check_records(out / RECORDS, tally)
    tally.check_hash(
        f"out's {PROTOCOL}", RECORDS, records.protocol_hash, {"format": FORMAT, **read_json(out / PROTOCOL)}
    )
    if (out / SUMMARY).exists():
        _check_summary(out / SUMMARY, f"out's {SUMMARY}", records, expected, tally)
    finished = [job for job in records.jobs if job.finished]
    kept = [job for job in finished if (out / job.folder).exists()]
    for job in kept:
        _check_run(job, verify_run(out / job.folder), records, tally)
    if len(kept) < len(finished):
        tally.notes.append(f"{len(finished) - len(kept):,} run folders are gone, so only their records were checked")
    return tally


def _check_records(folder: Path, tally: Tally) -> tuple[Records, Sections]:
    if not (folder / SUMMARY).exists():
        raise InputError(f"{folder / SUMMARY} is missing; `tensegra study analyse={folder}` writes it")
    reading = Tally(tally.kind)  # What it finds is told after the figures.
    records = read_records(folder, reading)
    bootstrap = "bootstrap" in read_json(folder / SUMMARY)
    if bootstrap and records.format > 1:
        tally.fail("bootstrap", SUMMARY, "is not the rule that this study was frozen with")
    expected = recompute(records, bootstrap=bootstrap)
    _check_summary(folder / SUMMARY, SUMMARY, records, expected, tally)
    for section in SHEETS:
        if (path := folder / f"{section}.csv").exists():
            tally.compare_figures(path.name, in_sheet(path, section), expected[section], OPTIONAL)
        elif expected[section]:
            tally.notes.append(f"{path.name} is missing, so it was not checked")
    if (folder / PAGE).exists():
        check_page(read_text(folder / PAGE), expected, records.protocol.seeds, tally, counted=not bootstrap)
    else:
        tally.notes.append(f"{PAGE} is missing, so it was not checked")
    check_jobs(records, tally)
    tally.problems += reading.problems
    tally.hashes += reading.hashes
    if left := [job.folder for job in records.jobs if not job.finished]:
        tally.unfinished = f"{len(left):,} of {len(records.jobs):,} jobs have no result, such as {left[0]}"
    return records, expected


def _check_summary(path: Path, label: str, records: Records, expected: Sections, tally: Tally) -> None:
    content, protocol = read_json(path), records.protocol
    summary = shaped(StudySummary, content, path)
    for section, figures in in_summary(summary, protocol.seeds).items():
        tally.compare_figures(label, figures, expected[section], OPTIONAL)
    metrics = {
        name: {field: figure[field] for field in ("mean", "low", "high", "n")}
        for name, figure in (expected["endpoints"] | expected["contrasts"]).items()
        if figure["mean"] is not None
    }
    tally.compare_figures(label, summary.metrics, metrics)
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
        tally.compare(name, label, {"it": said.get(name)}, {"it": fact})
    contracts = {job.arm: job.contract for job in reversed(records.jobs) if job.finished}
    tally.compare("the information contracts", label, content, {"contracts": contracts})


def _check_run(job: Job, found: Verified, records: Records, tally: Tally) -> None:
    tally.figures |= {f"{name} of {job.folder}" for name in found.tally.figures}
    tally.hashes += found.tally.hashes
    tally.problems += [Problem(f"{p.subject} of {job.folder}", p.file, p.message) for p in found.tally.problems]
    if found.tally.unfinished:
        return tally.fail(job.folder, JOBS, f"is recorded as finished, but {found.tally.unfinished}")
    # The records name no absolute path, so an input is compared by its hash.
    settings = {k: v for k, v in settings_of(job.config) if k != "checkpoint" and ".../" not in str(v)}
    given = dict(settings_of(found.run.config)) | {"inputs": found.run.inputs}
    tally.compare(f"the config of {job.folder}", RUN, given, settings | {"inputs": job.inputs})
    columns = {f"{name}/{condition}": row for condition, of in found.conditions.items() for name, row in of.items()}
    for rows in job_rows(records, job):
        for name, row in rows.items():
            original = columns.get(name if job.figures else f"{name}/intact", np.empty(0))
            if original.shape != row.shape or not np.allclose(row, original, SIX_DIGITS / 2, 0, equal_nan=True):
                tally.fail(f"{name} of {job.folder}", EPISODES, "is not what the run folder recorded")
    return None
