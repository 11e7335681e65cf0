from copy import deepcopy

import networkx as nx
import pytest
import torch

from tensegra.agents import WorkspaceAgent, WorkspaceConfig, check_parts
from tensegra.problems import Problem, ProblemEnv
from tensegra.rollout import Episodes, Recording, Site, Split, at, evaluate, inner_sites, rollout
from tensegra.training import SaveEvery, Supervised, TrainerConfig, train


def add(left: int, right: int) -> int:
    return left + right


def example(first, second):
    text = f"ann has {first} pears and {second} figs"
    graph = nx.DiGraph(text=text)
    graph.add_node("sum", symbol="+", answer=first + second)
    for name, value, start in (("left", first, 8), ("right", second, text.index(" and ") + 5)):
        graph.add_node(name, symbol="num", value=value, span=[start, start + len(str(value))])
        graph.add_edge("sum", name, relation=name)
    graph.add_edge("left", "right", relation="before")
    return graph


@pytest.fixture
def env():
    examples = [example(7**number, number) for number in range(5)]
    return ProblemEnv(Problem([add], train=examples, test=[example(12, 3), example(4, 567)]), max_steps=3)


@pytest.fixture
def agent(env, folder):
    options = {"model": folder("roberta"), "tuned": 1, "biased": 1, "reader": 1, "precision": "float32"}
    return WorkspaceAgent(env.spec, WorkspaceConfig(width=8, perception=options)).eval()


def test_a_problem_shows_each_text_and_its_spans(env):
    observation = env.observe(env.reset(Episodes.range(2, split=Split.HELD_OUT)))
    pairs = zip(observation.text, observation.spans.tolist(), strict=True)
    assert [[text[start:end] for start, end in spans] for text, spans in pairs] == [["", "12", "3"], ["", "4", "567"]]


def test_the_part_passes_the_checks_of_any_part_and_copies_share_its_model(env, agent):
    check_parts(env, agent)
    assert deepcopy(agent).perception.backbone is agent.perception.backbone
    assert any("4 layers of the pretrained model" in prior for prior in agent.contract.priors)


@torch.no_grad()
def test_a_patched_observation_brings_its_text(env, agent):
    episodes, seen, plain, patched = Episodes.range(2, split=Split.HELD_OUT), Recording(), Recording(), Recording()
    rollout(env, agent, episodes, interventions={Site.OBSERVATION: seen, Site.TOKENS: plain})
    rollout(env, agent, episodes, interventions={Site.OBSERVATION: seen.patch({0: 1}), Site.TOKENS: patched})
    torch.testing.assert_close(patched[0, 0], plain[1, 0])
    assert not torch.allclose(plain[0, 0], plain[1, 0])


def test_labels_that_only_the_text_gives_are_learned_and_training_resumes(folder, tmp_path):
    def labelled(number):
        fruit = ("pears", "figs")[number % 2]
        graph = nx.DiGraph([(0, 1)], text=f"{number // 2} {fruit}")
        graph.nodes[0].update(span=[0, 1], label=fruit)
        return graph

    examples = [labelled(number) for number in range(20)]
    options = {"model": folder("roberta"), "tuned": 1, "lora": 2, "mask_spans": True}
    env = ProblemEnv(Problem(train=examples[:16], test=examples[16:]))

    def trained(**arguments):
        torch.manual_seed(0)
        agent = WorkspaceAgent(env.spec, WorkspaceConfig(width=16, perception=options))
        train(env, agent, Supervised(), TrainerConfig(steps=30, episodes=8, select_episodes=2), **arguments)
        return agent

    def interrupt(update):
        if update.step == 25:
            raise KeyboardInterrupt

    whole = trained()
    assert evaluate(env, whole, Episodes.range(4, split=Split.HELD_OUT))["success"].all()
    with pytest.raises(KeyboardInterrupt):
        trained(state_file=tmp_path / "state", save_every=SaveEvery(steps=20), watch=interrupt)
    torch.testing.assert_close(trained(state_file=tmp_path / "state").state_dict(), whole.state_dict())


@pytest.mark.parametrize("layer", [1, 3])
def test_a_head_of_the_model_is_a_site_in_each_episode_and_the_cache_keeps_no_trace(env, agent, layer):
    def tokens(interventions):
        evaluate(env, agent, Episodes.range(4), interventions={Site.TOKENS: (seen := Recording()), **interventions})
        return torch.cat([seen[episode, 0] for episode in range(4)])

    site = f"perception.model.encoder.layer.{layer}.attention.self.head_output"
    silenced, intact = tokens({site: at(lambda value, moment: value * 0, episodes=1, heads=0)}), tokens({})
    assert [torch.allclose(*pair, atol=1e-4) for pair in zip(silenced, intact, strict=True)] == [1, 0, 1, 1]
    assert (site.replace("head_output", "relation_bias") in inner_sites(agent)) == (layer == 3)
