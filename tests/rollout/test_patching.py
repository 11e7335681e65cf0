from dataclasses import replace
from functools import cache

import pytest
import torch

from tensegra import InputError
from tensegra.agents import GRUAgent, WorkspaceAgent, WorkspaceConfig
from tensegra.agents.active_inference import ActiveInferenceConfig, active_inference
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.rollout import Episodes, Recording, Site, at, evaluate, rollout, sites_of
from tensegra.runs import load_checkpoint

PROGRAMS = ProgramEnv(ProgramConfig(operations=(1, 5), max_steps=3))
FOUR = Episodes.range(4)


@cache
def tiger():
    env = PomdpEnv(PomdpConfig(max_steps=4))
    return env, active_inference(env)


def actions(env, agent, interventions=None, episodes=FOUR, **options):
    """What each episode's candidates did at each microstep."""
    taken = {}

    def watch(step):
        action = step.action
        for row in step.moment.live.nonzero()[:, 0].tolist():
            parts = (action.operation, action.operands, action.commit)
            key = int(step.moment.episodes.index[row]), step.moment.microstep
            taken[key] = [part[row, step.observation.present[row]].tolist() for part in parts]

    evaluate(env, agent, episodes, interventions=interventions, watch=watch, **options)
    return taken


def open_left(action, moment):
    return replace(action, operation=torch.ones_like(action.operation))


@pytest.mark.parametrize("batch_size", [1, 3])
def test_an_intervention_acts_only_where_it_is_told(batch_size):
    limited = at(open_left, microsteps=[0], episodes=range(1, 4), where=lambda moment: moment.episodes.index != 2)
    taken = actions(*tiger(), {Site.PROPOSAL: limited}, batch_size=batch_size)
    assert [taken[episode, 0][0] for episode in range(4)] == [[0], [1], [0], [1]]
    assert [taken[episode, 1][0] for episode in (1, 3)] == [[0], [0]]


def test_a_recording_holds_the_chosen_episodes_and_microsteps():
    beliefs, whole = Recording(), []
    record = at(beliefs, microsteps=(1, 2), episodes=2)
    evaluate(*tiger(), FOUR, interventions={"belief": record}, watch=lambda s: whole.append(s.decision.memory.belief))
    assert list(beliefs) == [(2, 1), (2, 2)]
    assert beliefs[2, 1].equal(whole[1][2:3])
    assert (2, 0) not in beliefs
    with pytest.raises(InputError, match="already holds episode 2"):
        evaluate(*tiger(), FOUR, interventions={"belief": record})
    with pytest.raises(InputError, match="episode 3 was not recorded"):
        beliefs.patch({0: 3})


@pytest.mark.parametrize("site", ["belief", "expected_free_energy", "policy", "observation"])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_patched_episode_acts_as_its_source_did(site, batch_size):
    recording = Recording()
    before = actions(*tiger(), {site: recording}, batch_size=3)
    source = next(other for other in (1, 2, 3) if any(before[other, t] != before[0, t] for t in range(4)))
    after = actions(*tiger(), {site: recording.patch({0: source})}, batch_size=batch_size)
    assert after == before | {(0, t): before[source, t] for t in range(4)}


@pytest.mark.parametrize(
    "make",
    [
        lambda: load_checkpoint("builtin:program").agent(PROGRAMS),
        lambda: WorkspaceAgent(PROGRAMS.spec, WorkspaceConfig(width=12, gate="global")),
        lambda: GRUAgent(PROGRAMS.spec),
    ],
)
def test_a_recording_restores_every_site_in_batches_that_are_padded_otherwise(make):
    agent = make()
    recordings = {site: Recording() for site in sites_of(PROGRAMS, agent)}
    before = actions(PROGRAMS, agent, recordings)
    patches = {site: recording.patch() for site, recording in recordings.items()}
    assert actions(PROGRAMS, agent, patches, batch_size=3) == before
    # Under noise at the site before it, the patch alone makes the agent act as it did.
    noise = {Site.WORKSPACE: lambda state, moment: 9 * torch.randn_like(state)}
    assert actions(PROGRAMS, agent, noise) != before
    assert actions(PROGRAMS, agent, noise | {Site.POLICY: patches[Site.POLICY]}, batch_size=2) == before


def test_a_source_with_other_candidates_is_refused_whatever_the_padding():
    agent, recording = load_checkpoint("builtin:program").agent(PROGRAMS), Recording()
    evaluate(PROGRAMS, agent, FOUR, interventions={Site.WORKSPACE: recording})
    sizes = PROGRAMS.reset(FOUR).tokens.present.sum(1)
    small, large = int(sizes.argmin()), int(sizes.argmax())
    for batch_size in (1, 4):
        with pytest.raises(InputError, match=f"with {sizes[small]} candidates, got one with {sizes[large]}"):
            actions(PROGRAMS, agent, {Site.WORKSPACE: recording.patch({small: large})}, batch_size=batch_size)


def test_a_recording_of_another_site_is_refused():
    beliefs = Recording()
    evaluate(*tiger(), FOUR, interventions={"belief": beliefs})
    with pytest.raises(InputError, match=r"shape \[4, 3\], got .* shape \[4, 2\]"):
        evaluate(*tiger(), FOUR, interventions={"expected_free_energy": beliefs.patch()})
    with pytest.raises(InputError, match="type Policy, but the recording holds a Tensor"):
        evaluate(*tiger(), FOUR, interventions={"policy": beliefs.patch()})


@pytest.mark.parametrize(
    ("site", "wrong", "message"),
    [
        ("belief", lambda v, m: v[:, :1], r"'belief' at microstep 0: expected .* \[4, 2\], got .* \[4, 1\]"),
        ("belief", lambda v, m: v.long(), r"expected a tensor of float\d+ .* got a tensor of int64"),
        ("belief", lambda v, m: v.numpy(), "got a NumPy array"),
        ("belief", lambda v, m: None, "got None"),
        ("belief", at(lambda v, m: v[0], episodes=1), r"got .* shape \[2\]"),
        ("belief", at(lambda v, m: v, where=lambda m: True), "`where` to be a tensor of bool"),
        ("belief", torch.ones(4, 2), "expected a function of the value and the moment"),
        ("policy", lambda v, m: v.operation, "expected a value of type Policy"),
        ("policy", lambda v, m: replace(v, operation=v.operation.half()), "operation.* got a tensor of float16"),
        ("proposal", lambda v, m: replace(v, commit=v.commit.float()), r"\.commit to be a tensor of bool"),
        ("proposal", lambda v, m: replace(v, commit=None), r"\.commit to be .* got None"),
        ("event", lambda v, m: v, "unknown site 'event'.* observation, proposal, prior, belief, expected_free_energy"),
    ],
)
def test_a_wrong_replacement_is_refused_with_what_was_expected(site, wrong, message):
    with pytest.raises(InputError, match=message):
        evaluate(*tiger(), FOUR, interventions={site: wrong})


@pytest.mark.parametrize("microsteps", [1.5, "3", [-1]])
def test_microsteps_are_counted_in_whole_numbers(microsteps):
    with pytest.raises(InputError, match="microsteps"):
        at(open_left, microsteps=microsteps)


def learned():
    env = PomdpEnv(PomdpConfig(max_steps=2))
    return env, active_inference(env, ActiveInferenceConfig(model="learned", width=8, factors=2, states=3))


@pytest.mark.parametrize("subject", [tiger, learned])
@pytest.mark.parametrize("site", ["prior", "belief", "expected_free_energy"])
def test_a_replacement_reaches_the_policy_and_leaves_nothing_behind(subject, site):
    env, agent = subject()

    def logits(**interventions):
        policies = Recording()
        evaluate(env, agent, FOUR, interventions={"policy": policies, **interventions})
        return torch.cat([parts["operation"] for parts in policies.values()])

    def overwrite(value, moment):
        value.zero_()[..., 0] = 1
        return value

    def crash(value, moment):
        overwrite(value, moment)
        raise KeyboardInterrupt

    before = logits()
    assert not logits(**{site: overwrite}).allclose(before)
    with pytest.raises(KeyboardInterrupt):
        logits(**{site: crash})
    assert logits().equal(before)
    assert logits(**{site: lambda value, moment: value}).equal(before)


def recorded(**limits):
    beliefs = Recording()
    evaluate(*tiger(), FOUR, interventions={"belief": at(beliefs, **limits)})
    return beliefs


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: recorded().patch({40: 0}), r"for episodes \[40\], and none was played"),
        (lambda: recorded().patch({}), r"for episodes \[\]"),
        (lambda: at(recorded(microsteps=0).patch(), microsteps=1), "at a microstep recorded for its source"),
        (lambda: at(recorded().patch({0: 1}), episodes=2), r"for episodes \[0\]"),
        (lambda: at(Recording(), microsteps=range(4, 9)), r"at\(microsteps=range\(4, 9\)\)"),
        (lambda: at(Recording(), microsteps=0, episodes=[7, 5]), r"at\(microsteps=\[0\], episodes=\[5, 7\]\)"),
        (lambda: at(Recording(), where=lambda moment: ~moment.live), r"at\(where="),
        (lambda: at(at(Recording(), microsteps=1), microsteps=2), r"at\(microsteps=\[1\]\)"),
        (lambda: lambda belief, moment: at(Recording(), episodes=9)(belief, moment), r"at\(episodes=\[9\]\)"),
    ],
)
def test_an_intervention_that_never_applies_is_refused(make, reason):
    interventions = {"prior": at(Recording(), microsteps=0), "belief": make()}
    with pytest.raises(InputError, match=f"site 'belief' never applied: .*{reason}"):
        evaluate(*tiger(), FOUR, interventions=interventions, batch_size=3)


def test_a_site_that_is_declared_and_never_passed_is_refused(monkeypatch):
    env, agent = tiger()
    monkeypatch.setattr(agent, "sites", (*agent.sites, "hunch"))
    for play in (evaluate, rollout):
        with pytest.raises(InputError, match=r"'hunch' never applied: .* did not pass it"):
            play(env, agent, FOUR, interventions={"hunch": Recording()})
    lenient = evaluate(env, agent, FOUR, interventions={"hunch": Recording()}, must_apply=False)
    assert lenient["utility"].equal(evaluate(env, agent, FOUR)["utility"])
