"""The check that the trainer and its algorithms share."""

import math
from collections.abc import Sequence

from tensegra.errors import InputError


def check_options(
    config: object, *, shares: Sequence[str] = (), positive: Sequence[str] = (), not_negative: Sequence[str] = ()
) -> None:
    """Refuse a named option that lies outside its range. None may be infinite or NaN."""
    for name in (*shares, *positive, *not_negative):
        value = getattr(config, name)
        if name in shares and not 0 <= value <= 1:
            raise InputError(f"{name} must be between 0 and 1, got {value}")
        if name in positive and not 0 < value < math.inf:
            raise InputError(f"{name} must be positive, got {value}")
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must not be negative, got {value}")
