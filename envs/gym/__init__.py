"""Gymnasium both ways.

`GymnasiumEnv` runs our agents in anyone's environment. `GymnasiumAdapter` offers our environments to anyone's agent;
importing this package registers `tensegra/Program-v0`, `tensegra/Probe-v0` and `tensegra/Pomdp-v0`.
"""

from .adapter import GymnasiumAdapter, register
from .env import GymnasiumConfig, GymnasiumEnv

__all__ = ["GymnasiumAdapter", "GymnasiumConfig", "GymnasiumEnv", "register"]

register("tensegra/Program-v0", "program")
register("tensegra/Probe-v0", "probe")
register("tensegra/Pomdp-v0", "pomdp")
