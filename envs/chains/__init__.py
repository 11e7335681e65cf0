"""Chains of named people, and a frozen language model that follows them.

`ChainsTask` needs nothing extra. Building a `LanguageModel` needs the extra `hf`.
"""

from .language_model import LanguageModel, LanguageModelConfig
from .task import ChainsConfig, ChainsTask

__all__ = ["ChainsConfig", "ChainsTask", "LanguageModel", "LanguageModelConfig"]
