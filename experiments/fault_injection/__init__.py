"""Fault injection: ways to give a competent agent one known fault, in its own weights or code, never through a site.

An injection's group says what influence it has had on the locate audit. A model wrote them all.

    development    2 of each of five faults. They were in view while the audit was written.
    revision       3 of each. They came later, and rules were added for those that it misnamed.
    held_out       3 of each, written with knowledge of its rules. One has since influenced them:
                   `misdelivered_returns` led to the test of a return that an early commit did not wait for. It stays in
                   the group. The others' misses were read, and changed no rule.
    later_faults   5, of four other faults. They have had no influence.
"""

from . import decisions, returns, workflow
from .injection import Injection

INJECTIONS = tuple(
    one for module in (workflow, returns, decisions) for one in vars(module).values() if isinstance(one, Injection)
)
FAULTS = tuple(dict.fromkeys(one.fault for one in INJECTIONS))

__all__ = ["FAULTS", "INJECTIONS", "Injection"]
