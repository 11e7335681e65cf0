"""The check on a strategy's counts."""

from tensegra.errors import InputError
from tensegra.options import whole_number

# Counters are compared as signed 64-bit integers.
MAX_COUNT = 10**18


def check_counts(least: int, **counts: object) -> None:
    """Require each named count to be a whole number, `least` or more."""
    for name, value in counts.items():
        if whole_number(name, value, least) > MAX_COUNT:
            raise InputError(f"{name} must be no larger than {MAX_COUNT:.0e}")
