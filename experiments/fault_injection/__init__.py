"""Fault injection: ways to give a competent agent one known fault, in its own weights or code, never through a site.

An injection's group says what influence it has had on the locate audit. A model wrote them all.

    development    2 of each of five faults. They were in view while the audit was written.
    revision       3 of each. They came later, and rules were added for those that it misnamed.
    held_out       3 of each, written with knowledge of its rules. Their misses on seeds 31 and 47 have since shaped
                   the tests of a return, and the order of a program's errors. So only other seeds' episodes are held
                   out, and the injections are not.
    later_faults   5, of four other faults. They have had no influence.
"""

from . import decisions, returns, workflow
from .injection import Injection

INJECTIONS = tuple(
    one for module in (workflow, returns, decisions) for one in vars(module).values() if isinstance(one, Injection)
)
FAULTS = tuple(dict.fromkeys(one.fault for one in INJECTIONS))

__all__ = ["FAULTS", "INJECTIONS", "Injection"]
