import hashlib
from itertools import combinations

import torch

from tensegra.agents import WorkspaceAgent, WorkspaceConfig
from tensegra.registry import Kind, build
from tensegra.training import Imitation, TrainerConfig, train
from tensegra.training.progress import describe_weights

ARMS = [
    {},
    {"gate": "global"},
    {"compute": "fixed", "depth": 2},
    {"transitions": "learned"},
    {"returns": "once"},
    {"critic": True},
]


def program():
    return build(Kind.ENVIRONMENT, {"name": "program", "operations": [1, 2], "max_steps": 2})


def agent_of(arm, seed=0):
    torch.manual_seed(seed)
    return WorkspaceAgent(program().spec, WorkspaceConfig(width=18, **arm))


def assert_paired(one, other):
    first, second = (dict(agent_of(arm).named_parameters()) for arm in (one, other))
    common = first.keys() & second.keys()
    assert len(common) > 20
    assert [name for name in common if not torch.equal(first[name], second[name])] == []


def test_workspace_arms_share_their_common_parameters():
    for one, other in combinations(ARMS, 2):
        assert_paired(one, other)


def test_a_critic_leaves_learned_transitions_as_they_were():
    assert_paired({"transitions": "learned"}, {"transitions": "learned", "critic": True})


def test_workspace_arms_are_given_the_same_episodes_as_their_digests_say(monkeypatch):
    def shown(arm, seed=0):
        env, seen, updates = program(), [], []
        reset = env.reset

        def watched(episodes):
            state = reset(episodes)
            if episodes.split == "train":
                seen.append((env.observe(state).features.tolist(), env.observe(state).keys.tolist()))
            return state

        monkeypatch.setattr(env, "reset", watched)
        config = TrainerConfig(steps=2, episodes=2, select_episodes=1, matrix_learning_rate=0)
        train(env, agent_of(arm), Imitation(), config, seed=seed, watch=updates.append)
        return seen, updates[-1].batches

    first, *others = map(shown, ARMS)
    assert first[0][0] != first[0][1]
    assert others == [first] * len(others)
    assert all(mine != theirs for mine, theirs in zip(first, shown({}, seed=1), strict=True))


def test_a_weights_digest_is_of_its_bytes():
    agent = agent_of({})
    expected = {n: hashlib.sha256(w.detach().numpy().tobytes()).hexdigest()[:16] for n, w in agent.named_parameters()}
    assert describe_weights(agent)["initial_weights"] == expected
