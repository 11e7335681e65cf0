"""What an inspection reports."""

from dataclasses import dataclass
from enum import IntEnum


class Risk(IntEnum):
    """Ordered, so that `max(declared, found)` can raise a declared risk and never lowers it."""

    LOW = 0
    MEDIUM = 1
    HIGH = 2
    CRITICAL = 3
    DESTRUCTIVE = 4


@dataclass(frozen=True)
class Finding:
    """The worst that was found in one call."""

    risk: Risk = Risk.LOW
    reason: str = ""
    """The rule and the text that it matched. Empty if nothing was found."""
    unresolved: bool = False
    """The call could not be parsed or resolved, or is past a limit. Its risk is then at least CRITICAL."""
    destructive_script: bool = False
    """The call writes a script that would destroy something if it were run. That alone leaves its risk at HIGH."""
    read_only: bool = False
    """Everything in the call is known only to read, or to run tests and checks."""
    preview: bool = False
    """The call shows a change without making it, as a diff or a dry run does."""
