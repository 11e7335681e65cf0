import runpy
from pathlib import Path

import networkx as nx
import pytest
import torch

from tensegra import InputError, Problem
from tensegra.agents import WorkspaceAgent
from tensegra.agents.workspace import WorkspaceConfig
from tensegra.envs.listops import ListOpsConfig, ListOpsEnv
from tensegra.envs.probe import ProbeEnv
from tensegra.envs.program import ProgramConfig, ProgramEnv
from tensegra.problems import ProblemEnv
from tensegra.rollout import Episodes, evaluate
from tensegra.training import Answers, SaveEvery, TrainerConfig, train
from tensegra.training.algorithm import stays_blind
from tensegra.training.answers import NotLearned, algorithm
from tensegra.training.answers.search import search

CASES = runpy.run_path(str(Path(__file__).parents[2] / "problems" / "zoo.py"))["DEVELOPMENT"]
BRIEF = TrainerConfig(steps=3, episodes=4, select_every=3, select_episodes=2)


def agent_for(env, **options):
    torch.manual_seed(0)
    return WorkspaceAgent(env.spec, WorkspaceConfig(**options))


def test_an_agent_learns_to_branch_from_answers_and_cannot_without_attention(monkeypatch):
    env, success = ProblemEnv(CASES["branches"].problem(train=200, test=8), max_steps=30), {}
    found = []

    def search_once(*arguments):
        found.append(found[0] if found else search(*arguments))
        return found[0]

    monkeypatch.setattr(algorithm, "search", search_once)
    for structure in ("graph", "local"):
        agent = agent_for(env, structure=structure)
        # This seed's first climb succeeds. Seed 0's search takes five times as long to do so.
        train(env, agent, Answers(), TrainerConfig(steps=25, select_every=25, select_episodes=8), seed=1)
        success[structure] = evaluate(env, agent, Episodes.range(8))["success"].mean()
    assert success["local"] < 0.7 < success["graph"] == 1


def test_a_missing_operation_is_reported_with_its_symbol_and_what_to_try():
    case = CASES["circuit"]
    operations = [operation for operation in case.operations if operation.__name__ != "multiply"]
    env = ProblemEnv(Problem(operations, case.examples(80, range(1, 4), 0), case.examples(2, [20], 1)))
    with pytest.warns(NotLearned, match=r"(?s)did not learn.*most to blame are '%'\..*train\[\d+\].*What to try"):
        train(env, agent_for(env), Answers(effort=0.004), BRIEF)


def test_parents_whose_ties_fall_at_random_are_reported_as_such():
    def diamond(index):
        graph = nx.DiGraph()
        graph.add_weighted_edges_from([(1, 0, index), (2, 0, index), (3, 1, 1), (3, 2, 1)])
        graph.nodes[0]["value"], graph.nodes[3]["parent"] = 0, 1 + index % 2
        return graph

    env = ProblemEnv(Problem(CASES["distances"].operations, map(diamond, range(30)), diamond(99)))
    with pytest.warns(NotLearned, match="equally good"):
        train(env, agent_for(env), Answers(effort=1e-3), BRIEF)


def test_a_resumed_run_does_not_search_again_and_ends_the_same(tmp_path, monkeypatch):
    env = ProblemEnv(CASES["subtree_sums"].problem(train=40, test=2))
    train(env, whole := agent_for(env), Answers(), BRIEF)

    def interrupt(update):
        if update.step == 2:
            raise KeyboardInterrupt

    state = {"state_file": tmp_path / "state", "save_every": SaveEvery(steps=1)}
    with pytest.raises(KeyboardInterrupt):
        train(env, agent_for(env), Answers(), BRIEF, watch=interrupt, **state)
    monkeypatch.delattr(algorithm, "search")
    train(env, resumed := agent_for(env), Answers(), BRIEF, **state)
    assert all(map(torch.equal, whole.parameters(), resumed.parameters()))


@pytest.mark.filterwarnings("error:.*Labels.entity", "ignore::tensegra.training.answers.NotLearned")
def test_each_program_agent_gets_its_own_search_and_binds_its_tokens_with_no_labels():
    env = ProgramEnv(ProgramConfig(operations=(1, 2)))
    answers = Answers(effort=1e-3, examples=32)
    for _ in range(2):
        agent, updates = agent_for(env), []
        assert stays_blind(env, agent)
        train(env, agent, answers, TrainerConfig(steps=1, episodes=4, select_episodes=2), watch=updates.append)
        assert not stays_blind(env, agent)
        assert "search/success" in updates[0].figures
        assert "loss/grounding" not in updates[0].figures


def test_the_contract_says_what_the_rules_and_the_executor_are_given():
    assert "only the result's rule may answer" in "".join(Answers().supervision(ProgramEnv()))
    plain, consuming = ProblemEnv(CASES["circuit"].problem(train=20, test=1)), ListOpsEnv(ListOpsConfig(examples=20))
    assert "hints" not in "".join(Answers().supervision(plain))
    assert ["cannot be consumed" in "".join(env.priors) for env in (plain, consuming)] == [False, True]


def test_an_environment_with_no_rules_is_refused():
    with pytest.raises(InputError, match="no rules to search among"):
        train(env := ProbeEnv(), agent_for(env), Answers(), BRIEF)
