"""The limits and the check that the neural agents share."""

from tensegra.errors import InputError
from tensegra.rollout import Spec

MAX_WIDTH, MAX_DEPTH, MAX_HISTORY = 8192, 256, 4096


def check_bindable(spec: Spec) -> None:
    """Refuse a graph to which no token could be bound."""
    if spec.relations and not spec.key_width:
        raise InputError("this environment has a graph but no identity keys to bind its candidates to it")
