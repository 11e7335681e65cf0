from dataclasses import replace

import pytest
import torch
from wired_probes import CIRCUIT, DECOY, WIDTH, BitTask, SwitchEnv, SwitchOracleEnv, Wired, WiredPredictor

import tensegra
from tensegra import InputError
from tensegra.audits.subspace import audit
from tensegra.audits.subspace.pairs import Pairing
from tensegra.audits.vectors import choose_sites
from tensegra.envs.traversal import TraversalTask, Walker
from tensegra.registry import Kind, build
from tensegra.rollout import FALSE_TRUE, Episodes, Examples, Variable
from tensegra.runs import Subject


def subspace(env=None, agent=None, episodes=60, **options):
    return tensegra.audit("subspace", env or SwitchOracleEnv(), agent or Wired(), episodes=episodes, **options)


def means(found):
    return {name: figure and figure.mean for name, figure in found.metrics.items()}


@pytest.fixture(scope="module")
def wired():
    return subspace(episodes=200, sites=["workspace", "head_output", "aside"], by_head=True)


def test_it_finds_the_circuits_direction_and_not_the_louder_decoys(wired):
    (direction,) = torch.tensor(wired.findings.notes["bases"]["workspace"])
    assert abs(direction @ CIRCUIT) > 0.99
    assert abs(direction @ DECOY) < 0.01
    found = means(wired)
    assert [found[f"{kind}/workspace"] for kind in ("accuracy", "ceiling", "unchanged")] == [1, 1, 1]
    assert (found["floor"], found["intact"]) == (0, 1)
    assert wired.metrics["effect/workspace"].low > 0.4


def test_it_finds_the_head_that_carries_the_bit_and_no_other_site(wired):
    found = means(wired)
    assert [found[f"accuracy/{site}"] for site in ("head_output:carrier", "head_output:decoy", "aside")] == [1, 0, 0]
    assert ["head_output:carrier" in wired.verdict, "decoy" in wired.verdict, "aside" in wired.verdict] == [1, 0, 0]


def test_copying_the_whole_source_does_not_pass(wired):
    assert 0.3 < means(wired)["copied/workspace"] < 0.7


def test_a_fixed_push_passes_half_of_the_pairs_however_rare_a_value_is():
    found = subspace(SwitchOracleEnv(0.8), episodes=200, sites=["workspace"], steps=0)
    assigned = [pair["assigned"] for pair in found.findings.details.values()]
    assert assigned.count(0) == assigned.count(1) >= 10


def test_pairs_are_scored_on_episodes_that_the_search_never_met(wired):
    details = wired.findings.details
    assert min(*details, *(pair["source"] for pair in details.values())) >= 100


def test_a_patch_through_a_dormant_direction_works_and_is_not_believed(monkeypatch):
    illusion = (torch.eye(WIDTH)[:1] + torch.eye(WIDTH)[1:2]) / 2**0.5
    monkeypatch.setattr(audit, "search", lambda *arguments: illusion)
    found = subspace(sites=["aside"])
    assert (means(found)["accuracy/aside"], means(found)["ceiling/aside"]) == (1, 0)
    assert "no patch that can be trusted" in found.verdict
    assert "dormant" in found.verdict


def test_a_value_that_is_assigned_unseen_has_no_ceiling_to_be_judged_by():
    class Unshown(SwitchOracleEnv):
        def observe(self, state):
            return super().observe(replace(state, bit=state.unseen))

        def reset(self, episodes):
            state = super().reset(episodes)
            return replace(state, unseen=state.bit)

    found = subspace(Unshown(), sites=["head_output:carrier"])
    assert (means(found)["accuracy/head_output:carrier"], means(found)["ceiling/head_output:carrier"]) == (1, None)
    assert "when patched in rank 1 of head_output:carrier" in found.verdict


def test_a_patch_of_one_microstep_lasts_only_at_a_site_that_is_carried_on():
    found = means(subspace(sites=["workspace", "head_output:carrier"], hold=1))
    assert (found["accuracy/workspace"], found["accuracy/head_output:carrier"]) == (1, 0)


def test_with_no_oracle_the_agent_plays_the_counterfactual_and_gets_no_gradient():
    agent = Wired()
    found = subspace(SwitchEnv(), agent, sites=["workspace"], batch_size=23)
    assert (found.findings.notes["counterfactual_played_by"], means(found)["accuracy/workspace"]) == ("the agent", 1)
    assert all(weight.grad is None for weight in agent.parameters())
    assert means(found)["intact"] is None
    assert "is right" not in found.verdict


def test_every_source_has_been_played_however_rare_a_value_is():
    def read(state):
        return state.bit[:, 0] & state.key.all(1) & state.unseen.all(1)

    def assign(state, values):
        fields = ("bit", "key", "unseen")
        return replace(
            state, **{x: getattr(state, x).where(values.isnan()[:, None], values[:, None] > 0) for x in fields}
        )

    subject, rare = Subject(SwitchOracleEnv(), Wired(), Episodes.range(800)), Variable(read, FALSE_TRUE, assign)
    (site,) = choose_sites(subject, ["workspace"], {"rare": rare})["rare"]
    places = Pairing(subject, "rare", rare, None).pairs(subject.episodes, [site])
    assert places
    assert all(place.source.source is not None and site in place.alike.tracks for place in places)


@pytest.mark.parametrize("options", [{"episodes": 1}, {"episodes": 12}, {"variable": "unseen"}])
def test_too_few_usable_pairs_are_said_and_give_no_figure(options):
    found = subspace(**options)
    assert found.verdict.startswith("Too few usable pairs")
    assert set(found.metrics.values()) == {None}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variable": "bot"}, "unknown variable 'bot'; SwitchOracleEnv has bit, unseen, level"),
        ({"variable": "level"}, "cannot assign 'level', so there is no counterfactual; choose from bit, unseen"),
        ({"sites": ["work"]}, "unknown site 'work'.*workspace.*aside"),
        ({"sites": ["aside"], "rank": 13}, "rank is 13, but site 'aside' has 12 dimensions"),
        ({"rank": 0}, "rank must be between"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(InputError, match=message):
        subspace(**options)


def test_an_assign_that_does_nothing_is_refused():
    env = SwitchOracleEnv()
    env.variables = lambda: {"bit": Variable(lambda state: state.bit, FALSE_TRUE, lambda state, values: state)}
    with pytest.raises(InputError, match="after assign, read does not give the new value"):
        subspace(env)


@pytest.mark.parametrize("agent", ["workspace", "gru", "transformer", "active_inference"])
def test_every_neural_agent_is_searched_at_its_usual_sites(agent):
    env = SwitchOracleEnv()
    agent = build(Kind.AGENT, {"name": agent}, trusted=True, spec=env.spec, env=env)
    found = subspace(env, agent, steps=1)
    assert found.metrics["accuracy/tokens"].n >= 10
    bases = [torch.tensor(basis) for basis in found.findings.notes["bases"].values()]
    assert [float(basis.norm()) for basis in bases] == pytest.approx([1] * len(bases))


class AssignsBits(BitTask):
    def variables(self):
        def assign(examples, values):
            bit = examples.targets.where(values.isnan(), values > 0)
            return Examples(torch.cat([bit[..., None] * 2.0 - 1, examples.inputs[..., 1:]], 2), bit)

        return {"bit": Variable(lambda examples: examples.targets, FALSE_TRUE, assign)}


class ScoresBits(AssignsBits):
    def scores(self, prediction, targets):
        return dict.fromkeys(("utility", "success"), super().scores(prediction, targets)["utility"])


def test_in_a_supervised_predictor_it_finds_the_circuit_and_not_the_decoy():
    found = subspace(ScoresBits(), WiredPredictor(), 100, sites=["embed", "head_output"], by_head=True, batch_size=23)
    (direction,) = torch.tensor(found.findings.notes["bases"]["embed"])
    assert abs(direction @ CIRCUIT) > 0.99
    figures = means(found)
    assert [figures[f"accuracy/{site}"] for site in ("embed", "head_output:carrier", "head_output:decoy")] == [1, 1, 0]
    assert [figures[name] for name in ("floor", "intact", "ceiling/embed", "unchanged/embed")] == [0, 1, 1, 1]


def test_a_task_with_no_success_is_refused():
    with pytest.raises(InputError, match="AssignsBits has no score `success`"):
        subspace(AssignsBits(), WiredPredictor())


def test_assigning_a_traversals_answer_changes_the_one_payload_that_its_path_ends_on():
    task = TraversalTask()
    examples = task.examples(Episodes.range(8))
    wanted = (examples.targets.payload + 1) % 8
    edited = task.variables()["answer"].assign(examples, wanted.double())
    ends = [[token for token in path if token >= 0][-1] for path in examples.targets.reached.tolist()]
    changed = edited.inputs.payloads != examples.inputs.payloads
    assert changed.nonzero()[:, 1].tolist() == ends
    assert edited.inputs.payloads[changed].tolist() == edited.targets.payload.tolist() == wanted.tolist()
    assert subspace(task, Walker(task.spec), 40, sites=["norm"], steps=1).metrics["accuracy/norm"].n >= 10
