"""When a fast path that works on a tensor's own memory must give way to plain torch.

torch has no public way to ask these questions, so its private names are kept here.
"""

import os

import torch
from torch import Tensor
from torch.autograd import forward_ad

# Taken here, since `tensegra.jit` is imported only at the first kernel, which may be after a fork.
_PROCESS = os.getpid()


def is_transformed() -> bool:
    """Whether the call is under `torch.func`, forward-mode differentiation or `torch.jit.trace`."""
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active() or torch.jit.is_tracing()


def is_watched() -> bool:
    """Whether it is transformed, or the compiler or a dispatch mode expects to see each of its operations."""
    return torch.compiler.is_compiling() or is_transformed() or torch._C._len_torch_dispatch_stack() > 0


def has_memory(gradient: Tensor) -> bool:
    """One that is batched, as for a vectorised Jacobian, has none. Nor have the zeros that `sgn` passes back."""
    return torch._C._has_storage(gradient) and gradient.data_ptr() != 0


def is_forked() -> bool:
    """Whether this process was forked from the one that imported this module."""
    return os.getpid() != _PROCESS
