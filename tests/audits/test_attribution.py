"""The attribution audit, on a circuit that is wired by hand, and against patches made with `Recording` and `at`."""

from dataclasses import replace

import networkx as nx
import pytest
import torch
from wired_relay import ASKED_AT, Relay, RelayTask, Wired

from tensegra import InputError
from tensegra.agents import OracleAgent, RandomAgent, TransformerAgent, WorkspaceAgent
from tensegra.agents.active_inference import active_inference
from tensegra.audits import AttributionAudit, HeadsAudit, InterchangeAudit
from tensegra.audits.twins import Source
from tensegra.envs.dynamics import DynamicsTask, Forecaster
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.envs.traversal import TraversalTask, Walker
from tensegra.problems import Problem, ProblemEnv
from tensegra.rollout import Episodes, Recording, Returns, at
from tensegra.runs import Subject, load_checkpoint, run_audit

TELLS = "attention.head.tells"
PROGRAMS = ProgramEnv(ProgramConfig(operations=(4, 6)))
CIRCUIT = {("tokens", 0, 1), (TELLS, 0, 0), *(("workspace", microstep, 0) for microstep in range(ASKED_AT + 1))}


def audited(env=None, agent=None, episodes=12, batch_size=None, **options):
    subject = Subject(env or Relay(), agent or Wired(), Episodes.range(episodes), batch_size=batch_size)
    return run_audit(AttributionAudit(**options), subject)


def means(findings):
    return {name: figure and figure.mean for name, figure in findings.metrics.items()}


def place(patch):
    return patch["site"], patch["microstep"], patch["row"]


def test_the_circuit_is_found_by_site_row_and_microstep_and_the_decoys_are_not():
    findings = audited(top=7)
    for episode in findings.details.values():
        wired, decoys = episode["patches"][:5], episode["patches"][5:]
        assert episode["decision"] == ASKED_AT
        assert set(map(place, wired)) == CIRCUIT
        assert [(patch["exact"], patch["success"]) for patch in wired] == [(1, 0)] * 5
        assert [patch["estimate"] for patch in wired] == pytest.approx([1] * 5, abs=0.02)
        assert set(map(place, decoys)) == {("tokens", 0, 2), ("attention.head.echoes", 0, 0)}
        assert [(patch["estimate"], patch["exact"], patch["success"]) for patch in decoys] == [(0, 0, 1)] * 2
    found, (heat_map,) = means(findings), findings.maps
    bright = {cell for cell, name in heat_map.cells.items() if found[name]}
    assert bright == {(site, str(ASKED_AT - microstep)) for site, microstep, _ in CIRCUIT}
    assert (found["effect/top1"], found["effect/top7"], found["share/workspace/3"]) == (-1, 0, None)


def test_in_a_predictor_too():
    findings = audited(RelayTask(), episodes=24)
    bits = Relay().reset(Episodes.range(24)).bit
    assert list(findings.details) == (bits != bits.roll(-1)).nonzero()[:, 0].tolist()
    found = means(findings)
    assert (found["exact/top1"], found["effect/top1"]) == pytest.approx((1, -1))
    assert (found[f"share/{TELLS}/0"], found["share/attention.head.echoes/0"]) == (pytest.approx(1, abs=0.02), 0)


def test_integrated_gradients_see_through_a_saturated_unit_and_the_plain_one_does_not():
    plain, integrated = (means(audited(agent=Wired(gain=5), steps=steps)) for steps in (0, 16))
    assert plain["estimated/top1"] < 0.01
    assert integrated["estimated/top1"] == pytest.approx(1, abs=0.02)


def test_a_site_that_no_gradient_reaches_has_no_estimate():
    findings = audited(agent=Wired(cut=True), sites=("workspace",))
    assert findings.metrics["share/workspace/0"] is findings.metrics["estimated/top1"] is None
    assert "No gradient leads from workspace" in findings.verdict
    assert findings.metrics["exact/top1"].mean == 1
    assert {patch["estimate"] for episode in findings.details.values() for patch in episode["patches"]} == {None}


@pytest.mark.parametrize("flipped", [0, 3])
def test_too_few_pairs_are_no_effect_of_zero(flipped):
    findings = audited(Relay(flipped))
    assert findings.verdict.startswith(f"Too few usable pairs to measure an effect: {flipped} of 12")
    counted = [name for name, mean in means(findings).items() if mean is not None]
    assert [name for name in counted if not name.endswith(("/intact", "/source"))] == ["usable"]


@pytest.fixture(scope="module")
def trained():
    return load_checkpoint("builtin:program").agent(PROGRAMS)


@pytest.fixture(scope="module")
def on_programs(trained):
    return audited(PROGRAMS, trained, 16, top=1, sample=12)


def test_a_trained_agents_branch_is_traced_to_the_returned_condition(on_programs):
    found = means(on_programs)
    assert (found["exact/top1"], found["estimated/top1"]) == pytest.approx((1, 1), abs=0.1)
    assert found["rank_correlation"] > 0.7
    assert max(abs(found[f"share/tokens/{lag}"]) for lag in range(3)) < 0.05


def test_the_interchange_audit_agrees_at_a_site_inside_the_network(trained):
    found = means(
        run_audit(InterchangeAudit(("attention.head_output",)), Subject(PROGRAMS, trained, Episodes.range(8)))
    )
    assert (found["agreement/intact"], found["agreement/attention.head_output"]) == (0, 1)


def test_a_confirmed_outcome_is_that_of_the_same_patch_made_by_hand(trained, on_programs):
    twins = PROGRAMS.twins()
    first = dict(list(on_programs.details.items())[:3])
    for index, episode in first.items():
        patch, recording = episode["patches"][0], Recording()
        subject = Subject(twins.env, trained, Episodes.range(1, start=index))
        replace(subject, env=Source(twins)).play({patch["site"]: recording})
        by_hand = subject.play({patch["site"]: at(recording.patch(), microsteps=patch["microstep"], rows=patch["row"])})
        assert by_hand["utility"].item() == pytest.approx(on_programs.records["top1"]["utility"][index].item())
    assert not all(episode["patches"][0]["success"] for episode in first.values())


def test_with_no_twins_the_source_is_the_narrowest_corruption_that_changes_a_decision():
    class Untwinned(Relay):
        twins = None
        spec = replace(Relay.spec, return_width=1)

        def observe(self, state):
            seen = super().observe(state)
            return replace(seen, returns=Returns(seen.present, seen.features[..., :1]))

    assert audited(Untwinned(), source="drop", episodes=16).verdict.startswith("Too few usable pairs")
    assert audited(Untwinned(), episodes=16).notes["source"] == "blank"


def test_where_no_action_differs_the_decision_is_what_is_read_out_at_the_end():
    def path(number):
        graph = nx.path_graph(3 + number)
        nx.set_node_attributes(graph, {node: {"features": [1.0 + node], "label": node + 0.5} for node in graph})
        return graph

    env = ProblemEnv(Problem(train=list(map(path, range(6, 12))), test=list(map(path, range(6)))), max_steps=2)
    findings = audited(env, WorkspaceAgent(env.spec), 6, sites=("workspace",), steps=0, top=1, sample=8)
    assert [episode["decision"] for episode in findings.details.values()] == [1] * 6
    assert findings.metrics["rank_correlation"].mean > 0.5


def test_the_batch_does_not_matter():
    whole, apart = (audited(episodes=7, batch_size=size, steps=1, top=1, sample=5) for size in (None, 3))
    torch.testing.assert_close(whole.records, apart.records, equal_nan=True)
    assert whole.details == apart.details


def test_it_leaves_no_gradient_on_the_weights():
    agent = Wired()
    audited(agent=agent)
    assert [weight.grad for weight in agent.parameters()] == [None] * len(list(agent.parameters()))


SHORT, TIGER = ProgramEnv(replace(PROGRAMS.config, max_steps=3)), PomdpEnv(PomdpConfig(max_steps=4))


def eager(agent):
    """An untrained agent that commits, so that there is something for a corruption to change."""
    torch.nn.init.constant_(agent.proposer.readiness.bias, 3)
    return agent


@pytest.mark.parametrize(
    ("env", "build", "source", "site"),
    [
        (SHORT, lambda env: eager(WorkspaceAgent(env.spec, {"depth": 2})), "blank", "workspace"),
        (SHORT, lambda env: eager(TransformerAgent(env.spec)), "blank", "blocks.0.residual"),
        (TIGER, active_inference, None, "belief"),
        (DynamicsTask(), lambda env: Forecaster(env.spec), None, "attention.head.0"),
        (TraversalTask(), lambda env: Walker(env.spec), None, "reader.head.asked"),
    ],
)
def test_each_kind_of_model_has_estimates(env, build, source, site):
    torch.manual_seed(0)
    found = means(audited(env, build(env), 16, source=source, steps=1, top=1, sample=0))
    assert found[f"share/{site}/0"]
    assert found["exact/top1"] > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sites": ("workspce",)}, "unknown site 'workspce'.* workspace.*attention.qkv"),
        ({"env": RelayTask(), "sites": ("tokens",)}, "unknown site 'tokens'.*attention.qkv"),
        ({"sites": ("policy",)}, "before the policy"),
        ({"sites": ()}, "at least one site"),
        ({"source": "noise"}, "no source 'noise'; choose from twin, blank"),
        ({"top": 0}, "top must be between 1"),
        ({"env": PROGRAMS, "agent": OracleAgent(PROGRAMS)}, "reads the hidden state"),
        ({"env": PROGRAMS, "agent": RandomAgent(PROGRAMS)}, "no Policy"),
    ],
)
def test_a_mistake_is_named_with_what_would_do(options, message):
    with pytest.raises(InputError, match=message):
        audited(**options)


@pytest.mark.parametrize("audit", [AttributionAudit(), HeadsAudit("patch"), HeadsAudit("restore")])
def test_the_population_is_the_one_in_which_intact_is_played(audit):
    subject = Subject(PROGRAMS, WorkspaceAgent(PROGRAMS.spec), Episodes.range(2))
    assert (PROGRAMS.config.conditional, audit.population(subject).config.conditional) == (False, True)
