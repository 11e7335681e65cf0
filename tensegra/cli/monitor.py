"""A sweep's one voice on the terminal: a line for each job that ends, and a bar. Jobs print to their own logs."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from tensegra.runs.manifest import Note


@contextmanager
def monitor(names: Sequence[str], note: Callable[[str], Note | None]) -> Iterator[None]:
    """Follow the jobs' notes from a thread, since a launcher says nothing until all have ended."""
    console = Console(file=sys.stderr, soft_wrap=True)  # Bound now: a job in this process redirects the name.
    columns = (BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False))
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    task, left, over = bar.add_task("", total=len(names)), dict.fromkeys(names), threading.Event()

    def look() -> None:
        running = 0
        for name in list(left):
            found = note(name)
            if found is not None and found.ended:
                del left[name]
                outcome = "finished" if found.error is None else "failed"
                console.print(Text(f"[{len(names) - len(left)}/{len(names)}] {name} {outcome}"))
            elif found is not None and not found.waiting:
                running += 1
        bar.update(task, completed=len(names) - len(left), description=f"{running} running", refresh=True)

    def follow() -> None:
        while not over.wait(1 + len(left) / 200):  # Gentle on a shared file system.
            look()

    thread = threading.Thread(target=follow, daemon=True)
    with bar:
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
            look()
