import itertools
from dataclasses import replace

import pytest
import torch

from tensegra import InputError
from tensegra.agents.active_inference import ActiveInferenceConfig, TabularAgent, active_inference
from tensegra.agents.active_inference.codebook import Codebook
from tensegra.envs.pomdp import PomdpConfig, PomdpEnv
from tensegra.envs.probe import ProbeConfig, ProbeEnv
from tensegra.envs.program import ProgramEnv
from tensegra.inference import fully_observed_values
from tensegra.rollout import Episodes, evaluate, rollout
from tensegra.training import PPO, FreeEnergy, TrainerConfig, train
from tensegra.training.free_energy import _play, _split

CONFIG = ActiveInferenceConfig(model="learned", fit="experience", states=8, outcomes=8)
# Looking shows where the prize is, and costs a step. A guess starts the game again.
CUE = """discount: 0.9 states: L R actions: look left right observations: nothing sign-L sign-R
T: * uniform T: look identity O: * : * : nothing 1 O: look 0 1 0 0 0 1
R: left:L:*:* 1 R: left:R:*:* -1 R: right:L:*:* -1 R: right:R:*:* 1 R: look:*:*:* -0.2"""


def trained(env, steps=1, episodes=16, **options):
    agent = active_inference(env, replace(CONFIG, **options))
    config = TrainerConfig(steps=steps, episodes=episodes, learning_rate=0.2, select_episodes=2)
    train(env, agent, FreeEnergy(window=4), config)
    return agent


def with_options(agent, **options):
    other = TabularAgent(agent.spec, replace(agent.config, **options))
    other.load_state_dict(agent.state_dict())
    return other


def first_step(env, agent):
    seen = {}
    record = {
        site: lambda value, moment, site=site: seen.setdefault((site, moment.microstep), value) for site in agent.sites
    }
    rollout(env, agent, Episodes.range(3), interventions=record)
    return {site: seen[site, 0] for site in agent.sites}


def test_it_learns_to_look_and_would_not_without_information_gain(tmp_path):
    (tmp_path / "cue.pomdp").write_text(CUE)
    env = PomdpEnv(PomdpConfig(file=str(tmp_path / "cue.pomdp"), max_steps=8))
    agent = trained(env, steps=20, episodes=128, depth=1, beta=1.0, leaves="none")

    def earned(agent):
        return evaluate(env, agent, Episodes.range(256))["utility"].mean()

    assert earned(agent) == pytest.approx(4 * 0.8)
    assert earned(with_options(agent, beta=0.0)) < 0.5


@pytest.mark.parametrize("leaves", ["none", "fully_observed"])
def test_free_energy_is_that_of_the_best_plan_under_each_episodes_prices(leaves):
    env = ProbeEnv(ProbeConfig(queries=(1,)))
    agent = trained(env, steps=3, depth=2, beta=0.3, discount=0.9, leaves=leaves)
    with torch.no_grad():
        seen, model = first_step(env, agent), agent._as_planned(agent.model())
        (A,), (B,) = model.A, model.B
        R = model.R + agent._prices(seen["tokens"][1, 0])
    assert not torch.equal(R, model.R)
    value = torch.cat(fully_observed_values(model.replace(R=R), agent.objective).vectors).amax(0) * (leaves != "none")
    scores = []
    for plan in itertools.product(range(model.actions), repeat=2):
        q = seen["belief"][1]
        total = q @ value
        for step, action in enumerate(plan):
            reward, q = q @ R[:, action], B[..., action] @ q
            information = torch.special.entr(A @ q).sum() - torch.special.entr(A).sum(0) @ q
            total = total - 0.9**step * (reward + 0.3 * information)
        scores.append(total - 0.81 * q @ value)
    ours, expected = seen["expected_free_energy"][1], torch.stack(scores).view(model.actions, -1).amin(1)
    torch.testing.assert_close(ours[ours.isfinite()], expected[ours.isfinite()], atol=1e-4, rtol=1e-4)


def test_the_action_is_the_least_of_whatever_free_energy_it_is_given():
    env, given, steps = PomdpEnv(PomdpConfig(max_steps=3)), torch.randn(16, 3), []
    interventions = {"expected_free_energy": lambda scores, moment: given}
    rollout(env, trained(env), Episodes.range(16), interventions=interventions, watch=steps.append)
    assert all(torch.equal(step.action.operation[:, 0], given.argmin(1)) for step in steps)


def test_the_loss_is_the_surprise_of_the_forward_algorithm_in_any_windows():
    env = PomdpEnv(PomdpConfig(max_steps=5))
    agent = trained(env)
    played, model = _play(env, agent, Episodes.range(2), None, 1.0), agent.model()
    outcomes = agent.codebook(played.features)[0]
    alpha = model.A[0][outcomes[0]] * model.D[0]
    for action, outcome in zip(played.action[0], outcomes[1:], strict=True):
        alpha = model.A[0][outcome] * (model.B[0][..., action] @ alpha)
    first, rest = _split(played, 2)
    early, belief = agent.losses(first, None)
    surprise = early["free_energy"][0].sum() + agent.losses(rest, belief)[0]["free_energy"][0].sum()
    torch.testing.assert_close(surprise, -alpha.sum().log())
    weights = [agent.model.A0, agent.model.B0, agent.model.D0]
    ours = torch.autograd.grad(surprise, weights)
    torch.testing.assert_close(ours, torch.autograd.grad(-alpha.sum().log(), weights), atol=1e-4, rtol=1e-3)


def test_the_ablation_leaves_only_the_transitions_as_they_were():
    env = PomdpEnv(PomdpConfig(max_steps=4))
    models = []
    for steps in (0, 2):
        torch.manual_seed(0)
        models.append(trained(env, steps, learn_transitions=False).model())
    assert [torch.equal(*(getattr(model, name)[0] for model in models)) for name in "ABDR"] == [
        False,
        True,
        False,
        False,
    ]


def test_the_codebook_leaves_out_the_last_action_and_the_prices_and_takes_in_what_is_new():
    actions, signal = torch.randint(2, (32, 5)), torch.randint(3, (32, 6)).float()
    echo, price = torch.cat([torch.zeros(32, 1), actions + 1], 1), torch.rand(32, 1).expand(-1, 6)
    features, shown, codebook = (
        torch.stack([signal, echo, price], 2),
        torch.ones(32, 6, dtype=torch.bool),
        Codebook(3, 4),
    )
    codebook.fit(features, shown, actions)
    assert torch.equal(codebook(features), signal.long())
    assert codebook.context(features).any((0, 1)).tolist() == [False, False, True]
    features[0, 1, 0] = 7
    codebook.fit(features, shown, actions)
    assert torch.equal(codebook(features), features[..., 0].long().clamp_max(3))


def test_too_many_observations_are_clustered():
    side = torch.randint(2, (64, 4))
    features, codebook = (side + 0.05 * torch.randn(64, 4))[..., None], Codebook(1, 2)
    codebook.fit(features, torch.ones(64, 4, dtype=torch.bool), torch.randint(2, (64, 3)))
    assert (codebook(features) == side).float().mean() in (0, 1)


def test_a_saved_agent_plays_the_same(tmp_path):
    env = ProbeEnv(ProbeConfig(queries=(1, 2)))
    agent = trained(env, depth=1, leaves="fully_observed")
    agent.save_pretrained(tmp_path / "agent")
    again = TabularAgent.from_pretrained(tmp_path / "agent")
    played = [evaluate(env, one, Episodes.range(6), batch_size=size) for one, size in ((agent, 6), (again, 2))]
    torch.testing.assert_close(*played)


def test_what_cannot_work_is_refused():
    env = PomdpEnv()
    with pytest.raises(InputError, match="flat actions only"):
        active_inference(ProgramEnv(), CONFIG)
    with pytest.raises(InputError, match="discount below 1"):
        active_inference(env, replace(CONFIG, discount=1.0, leaves="fully_observed"))
    with pytest.raises(InputError, match="use algorithm=free_energy"):
        train(env, active_inference(env, CONFIG), PPO())
    with pytest.raises(InputError, match=r"agent\.fit=experience"):
        train(env, active_inference(env, replace(CONFIG, fit="policy")), FreeEnergy())
