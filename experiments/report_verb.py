"""`tensegra report`. It lives here since the library knows runs and sweeps, and nothing of studies."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from tensegra.analysis.episode_viewer import ReplayOptions
from tensegra.errors import InputError

EPISODES, MAX_EPISODES = 12, 200


def report(arguments: Sequence[str]) -> int:
    """Write a folder's report. The exit status is 0 once it is written, whatever it says."""
    parser = ArgumentParser(
        prog="tensegra report",
        description="Write one self-contained HTML page for a run, a sweep, an audit or a study, with each plot as "
        "PDF and CSV and each table as LaTeX.",
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="an out folder, or a study's records")
    parser.add_argument("--out", type=Path, metavar="FOLDER", help="where report.html and report/ go (default: DIR)")
    parser.add_argument(
        "--episodes", type=int, default=EPISODES, metavar="N", help="how many to replay for the viewer (%(default)s)"
    )
    parser.add_argument("--checkpoint", metavar="C", help="where the run's checkpoint is now, if it has moved")
    parser.add_argument("--trust-code", action="store_true", help="import unregistered code that the run names")
    options = parser.parse_args(arguments)
    if not 0 <= options.episodes <= MAX_EPISODES:
        raise InputError(f"--episodes must be between 0 and {MAX_EPISODES}, got {options.episodes}")
    folder = options.folder.expanduser()
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    replay = ReplayOptions(options.episodes, options.checkpoint, options.trust_code)
    verdict, page = write_report(folder, (options.out or folder).expanduser(), replay)
    print(f"{verdict}\nThe report is {page}")
    return 0


def write_report(folder: Path, out: Path, replay: ReplayOptions) -> tuple[str, Path]:
    """Write the report of `folder` into `out`. Gives its verdict and the page's path."""
    from tensegra.analysis.reports.folders import report_runs
    from tensegra.analysis.reports.page import render, save
    from tensegra.analysis.tables import plain

    from .records import PLAN, STUDY
    from .study_report import study_report

    if (folder / PLAN).exists() or (folder / STUDY).exists():
        if replay.checkpoint is not None:
            raise InputError("a study's checkpoints are in its out, so it takes no --checkpoint")
        found = study_report(folder, replay)
    else:
        found = report_runs(folder, replay)
    return plain(found.verdict), save(out, render(found))
