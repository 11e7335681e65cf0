from contextlib import nullcontext
from copy import deepcopy
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensegra import InputError
from tensegra.agents import RandomAgent, WorkspaceAgent
from tensegra.envs.dynamics import DynamicsConfig, DynamicsTask, Forecaster
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.traversal import TraversalConfig, TraversalTask, Walker
from tensegra.rollout import Episodes, Site, evaluate
from tensegra.rollout.acceleration import accelerate
from tensegra.training import PPO, Imitation, Supervised
from tensegra.training.optimiser import Optimiser

EPISODES = Episodes.range(2)
TASKS = {
    "walker": lambda: (task := TraversalTask(TraversalConfig(nodes=4, hops=2)), Walker(task.spec)),
    "forecaster": lambda: (task := DynamicsTask(DynamicsConfig(nodes=6, trajectories=4)), Forecaster(task.spec)),
}


def output_types(agent):
    """The type in which each linear layer gives its result, filled in as the agent runs."""
    types = {}
    for name, layer in agent.named_modules():
        if isinstance(layer, nn.Linear):
            layer.register_forward_hook(lambda _, __, out, name=name: types.update({name: out.dtype}))
    return types


def gradient(agent):
    return torch.cat([weight.grad.flatten() for weight in agent.parameters() if weight.grad is not None]).cpu()


def learn(env, agent, name):
    algorithm = Supervised() if name in TASKS else Imitation() if "program" in name else PPO(epochs=1, minibatches=1)

    def descend(loss):
        assert loss.dtype == torch.float32
        assert not torch.is_autocast_enabled(loss.device.type)
        loss.backward()

    return algorithm.update(env, agent, EPISODES, None, 0.0, descend)


@pytest.mark.parametrize(
    "name",
    [
        *(f"{agent}/program" for agent in ("workspace", "gru", "transformer", "active_inference")),
        *("workspace/tiger", "transformer/tiger"),
        *TASKS,
    ],
)
def test_bfloat16_learns_nearly_what_float32_does(device, make, name):
    env, plain = TASKS[name]() if name in TASKS else make(name)
    agent = deepcopy(plain).to(device)
    accelerate(agent, precision="bf16")
    types = output_types(agent)
    assert learn(env, agent, name) == pytest.approx(learn(env, plain, name), rel=0.03, abs=0.01)
    assert torch.cosine_similarity(gradient(agent), gradient(plain), 0) > 0.99
    assert torch.bfloat16 in types.values()
    exact = [layer for layer in types if any(part in layer for part in ("grounding", "proposer", "read_outs"))]
    assert {types[layer] for layer in exact or ["answer"]} == {torch.float32}

    def site(value, moment):
        assert value.dtype == torch.float32
        assert not torch.is_autocast_enabled(device.type)
        return value

    sites = {each: site for each in getattr(agent, "sites", ()) if each != Site.POLICY}
    assert evaluate(env, agent, EPISODES, interventions=sites)["utility"].isfinite().all()


def test_the_shipped_agent_solves_programs_in_bfloat16(device):
    agent = WorkspaceAgent.from_pretrained("builtin:program", device=device)
    accelerate(agent, precision="bf16")
    assert evaluate(ProgramEnv(ProgramConfig(executed=20)), agent, Episodes.range(4))["success"].all()


def test_a_step_in_the_middle_of_a_rollout_is_seen_under_a_callers_autocast(device, make):
    cell = make("gru/tiger")[1].to(device).cells[0]
    accelerate(cell, precision="bf16")
    x = torch.randn(2, 16, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        Optimiser(cell, 0.1, 0.0, 0.0, 1.0).descend(cell(x, x).sum())
        after = cell(x, x)
    assert_close(after, cell(x, x), atol=0, rtol=0)


def test_a_copy_has_its_own_weights_and_the_setting_can_be_undone(make):
    _, agent = make("gru/tiger")
    x, names = torch.randn(2, 16), list(agent.state_dict())
    exact = agent.cells[0](x, x)
    accelerate(agent, precision="bf16")
    halved, copy = agent.cells[0](x, x), deepcopy(agent)
    assert list(agent.state_dict()) == names
    assert not torch.equal(halved, exact)
    nn.init.zeros_(agent.cells[0].input.weight)
    assert torch.equal(copy.cells[0](x, x), halved)
    accelerate(copy)
    assert torch.equal(copy.cells[0](x, x), exact)


@pytest.fixture
def graphs(device, unchecked):
    """Every graph that gets compiled. On the CPU they run as they were traced, since generating code is slow."""
    seen = []

    def backend(graph, inputs):
        seen.append(graph)
        return graph.forward if device.type == "cpu" else torch._dynamo.lookup_backend("inductor")(graph, inputs)

    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend=backend):
        yield seen
    torch.compiler.reset()


@pytest.mark.parametrize(
    "name",
    # Tracing takes seconds, so without a GPU one agent stands for all.
    ["workspace/program", *(pytest.param(f"{name}/program", marks=pytest.mark.gpu) for name in ("gru", "transformer"))],
)
def test_compiled_parts_agree_and_serve_every_microstep_and_size(device, make, graphs, name):
    _, plain = make(name)
    agent = deepcopy(plain).to(device)
    accelerate(agent, compile=True)
    counts = []
    for size, batch in ((3, 3), (6, 5)):
        env = ProgramEnv(ProgramConfig(executed=size, max_steps=size + 1))
        found, expected = (
            Imitation().update(env, each, Episodes.range(batch), None, 0.0, torch.Tensor.backward)
            for each in (agent, plain)
        )
        assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)
        assert_close(gradient(agent), gradient(plain), atol=1e-3, rtol=1e-3)
        counts.append(len(graphs))
    # One for each part, and one more for a cell whose state has just been cut from its graph.
    assert 1 <= counts[0] == counts[1] <= 3


def test_a_setting_that_can_do_nothing_says_so():
    with pytest.raises(InputError, match="unknown precision 'fp16'"):
        accelerate(RandomAgent(ProgramEnv()), precision="fp16")
    with pytest.warns(UserWarning, match="no part of Linear has compiled_methods"):
        accelerate(nn.Linear(1, 1), compile=True)


@pytest.mark.parametrize(("generation", "refused"), [(7, True), (8, False)])
def test_a_card_that_only_emulates_bfloat16_is_refused(monkeypatch, generation, refused):
    """Torch's own check runs, on a card described to it."""
    monkeypatch.setattr("tensegra.rollout.acceleration.device_of", lambda agent: torch.device("cuda"))
    card = SimpleNamespace(major=generation, name="Card")
    for name, answer in {
        "is_available": True,
        "current_device": 0,
        "device": nullcontext(),
        "get_device_properties": card,
        "_check_bf16_tensor_supported": True,
    }.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    with pytest.raises(InputError, match="Card has no bfloat16 in hardware") if refused else nullcontext():
        accelerate(nn.Sequential(), precision="bf16")
