"""Structured-attention agents with a protected symbolic executor.

`tensegra.fit` trains one, on a `Problem` of your own or in an environment, and `tensegra.audit` asks how it works.
Importing this package loads nothing heavy: torch comes with the first name that needs it.
"""

from typing import TYPE_CHECKING

from tensegra.errors import InputError
from tensegra.lazy import on_first_use

if TYPE_CHECKING:
    from tensegra.auditing import AuditResult, audit
    from tensegra.fitting import FitResult, fit
    from tensegra.problems import Problem
else:
    __getattr__, __dir__ = on_first_use(
        __name__, AuditResult="auditing", audit="auditing", FitResult="fitting", fit="fitting", Problem="problems"
    )

__all__ = ["AuditResult", "FitResult", "InputError", "Problem", "audit", "fit"]
