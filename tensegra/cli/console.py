"""Progress bars on standard error, and tables of results on standard output."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn
from rich.table import Column, Table
from rich.text import Text

from tensegra.rollout import Microstep


@contextmanager
def progress(label: str, total: int | None) -> Iterator[Callable[..., None]]:
    """A bar, as a function that takes `advance=` and `note=`. It leaves nothing behind, and is silent in a pipe."""
    console = Console(stderr=True)
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TimeRemainingColumn())
    texts = [TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")]
    with Progress(
        texts[0], *columns, texts[1], console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(label, total=total, note="")
        yield lambda **changes: bar.update(task, **changes)


@contextmanager
def episode_progress(label: str, total: int) -> Iterator[Callable[[Microstep], None]]:
    """A bar over episodes, as a `watch` for the loop."""
    with progress(label, total) as update:
        yield lambda step: update(advance=int(step.ended.sum()))


def show_summary(folder: Path, summary: Mapping[str, Any]) -> None:
    """Print a finished run's metrics."""
    table = Table("metric", *(Column(name, justify="right") for name in ("mean", "95% interval", "n")), box=None)
    for name, figure in summary["metrics"].items():
        table.add_row(
            Text(name), f"{figure['mean']:.4g}", f"{figure['low']:.4g} to {figure['high']:.4g}", f"{figure['n']:,}"
        )
    Console().print(table)
    if "verdict" in summary:
        print(f"Verdict: {summary['verdict']}")
    print(f"Results are in {folder}")
