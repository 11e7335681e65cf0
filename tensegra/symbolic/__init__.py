"""The exact half of the loop: typed operations, an append-only store, and the executor that alone writes it.

`Executor` works on batches and is what environments use. `Machine` is the same executor for one computation, by name.
Neither needs a neural network.
"""

from tensegra.symbolic.admissibility import Check, Proposals, Verdict
from tensegra.symbolic.arithmetic import ARITHMETIC, BOOLEAN, MAX_DIGITS, NUMBER
from tensegra.symbolic.events import Event
from tensegra.symbolic.executor import Executor, Preview
from tensegra.symbolic.machine import Machine
from tensegra.symbolic.operations import FAILURE, GENERIC, Failure, Operation, Type
from tensegra.symbolic.store import Status, Store

__all__ = [
    "ARITHMETIC",
    "BOOLEAN",
    "FAILURE",
    "GENERIC",
    "MAX_DIGITS",
    "NUMBER",
    "Check",
    "Event",
    "Executor",
    "Failure",
    "Machine",
    "Operation",
    "Preview",
    "Proposals",
    "Status",
    "Store",
    "Type",
    "Verdict",
]
