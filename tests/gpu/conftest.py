"""Each test here runs on CUDA, marked `gpu`, and also on a machine with none, so that its body cannot rot."""

import sys
import warnings

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tensegra.agents import GRUAgent, GRUConfig, TransformerAgent, TransformerConfig, WorkspaceAgent, WorkspaceConfig
from tensegra.agents.active_inference import ActiveInferenceConfig, LearnedAgent
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv

aten = torch.ops.aten
CPU, META = torch.device("cpu"), torch.device("meta")
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
# Their result, or its size, depends on values that the host must read.
READS = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "bincount", "_unique2", "unique_consecutive"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# With `torch.use_deterministic_algorithms`, CUDA refuses these. The simulated device always does.
NONDETERMINISTIC = {"put", "put_", "histc", "median.dim", "nanmedian.dim", "nll_loss2d_forward"}


class Remote(torch.Tensor):
    """Says that it is on the meta device, and has its values on the CPU."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False

    @staticmethod
    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        return torch.Tensor._make_wrapper_subclass(cls, held.shape, device=META, **layout)

    def __init__(self, held):
        self.held = held

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        raise AssertionError("the simulated device is in use after its test")


def each_tensor(change, values):
    """An operator's arguments nest in lists and tuples only, and pytree would double the time of these tests."""
    if isinstance(values, list | tuple):
        return type(values)([each_tensor(change, value) for value in values])
    return change(values) if isinstance(values, torch.Tensor) else values


class Simulated(TorchDispatchMode):
    """A second device that keeps CUDA's rules: it refuses to mix devices, and notes where the host would wait."""

    device = META

    def __init__(self):
        super().__init__()
        self.waits, self.uploads = [], []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs, tensors = kwargs or {}, []
        each_tensor(tensors.append, (args, *kwargs.values()))
        remote = {id(x.held): x for x in tensors if isinstance(x, Remote)}
        target = kwargs.get("device") or (META if remote else CPU)
        if not remote and target != META:
            return func(*args, **kwargs)

        name, local = func.overloadpacket.__name__, [x for x in tensors if not isinstance(x, Remote) and x.ndim]
        weighted = name == "bincount" and len(tensors) > 1
        assert not weighted, "a weighted bincount has no deterministic CUDA form"
        assert not {name, func.__name__} & NONDETERMINISTIC, f"{func} has no deterministic CUDA form"
        if name == "_to_copy" and not remote:
            self.uploads.append(args[0].nbytes)
            waits = not kwargs.get("non_blocking")
        elif name in ("_to_copy", "copy_"):
            waits = target == CPU or not all(isinstance(x, Remote) for x in tensors)
        elif name in INDEXING:
            assert isinstance(args[0], Remote), "a tensor on the CPU is indexed from the device"
            waits = bool(local) or any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            assert not (local and remote), f"{func} mixes devices"
            waits = name in READS or (func is aten.repeat_interleave.Tensor and "output_size" not in kwargs)
        if waits:
            self.waits.append(name)

        args, values = each_tensor(lambda x: getattr(x, "held", x), (args, list(kwargs.values())))
        kwargs = dict(zip(kwargs, values, strict=True))
        result = func(*args, **(kwargs | {"device": CPU} if "device" in kwargs else kwargs))
        if target == CPU or (name == "copy_" and id(result) not in remote):
            return result
        return each_tensor(lambda x: remote[id(x)] if id(x) in remote else Remote(x), result)


class Cuda:
    device = torch.device("cuda")

    def __init__(self, caught):
        self.caught = caught

    @property
    def waits(self):
        return [f"{w.filename}:{w.lineno}" for w in self.caught if "called a synchronizing" in str(w.message)]


@pytest.fixture
def simulated(monkeypatch):
    monkeypatch.setattr(sys.modules["torch.optim.adam"], "_device_dtype_check_for_fused", lambda weight: None)
    with Simulated() as mode:
        yield mode


@pytest.fixture(params=["simulated", CUDA])
def accelerator(request):
    """A `device` other than the CPU, and the `waits` for it so far."""
    if request.param == "simulated":
        yield request.getfixturevalue("simulated")
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        yield Cuda(caught)
        torch.cuda.set_sync_debug_mode("default")


@pytest.fixture(params=["cpu", CUDA])
def device(request):
    """For what the simulated device cannot do: autocast, compilation and random state."""
    return torch.device(request.param)


@pytest.fixture
def make():
    """`make("gru/program")` gives a small environment and an agent for it, on the CPU."""
    envs = {
        "program": lambda: ProgramEnv(ProgramConfig(operations=(3, 4), curriculum=0, max_steps=4)),
        "tiger": lambda: PomdpEnv(PomdpConfig(max_steps=4)),
    }
    agents = {
        # Noise is left out, since each device draws its own.
        "workspace": lambda spec: WorkspaceAgent(spec, WorkspaceConfig(width=24, state_noise=0.0)),
        "arms": lambda spec: WorkspaceAgent(spec, WorkspaceConfig(width=12, gate="global", transitions="learned")),
        "gru": lambda spec: GRUAgent(spec, GRUConfig(width=16, heads=2)),
        "transformer": lambda spec: TransformerAgent(spec, TransformerConfig(width=16, heads=2, depth=1, history=1)),
        "active_inference": lambda spec: LearnedAgent(spec, ActiveInferenceConfig(width=12, factors=2)),
    }

    def build(name):
        agent, env = name.split("/")
        env = envs[env]()
        return env, agents[agent](env.spec)

    return build
