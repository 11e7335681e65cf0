"""`tensegra verify`: every reported figure, computed again from the raw records.

This package is a second implementation on purpose. It follows the documented formats and formulas, and imports neither
torch nor any code that first computed a figure or a hash, so that one mistake cannot be made on both sides.
"""
