import torch

from tensegra.analysis import interval
from tensegra.envs.probe import ProbeConfig, ProbeEnv, Public
from tensegra.envs.probe.oracle import likelihood
from tensegra.envs.probe.rules import EVIDENCE
from tensegra.envs.probe.scripted import RULES, flat_action
from tensegra.registry import Kind, build
from tensegra.rollout import Episodes, evaluate, rollout


def active_inference(env, **options):
    return build(Kind.AGENT, {"name": "active_inference", **options}, spec=env.spec, env=env)


def test_the_agent_filters_the_exact_posterior_even_when_its_moves_are_replaced():
    env, checked = ProbeEnv(ProbeConfig(factors=("C+E", "U+S+C+E"), queries=(2,))), []

    def wander(action, moment):
        available = env.observe(moment.state).available[:, 0]
        return flat_action(torch.multinomial(available * torch.tensor([8.0] * 7 + [1] * 3), 1)[:, 0])

    def check(belief, moment):
        state, live = moment.state, moment.live
        evidence = Public.read(env.observe(state)).facts[:, None, :EVIDENCE]
        joint = state.plan.forecast[torch.arange(len(live)), state.query()] * likelihood(state.terms, evidence)[:, 0]
        torch.testing.assert_close(belief[live, :4], (joint / joint.sum(1, keepdim=True))[live], atol=1e-4, rtol=0)
        checked.append(int(live.sum()))
        return belief

    rollout(
        env, active_inference(env, depth=0), Episodes.range(48), interventions={"proposal": wander, "belief": check}
    )
    assert sum(checked) > 400


def test_the_model_passes_the_engines_validation():
    env, steps = ProbeEnv(ProbeConfig(factors=("none", "U+S+C+E"), queries=(1,))), []
    rollout(env, RULES["inspect_first"](), Episodes.range(16), watch=steps.append)
    for step in steps:
        assert env.public_model().model(step.observation).replace(validate=True).rows == 16


def test_active_inference_is_near_the_oracle_and_beats_every_rule():
    env, episodes = ProbeEnv(ProbeConfig(factors=(*ProbeConfig().factors, "S+C+E"), queries=(1, 3))), Episodes.range(64)
    metrics = evaluate(env, active_inference(env), episodes)
    assert metrics["gap_regret"].mean() < 1
    for rule in RULES.values():
        assert interval(metrics["utility"] - evaluate(env, rule(), episodes)["utility"]).low > 0
