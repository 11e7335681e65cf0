from copy import deepcopy

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from tensegra.agents import WorkspaceAgent
from tensegra.attention import reference_attention, structural, structural_attention
from tensegra.attention.forms import Form
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.workflow import WorkflowConfig, WorkflowEnv
from tensegra.rollout import Episodes, evaluate
from tensegra.runs import load_checkpoint
from tensegra.training import PPO, Imitation, Improvement, SaveEvery, TrainerConfig, train

CLOSE = {"atol": 1e-4, "rtol": 1e-3, "check_device": False}


def test_the_shipped_agent_plays_as_on_the_cpu(accelerator):
    env, episodes = ProgramEnv(ProgramConfig(operations=(2, 3))), Episodes.range(6)
    agent = load_checkpoint("builtin:program").agent()
    expected = evaluate(env, agent, episodes)
    assert expected["success"].all()
    assert_close(evaluate(env, agent.to(accelerator.device), episodes), expected, equal_nan=True)


@pytest.mark.parametrize(
    ("name", "algorithm"),
    [
        ("workspace/program", Imitation),
        pytest.param("gru/program", Imitation, marks=pytest.mark.gpu),
        ("active_inference/program", Imitation),
        ("transformer/tiger", lambda: PPO(epochs=1, minibatches=1)),
    ],
)
def test_an_update_has_the_losses_and_gradients_of_the_cpu(accelerator, make, name, algorithm):
    env, agent = make(name)
    copy = deepcopy(agent).to(accelerator.device)
    expected, found = (
        algorithm().update(env, each, Episodes.range(2), None, 0.0, torch.Tensor.backward) for each in (agent, copy)
    )
    assert found == pytest.approx(expected, rel=1e-3, abs=1e-4)
    gradients = [{n: w.grad.cpu() for n, w in each.named_parameters() if w.grad is not None} for each in (copy, agent)]
    assert any(gradient.any() for gradient in gradients[1].values())
    assert_close(*gradients, **CLOSE)


def test_improvement_has_the_figures_of_the_cpu(accelerator):
    env = WorkflowEnv(WorkflowConfig(steps=(2, 3), depth=(1, 2)))
    agent = load_checkpoint("builtin:workflow").agent()
    expected, found = (
        Improvement(branches=4).update(env, each, Episodes.range(2), None, 0.0, torch.Tensor.backward)
        for each in (agent, deepcopy(agent).to(accelerator.device))
    )
    assert found == pytest.approx(expected, rel=1e-2, abs=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("form", [Form.EXPLICIT, Form.FOLDED], ids=lambda form: form.name.lower())
@pytest.mark.parametrize(("entities", "masked"), [(5, False), (5, True), (190, False), (300, False)])
def test_attention_has_the_reference_values_and_needs_no_unfused_kernel(
    device, monkeypatch, dtype, form, entities, masked
):
    if dtype == torch.bfloat16 and device.type == "cuda" and not torch.cuda.is_bf16_supported(False):
        pytest.skip("this card has no bfloat16")
    monkeypatch.setattr(structural, "_form", lambda call: form)
    exact = {name: torch.randn(2, 3, 24, 12) for name in "qkv"} | {"strength": torch.randn(3, 2)}
    exact |= {name: (5 * torch.randn(2, 24, entities)).softmax(-1) for name in ("query_binding", "key_binding")}
    relations, allowed = torch.rand(1, 2, entities, entities) < 0.3, torch.rand(2, 1, 1, 24) < 0.7

    def run(attend, device, dtype):
        x = {name: tensor.to(device, dtype, copy=True).requires_grad_() for name, tensor in exact.items()}
        mask = {"allowed": allowed.to(device)} if masked else {"causal": True}
        out = attend(**x, relations=relations.to(device), **mask)
        results = out, *torch.autograd.grad(out.square().sum(), [*x.values()])
        return [result.detach().float().cpu() for result in results]

    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        found = run(structural_attention, device, dtype)
    expected = run(lambda **x: reference_attention(**x)[0], "cpu", torch.float32)
    for ours, plain in zip(found, expected, strict=True):
        assert (ours - plain).norm() < (1e-3 if dtype == torch.float32 else 0.1) * plain.norm()


def test_a_checkpoint_is_the_same_from_any_device(device, tmp_path):
    agent = WorkspaceAgent.from_pretrained("builtin:program", device=device)
    assert {weight.device.type for weight in (*agent.parameters(), *agent.buffers())} == {device.type}
    agent.save_pretrained(tmp_path)
    assert load_checkpoint(tmp_path).digest == load_checkpoint("builtin:program").digest


def test_interrupted_training_goes_on_to_the_same_weights(device, make, tmp_path):
    env, start = make("gru/tiger")
    config = TrainerConfig(steps=2, episodes=2, select_episodes=2, matrix_learning_rate=0)

    def run(**options):
        agent = deepcopy(start).to(device)
        train(env, agent, PPO(epochs=1, minibatches=1), config, **options)
        return agent.state_dict()

    def interrupt(update):
        if update.step == 2:
            raise KeyboardInterrupt

    saved = {"state_file": tmp_path / "state", "save_every": SaveEvery(steps=1)}
    with pytest.raises(KeyboardInterrupt):
        run(watch=interrupt, **saved)
    assert_close(run(**saved), run(), **CLOSE)
