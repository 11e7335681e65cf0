"""When a fast path that works on a tensor's own memory must give way to plain torch.

torch has no public way to ask which transforms are active, so its private names are kept here.
"""

import os

import torch
from torch import Tensor
from torch.autograd import forward_ad

# Taken here, since `tensegra.jit` is imported only at the first kernel, which may be after a fork.
_PROCESS = os.getpid()


def is_transformed() -> bool:
    """Whether the call is under `torch.func`, forward-mode differentiation or `torch.jit.trace`."""
    tracing: bool = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    return tracing or forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def is_watched() -> bool:
    """Whether it is transformed, or a dispatch mode, such as the flop counter, expects to see each operation."""
    return is_transformed() or (not torch.compiler.is_compiling() and torch._C._len_torch_dispatch_stack() > 0)


def is_eager() -> bool:
    """Whether it is neither being compiled nor watched."""
    return not (torch.compiler.is_compiling() or is_watched())


def has_memory(gradient: Tensor) -> bool:
    """One that is batched, as for a vectorised Jacobian, has none. Nor have the zeros that `sgn` passes back."""
    try:
        return gradient.data_ptr() != 0
    except RuntimeError:
        return False


def is_forked() -> bool:
    """Whether this process was forked from the one that imported this module."""
    return os.getpid() != _PROCESS
