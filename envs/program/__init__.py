"""Exact execution: the agent runs a small Python program, operation by operation, through the protected executor."""

from .config import ProgramConfig
from .env import ProgramEnv
from .execution import Execution, execute
from .language import Program
from .syntax import parse

__all__ = ["Execution", "Program", "ProgramConfig", "ProgramEnv", "execute", "parse"]
