"""Telling a run from a sweep, and giving its report."""

from pathlib import Path

from tensegra.analysis.reports.audits import audit_report
from tensegra.analysis.reports.document import Report
from tensegra.analysis.reports.groups import grouped, means_of
from tensegra.analysis.reports.reel import by_merit, film_runs
from tensegra.analysis.reports.runs import evaluation_report, headroom_report, unfinished_report
from tensegra.analysis.reports.stored import StoredRun
from tensegra.analysis.reports.sweeps import sweep_report
from tensegra.errors import InputError
from tensegra.runs.folder import RUN
from tensegra.runs.sweeps import State, read_jobs

_BY_VERB = {"train": evaluation_report, "eval": evaluation_report, "headroom": headroom_report, "audit": audit_report}


def report_runs(folder: Path, episodes: int, checkpoint: str | None = None, trust_code: bool = False) -> Report:
    """Of the run in the folder, or else of all those under it."""
    if not (folder / RUN).is_file():
        groups = grouped(read_jobs(folder))
        runs = [
            by_merit(
                {
                    f"{group.label}, seed {seed}": (StoredRun(folder / job.folder), means_of(job))
                    for seed, job in group.jobs.items()
                    if job.state is State.FINISHED
                }
            )
            for group in groups
        ]
        return sweep_report(folder, groups, film_runs(list(filter(None, runs)), episodes, checkpoint, trust_code))
    run = StoredRun(folder)
    if run.identity["verb"] not in _BY_VERB:
        raise InputError(f"{folder} is a run of `tensegra {run.identity['verb']}`, which has no report")
    if run.summary:
        return _BY_VERB[run.identity["verb"]](run, film_runs([{"": run}], episodes, checkpoint, trust_code))
    status = read_jobs(folder)[0]
    if run.curve.empty:  # A report would also keep a corrected command from taking this folder over.
        state = f"failed: {status.error}" if status.error else f"is {status.state}"
        raise InputError(f"{folder} is unfinished, and has nothing to report yet: its run {state}")
    return unfinished_report(run, status)
