"""Structural attention for Hugging Face models. It needs the extra `hf`.

`StructuralTransformer` wraps a model so that its attention follows a `RuntimeGraph`. `bind_names` and `bind_spans` say
which tokens mention which entities.
"""

from importlib.util import find_spec

from tensegra.errors import install_command

if find_spec("transformers") is None:
    raise ModuleNotFoundError(f"tensegra.pretrained needs transformers: {install_command('hf')}", name="transformers")

from tensegra.pretrained.mentions import bind_names, bind_spans
from tensegra.pretrained.transformer import StructuralTransformer

__all__ = ["StructuralTransformer", "bind_names", "bind_spans"]
