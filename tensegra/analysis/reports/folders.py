"""Telling a run from a sweep, and giving its report."""

from pathlib import Path

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.analysis.episode_viewer.assemble import assemble, failures_first
from tensegra.analysis.reports.audits import audit_report
from tensegra.analysis.reports.document import Report
from tensegra.analysis.reports.runs import evaluation_report, headroom_report, unfinished_report
from tensegra.analysis.reports.sweeps import grouped, means_of, sweep_report
from tensegra.errors import InputError
from tensegra.runs.folder import RUN
from tensegra.runs.stored import StoredRun
from tensegra.runs.sweeps import State, read_jobs

_BY_VERB = {"train": evaluation_report, "eval": evaluation_report, "headroom": headroom_report, "audit": audit_report}


def report_runs(folder: Path, options: ReplayOptions) -> Report:
    """The report of the run in `folder`, or else of all the runs under it."""
    if not (folder / RUN).is_file():
        groups = grouped(read_jobs(folder))
        runs = [
            failures_first(
                {
                    f"{group.label}, seed {seed}": (StoredRun(folder / job.folder), means_of(job))
                    for seed, job in group.jobs.items()
                    if job.state is State.FINISHED
                }
            )
            for group in groups
        ]
        return sweep_report(folder, groups, assemble(list(filter(None, runs)), options))
    run = StoredRun(folder)
    if run.identity["verb"] not in _BY_VERB:
        raise InputError(f"{folder} is a run of `tensegra {run.identity['verb']}`, which has no report")
    if run.summary:
        return _BY_VERB[run.identity["verb"]](run, assemble([{"": run}], options))
    status = read_jobs(folder)[0]
    if run.curve.empty:  # A report would also keep a corrected command from taking this folder over.
        state = f"failed: {status.error}" if status.error else f"is {status.state}"
        raise InputError(f"{folder} is unfinished, and has nothing to report yet: its run {state}")
    return unfinished_report(run, status)
