"""The exact half of the loop: typed operations, an append-only store, and the executor that alone writes it.

`Executor` works on batches and is what environments use. `Machine` is the same executor for one computation, by name.
`Validity` and `Ledger` are the same pair for records that can go out of date. None needs a neural network.
"""

from tensegra.symbolic.admissibility import Check, Proposals, Verdict
from tensegra.symbolic.annotations import Adds, Consumed, Rewires, functions_of
from tensegra.symbolic.arithmetic import ARITHMETIC, BOOLEAN, MAX_DIGITS, NUMBER
from tensegra.symbolic.executor import Event, Executor, Preview
from tensegra.symbolic.functions import Effect, Function, same
from tensegra.symbolic.ledger import Cause, Fault, Ledger, Read, Record
from tensegra.symbolic.machine import Machine
from tensegra.symbolic.operations import FAILURE, GENERIC, Failure, Operation, Type
from tensegra.symbolic.progress import NoProgress
from tensegra.symbolic.store import Status, Store
from tensegra.symbolic.validity import Dependencies, Provenance, Relations, Validity

__all__ = [
    "ARITHMETIC",
    "BOOLEAN",
    "FAILURE",
    "GENERIC",
    "MAX_DIGITS",
    "NUMBER",
    "Adds",
    "Cause",
    "Check",
    "Consumed",
    "Dependencies",
    "Effect",
    "Event",
    "Executor",
    "Failure",
    "Fault",
    "Function",
    "Ledger",
    "Machine",
    "NoProgress",
    "Operation",
    "Preview",
    "Proposals",
    "Provenance",
    "Read",
    "Record",
    "Relations",
    "Rewires",
    "Status",
    "Store",
    "Type",
    "Validity",
    "Verdict",
    "functions_of",
    "same",
]
