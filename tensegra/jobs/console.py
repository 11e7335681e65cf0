"""Progress bars on standard error, and tables of results on standard output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text
from tqdm import tqdm

from tensegra.rollout import Microstep
from tensegra.rollout.loop import POLL_EVERY
from tensegra.runs.procedure import read_procedure


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., Any]]:
    """A bar, as a function that takes `advance=` and `note=`. It leaves nothing behind, and is silent in a pipe."""
    console = Console(stderr=True)
    if console.is_jupyter:  # There, rich draws nothing without ipywidgets.
        with tqdm(desc=label, total=total) as plain:
            yield lambda advance=0, note="": plain.update(advance)
        return
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    texts = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")]
    with Progress(
        texts[0], *columns, texts[1], console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda **changes: bar.update(task, **changes)


@contextmanager
def episode_progress(label: str, total: int | None) -> Iterator[Callable[[Microstep], None]]:
    """A bar over episodes, as a `watch` for the loop. On a device it moves only when the loop waits anyway."""
    unread: list[Any] = []

    def watch(step: Microstep) -> None:
        unread.append(step.ended.sum())
        if unread[-1].is_cpu or (step.moment.microstep + 1) % POLL_EVERY == 0:
            update(advance=int(sum(unread)))
            unread.clear()

    with progress(label, total) as update:
        yield watch


def show_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """Print what a finished run's agent has learned, if that is known, and its metrics."""
    if (procedure := read_procedure(folder)) is not None:
        shown = procedure.meanings.cut(40), *(one.cut(10, 4) for one in procedure.derivations[:1])
        print(*shown, sep="\n\n", end="\n\n")
    figures = (Column(name, justify="right", no_wrap=True) for name in ("mean", "95% interval", "n"))
    table = Table(Column("metric", overflow="fold"), *figures, box=None)  # Long names may differ only at their ends.
    for name, figure in summary["metrics"].items():
        if figure["mean"] is None:
            table.add_row(Text(name), "null", "", "0")
        else:
            unknown = figure["n"] == 1 and figure["low"] == figure["high"]
            spread = "none" if unknown else f"{figure['low']:.4g} to {figure['high']:.4g}"
            table.add_row(Text(name), f"{figure['mean']:.4g}", spread, f"{figure['n']:,}")
    if table.rows:
        Console().print(table)
    for name, audit in summary.get("audits", {}).items():
        if audit["verdict"] != summary["verdict"]:
            print(f"{name}: {audit['verdict']}")
    for name, reason in summary.get("skipped", {}).items():
        print(f"{name} does not apply: {reason}")
    if "verdict" in summary:
        print(f"Verdict: {summary['verdict']}")
    print(f"Results are in {folder}")
