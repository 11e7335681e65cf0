"""An audit's heat maps. They are data, so that a report can draw them without the audit's code."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class HeatMap:
    """Declared figures, arranged in a grid. Rows and columns stand in the order in which `cells` first names them.

    A cell that is left out, or whose figure has nothing to count, is drawn as such and never as zero.
    """

    title: str
    rows: str
    """What a row is, such as `site`."""
    columns: str
    """What a column is, such as `microstep`."""
    cells: Mapping[tuple[str, str], str]
    """By row and column, the name of one of the audit's figures."""

    def stored(self) -> dict[str, Any]:
        """As `summary.json` holds it. Each cell is `[row, column, figure]`."""
        return vars(self) | {"cells": [[str(row), str(column), name] for (row, column), name in self.cells.items()]}

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "HeatMap":
        """The inverse of `stored`."""
        cells = {(row, column): name for row, column, name in stored["cells"]}
        return cls(stored["title"], stored["rows"], stored["columns"], cells)
