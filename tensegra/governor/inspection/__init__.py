"""How risky a tool call is, judged from the shell, SQL and script text that it would run. Nothing is ever run.

Importing this needs no parser; making an `Inspector` needs the `governor` extra.
"""

from tensegra.governor.inspection.inspector import Finding, Inspector, Risk

__all__ = ["Finding", "Inspector", "Risk"]
