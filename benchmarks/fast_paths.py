"""What a shipped agent gains by each fast path. A path that none gains by is to be deleted.

    python benchmarks/fast_paths.py

Each figure is the agent's time without the path over its time with it, on work where the path is taken; beside it is
the peak memory with and without. The language model is one layer of the default base's size, with random weights: its
layers all cost the same. It needs the `hf` extra.
"""

import sys
from collections.abc import Iterator
from unittest.mock import patch

import torch
from harness import Row, peak_bytes, prepare, race, show
from transformers import GPT2Config, GPT2Model

from tensegra.agents.active_inference import ActiveInferenceConfig, Experience, TabularAgent, active_inference
from tensegra.attention import RuntimeGraph, structural
from tensegra.attention.forms import Form
from tensegra.envs.dynamics import DynamicsConfig, DynamicsTask
from tensegra.envs.dynamics.forecaster import Forecaster
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramEnv
from tensegra.governor import Governor
from tensegra.halting import MaxTotalSteps
from tensegra.inference import decide, filtering, objective, open_loop
from tensegra.inference.compiled import Stepper
from tensegra.pretrained import StructuralTransformer
from tensegra.rollout import Episodes, evaluate

ALWAYS_FOLDED = patch.object(structural, "_form", lambda call: Form.FOLDED)
NEVER_FOLDED = patch.object(structural, "_form", lambda call: Form.EXPLICIT)
NEVER_TILED = patch.object(structural, "can_tile", lambda *tensors: False)
UNFOLDED = patch.object(objective.Scorer, "folded", lambda scorer, belief, step: scorer.plain([belief], step))
UNCOMPILED = patch.object(open_loop, "compiled_step", lambda *arguments: None)
UNFUSED = patch.object(filtering, "compiled_sequence", lambda *arguments: None)


def forecasting(nodes, batch):
    task = DynamicsTask(DynamicsConfig(nodes=nodes, trajectories=batch))
    agent, window = Forecaster(task.spec), task.examples(Episodes.range(batch)).inputs
    return lambda: torch.autograd.grad(agent.predict(window).value.square().mean(), agent.embed.weight)


def reading(tokens, entities):
    base = GPT2Model(GPT2Config(n_layer=1, n_positions=tokens)).eval().requires_grad_(False)
    model = StructuralTransformer(base, ["0"])
    graph = RuntimeGraph.from_dense((torch.rand(1, 1, entities, entities) < 0.1).float(), torch.zeros(1, entities, 1))
    text, binding = torch.randint(1000, (1, tokens)), torch.randn(1, tokens, entities).softmax(-1)
    return lambda: torch.autograd.grad(
        model(text, graph=graph, binding=binding).last_hidden_state.square().mean(), model.strength
    )


def playing():
    agent = active_inference(env := ProgramEnv())
    return lambda: evaluate(env, agent, Episodes.range(64), halting=MaxTotalSteps(4))


def fitting():
    spec, shape = PomdpEnv(PomdpConfig(problem="tmaze")).spec, (32, 16)
    agent, actions, live = (
        TabularAgent(spec, ActiveInferenceConfig(model="learned", fit="experience")),
        len(spec.operations),
        torch.ones(shape, dtype=torch.bool),
    )
    features, available = torch.eye(spec.features)[torch.randint(spec.features, (32, 17))], live[..., None]
    played = Experience(
        features, available.expand(-1, -1, actions), torch.randint(actions, shape), torch.randn(shape), ~live, live
    )
    agent.take_in(played)
    return lambda: torch.autograd.grad(sum(agent.losses(played, None)[0].values()).mean(), agent.model.B0)


def plain_step(stepper, belief, action, observation):
    """The engine takes its plain path for a belief that is no tensor."""
    model, *settings = stepper.arguments
    step = decide(model, belief, action, observation, *settings)
    return step.belief.tolist(), step.expected_free_energy.tolist()


def deciding(governor):
    def work():
        # After so many of one observation the belief is at rest, so every call gives the same.
        beliefs = [governor.observe("code_request").belief_distribution for _ in range(32)]
        return list(beliefs[-1].values()), governor.prescribe_policy().action_index

    return work


def under(removal, work):
    def patched():
        with removal:
            return work()

    return patched


def gain(name, work, without):
    torch.testing.assert_close(work(), without(), atol=1e-4, rtol=1e-3, equal_nan=True)
    ratio = race({"with": work, "without": without}, 1.5, rounds=3).ratio("without", "with")
    return Row(name, ratio, peak=peak_bytes(work), baseline_peak=peak_bytes(without))


def headline() -> Iterator[Row]:
    for name, work, removal in (
        ("Explicit attention: training the forecaster on 12 nodes", forecasting(12, 32), ALWAYS_FOLDED),
        ("Explicit attention: training the forecaster on 128 nodes", forecasting(128, 8), ALWAYS_FOLDED),
        ("Explicit attention: training the language model, 512 tokens, 256 entities", reading(512, 256), ALWAYS_FOLDED),
        (
            "Folded attention: training the language model, 512 tokens, 8 entities, where tiles cannot run",
            under(NEVER_TILED, reading(512, 8)),
            NEVER_FOLDED,
        ),
        ("Tiled attention: training the language model, 2,048 tokens, 128 entities", reading(2048, 128), NEVER_TILED),
        (
            "B folded into A: the learned agent on programs, in torch as on a GPU",
            under(UNCOMPILED, playing()),
            UNFOLDED,
        ),
        ("The compiled planner: the learned agent on programs", playing(), UNCOMPILED),
        ("The compiled filter: fitting the tabular agent's model", fitting(), UNFUSED),
        (
            "The compiled planner: decisions of the governor",
            deciding(Governor()),
            patch.object(Stepper, "__call__", plain_step),
        ),
    ):
        yield gain(name, work, under(removal, work))


if __name__ == "__main__":
    prepare()
    sys.exit(show(headline()))
