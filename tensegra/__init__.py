"""Structured-attention agents with a protected symbolic executor.

Importing this package loads nothing heavy. Import the sub-package that you need.
"""

from tensegra.errors import InputError

__all__ = ["InputError"]
