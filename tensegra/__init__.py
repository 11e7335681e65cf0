"""Structured-attention agents with a protected symbolic executor.

`tensegra.fit` trains one. Importing this package loads nothing heavy: torch comes with the first name that needs it.
"""

from typing import TYPE_CHECKING

from tensegra.errors import InputError
from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.fitting import FitResult, fit
else:
    __getattr__, __dir__ = on_first_use(__name__, FitResult="fitting", fit="fitting")

__all__ = ["FitResult", "InputError", "fit"]
