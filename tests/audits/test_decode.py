import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from wired_probes import BitTask, SwitchEnv, Wired, WiredPredictor

import tensegra
from tensegra import InputError
from tensegra.agents import WorkspaceAgent
from tensegra.audits.decode.ridge import Probe
from tensegra.audits.decode.samples import span_of
from tensegra.audits.decode.untrained import untrained_weights
from tensegra.cli import main
from tensegra.envs.program import ProgramEnv
from tensegra.registry import Kind, build
from tensegra.rollout import FALSE_TRUE, Variable
from tensegra.runs import load_checkpoint

SITES = ["workspace", "head_output", "aside"]
NO_USE = "Decodable, with no clear sign of use"


def decode(env=None, agent=None, episodes=160, **options):
    return tensegra.audit("decode", env or SwitchEnv(), agent or Wired(), episodes=episodes, **options)


def declaring(**variables):
    env = SwitchEnv()
    env.variables = lambda: variables
    return env


@pytest.fixture(scope="module")
def wired():
    return decode(sites=SITES, by_head=True)


def test_the_circuit_and_the_decoys_are_decodable_and_only_the_circuit_is_used(wired):
    circuit, decoys = ("workspace", "head_output:carrier"), ("head_output:decoy", "aside")
    for site in (*circuit, *decoys):
        assert wired.metrics[f"decoded/bit/{site}/2"].mean == 1
    assert all(wired.metrics[f"effect/bit/{site}"].mean == -1 for site in circuit)
    assert all(wired.metrics[f"effect/bit/{site}"].mean == 0 for site in decoys)
    used, unused = decode(sites=SITES, by_head=True, variables=["bit"], episodes=48).verdict.split(". ")
    assert (used.partition(":")[0], unused.partition(":")[0]) == ("Decodable and used", NO_USE)
    assert [site in used for site in (*circuit, *decoys)] == [True, True, False, False]
    assert all(site in unused for site in decoys)


def test_the_verdict_names_four_readings_and_each_decodable_variable(wired):
    bit, level = (wired.verdict.count(f"{name} at ") for name in ("bit", "level"))
    assert (bit + level, min(bit, level) > 0, wired.verdict.count("n = ")) == (4, True, 1)


def test_inputs_that_differ_only_in_their_text_have_a_control_task():
    class Told(SwitchEnv):
        def observe(self, state):
            seen, texts = super().observe(state), np.array([str(row) for row in state.noise.tolist()], dtype=object)
            return replace(seen, features=0 * seen.features, text=texts)

    assert decode(Told(), episodes=32, variables=["bit"], sites=["workspace"]).metrics["control/bit/workspace"].n == 32


def test_a_push_that_meets_no_value_is_no_effect_of_zero():
    late = Variable(lambda state: state.bit.long().where(torch.arange(len(state.bit))[:, None] >= 16, -1), FALSE_TRUE)
    found = decode(declaring(bit=late), episodes=64, sites=["workspace"], pushed=16)
    assert found.metrics["decoded/bit/workspace"].mean > 0.9
    assert found.metrics["effect/bit/workspace"] is None


def test_what_the_agent_is_never_shown_is_not_decoded_from_held_out_episodes(wired):
    for name in ("decoded/unseen/workspace", "control/bit/workspace"):
        assert abs(wired.metrics[name].mean - 0.5) < 0.08
    assert wired.metrics["effect/unseen/workspace"] is None
    assert "Not clearly decodable at any site: unseen" in wired.verdict


def test_a_number_for_each_episode_is_read_from_the_mean_of_the_rows(wired):
    assert wired.metrics["decoded/level/workspace"].mean > 0.99
    assert wired.metrics["control/level/workspace"].mean < 0.1
    assert wired.metrics["effect/level/workspace"].mean == 0


def test_the_control_task_is_learned_where_a_probe_can_tell_the_types_of_input_apart():
    class FourTypes(SwitchEnv):
        def reset(self, episodes):
            state = super().reset(episodes)
            kind = torch.nn.functional.one_hot(2 * state.bit + state.key, state.noise.shape[2])
            return replace(state, noise=kind.float())

    found = decode(FourTypes(), variables=["bit"], sites=["workspace"], pushed=0)
    assert found.metrics["control/bit/workspace"].mean == 1
    assert "untested for use" in found.verdict


def test_results_do_not_depend_on_batches_and_the_weights_are_left_as_they_were(wired):
    agent = Wired()
    found = decode(agent=agent, sites=["workspace"], variables=["unseen", "level"], batch_size=37)
    for name, figure in found.metrics.items():
        assert figure is None or figure.mean == pytest.approx(wired.metrics[name].mean, abs=1e-4), name
    assert agent.embed.weight.equal(Wired().embed.weight)


def test_a_supervised_predictor_is_decoded_and_pushed():
    metrics = decode(BitTask(), WiredPredictor(), by_head=True).metrics
    assert [metrics[f"decoded/bit/head_output:{head}/0"].mean for head in ("carrier", "decoy")] == [1, 1]
    assert [metrics[f"effect/bit/head_output:{head}"].mean for head in ("carrier", "decoy")] == [-1, 0]


def test_an_untrained_agent_keeps_its_constructors_priors_and_its_frozen_weights():
    env = ProgramEnv()
    agent = load_checkpoint("builtin:program").agent(env)
    agent.perception.requires_grad_(False)
    fresh = untrained_weights(agent, env, 0)
    assert fresh["attention.strength"].equal(WorkspaceAgent(env.spec, agent.config).attention.strength)
    assert not fresh["cell.expand.weight"].equal(agent.cell.expand.weight)
    assert not any(name.startswith("perception") for name in fresh)


@pytest.mark.parametrize("samples", [20, 200])
def test_a_probe_is_ridge_regression_and_its_push_mirrors_a_right_reading(samples):
    vectors = torch.randn(samples, 40, dtype=torch.double)
    targets = vectors[:, :2] + 0.1 * torch.randn(samples, 2)
    probe, centred = Probe.fit(vectors, targets), vectors - vectors.mean(0)
    # At a ridge solution, the residual's pull on each weight is one multiple of that weight.
    pull = centred.T @ (targets - probe(vectors)) / probe.weight
    torch.testing.assert_close(pull, pull.mean().expand_as(pull), rtol=1e-4, atol=0)
    pushed = vectors + probe.push(vectors, probe(vectors))
    torch.testing.assert_close(probe(pushed), 2 * probe.mean - probe(vectors))
    assert not probe.push(pushed, probe(vectors)).any()


def test_every_step_has_one_span():
    assert [step for span in dict.fromkeys(map(span_of, range(64))) for step in span] == list(range(64))


def test_too_few_episodes_are_said_and_give_no_figure():
    found = decode(episodes=6, variables=["bit"])
    assert "Too few episodes have bit" in found.verdict
    assert set(found.metrics.values()) == {None}


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (None, {"variables": ["bot"]}, "unknown variable 'bot'; SwitchEnv has bit, unseen, level"),
        (None, {"sites": ["work"]}, "unknown site 'work'.*workspace.*aside"),
        (None, {"sites": ["head_output:nose"]}, "unknown head 'nose'; choose from carrier, decoy"),
        (None, {"sites": ["aside:first"]}, "site 'aside' has no heads"),
        (None, {"sites": ["proposal"]}, "site .proposal. has no vectors"),
        (None, {"sites": []}, "at least one"),
        (declaring(), {}, "declares no variables"),
        (declaring(bit=lambda state: state.bit), {}, "must give a Variable under each name"),
        (declaring(bit=Variable(lambda state: state.noise)), {}, r"variable 'bit': expected numbers, \[3\] or"),
        (declaring(bit=Variable(lambda state: state.bit + 2, FALSE_TRUE)), {}, "has 2 classes, but was read as"),
        (declaring(bit=Variable(lambda state: state.bit[:, :2])), {"sites": ["aside"]}, "rows of site 'aside' are not"),
    ],
)
def test_a_mistake_is_named(env, options, message):
    with pytest.raises(InputError, match=message):
        decode(env, **options)


@pytest.mark.parametrize(
    ("env", "agent", "figure"),
    [
        ({"name": "pomdp", "max_steps": 3}, "workspace", "observation/workspace/1"),
        ({"name": "pomdp", "max_steps": 3}, "gru", "observation/tokens/2"),
        ({"name": "pomdp", "max_steps": 3}, "transformer", "observation/tokens"),
        ({"name": "traversal", "hops": 2}, "walker", "answer/merge/1"),
    ],
)
def test_every_neural_agent_is_decoded_beside_an_untrained_one(env, agent, figure):
    env = build(Kind.ENVIRONMENT, env, trusted=True)
    found = decode(env, build(Kind.AGENT, {"name": agent}, trusted=True, spec=env.spec, env=env), 48, pushed=4)
    for reader in ("decoded", "untrained"):
        assert found.metrics[f"{reader}/{figure}"].n == 48
        assert agent == "walker" or found.metrics[f"{reader}/{figure}"].mean == 1


def test_the_command_writes_what_verify_recomputes(tmp_path):
    line = "checkpoint=builtin:program env.conditional=true env.operations=[2,3] env.max_steps=10 episodes=64"
    line += " audit.sites=[workspace]"
    for audit, options in (("decode", "audit.pushed=8"), ("subspace", "audit.steps=0")):
        assert main(f"audit audit={audit} {options} {line} out={tmp_path / audit}".split()) == 0
        metrics = json.loads((tmp_path / audit / "summary.json").read_text())["metrics"]
        assert metrics["decoded/magnitude/workspace" if audit == "decode" else "ceiling/workspace"]["n"] >= 10
        assert main(["verify", str(tmp_path / audit)]) == 0
