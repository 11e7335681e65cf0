"""Sites inside a network: any submodule, in chosen calls, rows and directions."""

from copy import deepcopy
from threading import Thread

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from tensegra.envs.dynamics import DynamicsTask, Forecaster
from tensegra.envs.probe import ProbeEnv
from tensegra.envs.program import ProgramEnv
from tensegra.envs.traversal import TraversalTask, Walker
from tensegra.errors import InputError
from tensegra.halting import MaxTotalSteps
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, Recording, Tap, at, evaluate, inner_sites, intervene, rollout, sites_of
from tensegra.rollout.acceleration import accelerate
from tensegra.runs import load_checkpoint

PROGRAM, EPISODES, SHORT = ProgramEnv(), Episodes.range(4), MaxTotalSteps(3)
AGENTS = [
    (PROGRAM, {"name": "workspace", "depth": 2}),
    (PROGRAM, {"name": "workspace", "structure": "none"}),
    (PROGRAM, {"name": "transformer"}),
    (PROGRAM, {"name": "gru"}),
    (PROGRAM, {"name": "active_inference"}),
    (ProbeEnv(), {"name": "workspace"}),
    (ProbeEnv(), {"name": "transformer"}),
]


def zero(value, moment):
    return value * 0


def taps_of(model):
    return {name: tap for name, tap in inner_sites(model).items() if isinstance(tap, Tap)}


@pytest.fixture(scope="module")
def trained():
    return load_checkpoint("builtin:program").agent(PROGRAM).eval()


def last_logits(env, agent, interventions):
    steps = []
    rollout(env, agent.eval(), EPISODES, halting=SHORT, interventions=interventions, watch=steps.append)
    return steps[-1].decision.policy.operation


@pytest.mark.parametrize(("env", "settings"), AGENTS, ids=range(len(AGENTS)))
def test_every_attention_layer_can_be_recorded_and_patched_without_a_change(env, settings):
    agent = build(Kind.AGENT, settings, env=env, spec=env.spec)
    taps, intact = taps_of(agent), last_logits(env, agent, {})
    assert any(name.endswith("head_output") for name in taps)
    recordings = {name: Recording() for name in taps}
    assert_close(last_logits(env, agent, recordings), intact, atol=1e-4, rtol=1e-4)
    assert_close(last_logits(env, agent, {n: r.patch() for n, r in recordings.items()}), intact, atol=1e-4, rtol=1e-4)
    for name, tap in taps.items():
        assert tap.kind is None or recordings[name][0, 0].shape[2] == len(tap.names)
        assert not last_logits(env, agent, {name: lambda value, moment: value + 1}).equal(intact)


@pytest.mark.parametrize(("task", "kind"), [(DynamicsTask, Forecaster), (TraversalTask, Walker)])
def test_a_predictor_has_sites(task, kind):
    task = task()
    predictor = kind(task.spec)
    intact, recordings = evaluate(task, predictor, EPISODES), {name: Recording() for name in taps_of(predictor)}
    assert len(recordings) == 3
    recorded = evaluate(task, predictor, EPISODES, interventions=recordings)
    assert_close(recorded, intact, rtol=1.3e-6, atol=1e-5, equal_nan=True)  # The metrics come from float32.
    seen = Recording(), Recording()
    heads = next(name for name in recordings if name.endswith("head_output"))
    evaluate(task, predictor, EPISODES, interventions={"answer": seen[0]}, batch_size=3)
    evaluate(task, predictor, EPISODES, interventions={"answer": seen[1], heads: at(zero, episodes=3)}, batch_size=3)
    assert [seen[0][episode, 0].equal(seen[1][episode, 0]) for episode in range(4)] == [True, True, True, False]
    with pytest.raises(InputError, match=r"never applied: .* at\(episodes=\[9\]\)"):
        evaluate(task, predictor, EPISODES, interventions={heads: at(zero, episodes=9)})


def test_an_ablated_head_acts_in_closed_loop_as_cut_weights_do(trained):
    cut, episodes = deepcopy(trained), Episodes.range(16)
    cut.attention.output.weight.data[:, : cut.attention.head_width] = 0
    silenced = {"attention.head_output": at(zero, heads=PROGRAM.spec.relations[0])}
    found = evaluate(PROGRAM, trained, episodes, interventions=silenced, batch_size=5)
    assert found["success"].mean() < 0.5
    assert_close(found, evaluate(PROGRAM, cut, episodes), equal_nan=True)


def test_the_grounding_is_a_site(trained):
    def unbound(binding, moment):
        binding.query.weight.zero_()
        return binding

    assert not evaluate(PROGRAM, trained, EPISODES, interventions={"grounding": unbound})["success"].any()


def test_each_call_of_a_repeated_cell_is_kept_and_can_be_chosen():
    agent, cells, states = build(Kind.AGENT, AGENTS[0][1], env=PROGRAM, spec=PROGRAM.spec), Recording(), Recording()
    last_logits(PROGRAM, agent, {"cell": lambda x, m: cells(at(zero, calls=0)(x, m), m), "workspace": states})
    assert not cells[0, 1, 0].any()
    assert cells[0, 1, 1].any()
    assert cells[0, 1].equal(states[0, 1])


def test_gradients_flow_through_an_intervention_across_microsteps(trained):
    agent, scale = deepcopy(trained), torch.tensor(1.0, requires_grad=True)

    def score(scale):
        scaled = at(lambda value, moment: value * scale, microsteps=0, heads=[0, 1])
        return last_logits(PROGRAM, agent, {"attention.head_output": scaled})[:, 0].sum()

    (gradient,) = torch.autograd.grad(score(scale), scale)
    assert gradient.abs() > 0.01
    assert_close(gradient, (score(1.02) - score(0.98)) / 0.04, rtol=0.1, atol=0.01)


def test_a_compiled_agent_runs_eagerly_under_an_intervention(trained):
    agent = deepcopy(trained)
    accelerate(agent, compile=True)
    expected = last_logits(PROGRAM, trained, {"cell.expand": zero})
    assert_close(last_logits(PROGRAM, agent, {"cell.expand": zero}), expected)


def test_an_unknown_site_gets_the_known_ones(trained):
    assert {"cell.expand", "attention.pattern"} < set(sites_of(PROGRAM, trained, inner=True))
    with pytest.raises(InputError, match=r"unknown site 'cel'; .*workspace.*inside the network .*cell\.expand"):
        last_logits(PROGRAM, trained, {"cel": zero})
    large = nn.Sequential(*(nn.Identity() for _ in range(200)))
    with pytest.raises(InputError, match=r"are 200, .* the closest are 177"), intervene(large, {"177.": zero}):
        pass


def passed(value, **limits):
    model = nn.Sequential(Tap())
    with intervene(model, {"0": at(zero, **limits)}):
        return model(value)


def test_rows_are_chosen_by_number_or_by_mask():
    value, mask = torch.ones(2, 3, 1), torch.tensor([[True, False, False], [False, False, True]])
    assert passed(value, rows=[0, 2], episodes=1)[..., 0].tolist() == [[1, 1, 1], [0, 1, 0]]
    assert passed(value, rows=lambda moment: mask)[..., 0].equal(1 - mask.float())
    with pytest.raises(InputError, match=r"never applied: .* at\(rows=\[3\]\)"):
        passed(value, rows=3)
    with pytest.raises(InputError, match="the result of `rows`"):
        passed(value, rows=lambda moment: mask[:, :2])


def test_a_subspace_keeps_only_the_change_within_its_span():
    value, basis = torch.tensor([[1.0, 2, 3]]), torch.tensor([[2.0, 2, 0], [0, 5, 0], [1, 0, 0]])
    assert_close(passed(value, subspace=basis), torch.tensor([[0.0, 0, 3]]))
    direction = torch.tensor([1.0, 1, 0], requires_grad=True)
    assert_close(moved := passed(value, subspace=direction), torch.tensor([[-0.5, 0.5, 3]]))
    assert torch.autograd.grad(moved[0, 0], direction)[0].any()
    with pytest.raises(InputError, match="subspace needs a float tensor of width 2"):
        passed(value, subspace=torch.ones(2))
    across_heads = torch.tensor([1.0, 0, 0, 1])
    assert_close(passed(torch.ones(1, 1, 2, 2), subspace=across_heads), 1 - torch.eye(2)[None, None])


def test_a_hook_ends_with_its_block_and_touches_no_other_thread_or_inner_call():
    model, one, seen = nn.Sequential(Tap()), torch.ones(1), []
    with intervene(model, {"0": lambda value, moment: 2 * model(value)}):
        (other := Thread(target=lambda: seen.append(model(one)))).start()
        other.join()
        assert [*seen, model(one)] == [1, 2]
    with pytest.raises(ZeroDivisionError), intervene(model, {"0": lambda value, moment: 1 / 0}):
        model(one)
    assert not model[0].open
