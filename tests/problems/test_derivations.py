import inspect
import json
from fractions import Fraction
from itertools import permutations, product
from operator import add, mul, sub
from random import Random

import networkx as nx
import pytest
import torch

from tensegra import InputError, fit
from tensegra.agents import OracleAgent, WorkspaceAgent
from tensegra.batches import take
from tensegra.cli import main
from tensegra.problems import DerivationEnv, Generated, Problem, ProblemEnv
from tensegra.problems.derivation.search import searched, supplied
from tensegra.rollout import Action, Episodes, evaluate, rollout
from tensegra.symbolic import Verdict
from tensegra.symbolic.annotations import functions_of


def minus(a: int, b: int) -> int:
    return a - b


def plus(a: int, b: int) -> int:
    return a + b


def share(a: int, b: int) -> Fraction:
    return Fraction(a, b)


def times(a: int, b: int) -> int:
    return a * b


FUNCTIONS = functions_of([minus, plus, times])


def execute(pairs):
    return [(a - b, a + b, a * b) for a, b in pairs]


def graph(answer, derivation=None, **values):
    made = nx.DiGraph(answer=answer, derivation=derivation)
    made.add_nodes_from((name, {"symbol": name, "value": value}) for name, value in values.items())
    return made


def env_of(*graphs, operations=FUNCTIONS, **options):
    return DerivationEnv(
        Problem(operations, train=[graph(n, a=n, b=2, c=1, d=0) for n in range(3)], test=graphs), **options
    )


def play(env, *moves):
    state = env.reset(Episodes.range(1))
    for name, *operands in moves:
        shape = (1, state.rows)
        operation = torch.full(shape, env.spec.operations.index(name))
        state = env.step(
            state, Action(operation, torch.tensor(operands).expand(*shape, 2), torch.ones(shape) > 0)
        ).state
    return state


def test_the_search_finds_what_enumeration_finds():
    random = Random(0)
    for _ in range(20):
        given = random.sample(range(2, 12), 4)
        reached = {}
        for (a, b, c), f, g in product(permutations(given, 3), (sub, add, mul), (sub, add, mul)):
            reached.setdefault(f(a, b), set()).add(frozenset([a, b]))
            for value in (g(f(a, b), c), g(c, f(a, b))):
                reached.setdefault(value, set()).add(frozenset([a, b]))
        answer = random.choice(sorted(reached))
        found = searched(execute, tuple(given), answer)
        assert {frozenset([steps[0].left, steps[0].right]) for steps in found} == reached[answer]
        assert {steps[-1].result for steps in found} == {answer}


def test_the_search_goes_further_only_if_it_must():
    assert {len(steps) for steps in searched(execute, (101, 103, 107, 109), 420)} == {3}
    assert [steps[-1].result for steps in searched(execute, (50, 3), 103)] == [103]
    assert searched(execute, (50, 3), 1) == []
    assert searched(execute, tuple(range(100, 164)), 10**9) == []


def test_a_supplied_derivation_brings_its_rearrangements_and_no_coincidence():
    found = supplied(execute, (10, 3, 6, 7), (1, (0, 10, 3), 6), 13)
    assert {frozenset(steps[0][1:3]) for steps in found} == {frozenset(pair) for pair in [(10, 3), (10, 6), (6, 3)]}
    assert {len(steps) for steps in found} == {2}
    for expression, answer in [((1, 10, 3), 12), ((2, 3, 3), 9)]:
        assert supplied(execute, (10, 3), expression, answer) == []


def test_the_oracle_solves_and_no_hidden_target_is_shown():
    env = env_of(graph(26, a=4, b=5, c=6), graph(6, a=3, b=3), graph(420, a=101, b=103, c=107, d=109))
    metrics = evaluate(env, OracleAgent(env), Episodes.range(3))
    assert (metrics["success"].tolist(), metrics["microsteps"].tolist()) == ([1, 1, 1], [2, 1, 3])
    one, other = (env.observe(play(env, ("plus", 1, 2))) for env in (env_of(graph(x, a=4, b=5, c=6)) for x in (26, 54)))
    assert torch.equal(one.features, other.features)
    assert torch.equal(one.edge_features, other.edge_features)


@pytest.mark.parametrize(
    ("moves", "kind"),
    [
        ([("answer minus", 1, 2)], "finished_early"),
        ([("minus", 2, 1), ("answer times", 4, 3)], "order"),
        ([("plus", 1, 2), ("answer times", 4, 3)], "operation"),
        ([("answer plus", 1, 3)], "operands"),
        ([("minus", 1, 2), ("times", 4, 3), ("answer plus", 5, 1)], "went_on"),
    ],
)
def test_a_failure_is_named_by_its_first_wrong_step(moves, kind):
    env = env_of(graph(35, ["times", ["minus", "a", "b"], "c"], a=9, b=4, c=7))
    assert [name for name, figure in env.metrics(play(env, *moves)).items() if figure] == [
        "finished",
        f"failure/{kind}",
    ]


def test_a_move_with_no_result_is_not_offered_and_is_refused():
    env = env_of(graph(0, a=0, b=4), operations=[share], max_steps=3)
    assert env.observe(play(env)).edge_features[0, :2, 0].tolist() == [1, 0]
    for operands, verdict in [((2, 1), Verdict.TYPE_MISMATCH), ((1, 1), Verdict.MISSING_OPERAND)]:
        seen = env.observe(play(env, ("answer share", *operands)))
        assert (seen.verdicts[0, 0], seen.present.sum()) == (verdict, 3)


def test_without_dry_runs_no_value_is_shown():
    def seen(**options):
        envs = (env_of(graph(1, **values), **options) for values in ({"a": 5, "b": 3}, {"a": 3, "b": 5}))
        return [env.observe(play(env, ("minus", 1, 2))) for env in envs]

    for field in (lambda one: one.edge_features, lambda one: one.returns.content):
        assert not torch.equal(*map(field, seen()))
        assert torch.equal(*map(field, seen(dry_runs=False)))


def test_a_branch_is_a_copy_and_the_joint_policy_is_a_distribution():
    env, steps = env_of(graph(26, a=4, b=5, c=6), graph(6, a=3, b=3)), []
    rollout(
        env,
        WorkspaceAgent(env.spec).eval(),
        Episodes.range(2),
        watch=steps.append,
        explore=True,
    )
    step, rows = steps[0], torch.tensor([1, 1, 0])
    branch = env.step(take(step.moment.state, rows), take(step.action, rows)).state
    assert [one.steps for one in branch.positions] == [one.steps for one in step.transition.state.positions[rows]]
    policy = step.decision.policy
    assert (policy.log_moves().exp() > 0).flatten(1).sum(1).tolist() == [2 * (6 + 3 + 3), 2 * 3]
    assert (policy.log_prob(step.action) > -10).all()
    assert (policy.entropy() > 0).all()


def bill(seed):
    row = dict(zip(("price", "count", "paid", "age"), Random(seed).sample(range(2, 60), 4), strict=True))
    return graph(row["paid"] - row["price"] * row["count"], **row)


def test_fit_learns_a_formula_from_answers_with_no_text():
    problem = Problem(FUNCTIONS, train=Generated(600, bill), test=[bill(-n - 10**6) for n in range(20)])
    result = fit(problem, trainer={"steps": 20, "episodes": 16, "select_episodes": 12})
    assert result.metrics["success"].mean == result.evaluate([bill("a"), bill("b")])["success"].mean == 1
    assert (result.settings["env"]["name"], len(result.contract.supervision)) == ("problem", 1)
    blind = fit(DerivationEnv(problem, dry_runs=False, max_steps=2), trainer={"steps": 1, "select_episodes": 2})
    assert (blind.settings["env"]["dry_runs"], blind.env.max_steps) == (False, 2)


def test_the_commands_train_and_audit_a_file_of_graph_answers(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "billing.py").write_text("\n".join(map(inspect.getsource, (minus, times))))
    for name, seeds in (("train", range(100)), ("test", range(100, 110))):
        lines = (json.dumps(nx.node_link_data(bill(seed), edges="edges")) for seed in seeds)
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    given = ["env=problem", "env.operations=billing.py", "env.train=train.jsonl", "env.test=test.jsonl"]
    assert (
        main(["train", *given, "trainer.steps=20", "trainer.episodes=16", "trainer.select_episodes=8", "out=run"]) == 0
    )
    (tmp_path / "train.jsonl").unlink()
    assert main(["audit", "audit=returns", "checkpoint=run", "env.operations=billing.py", "out=audit"]) == 0
    assert json.loads((tmp_path / "audit/summary.json").read_text())["metrics"]["success/intact"]["mean"] == 1
    assert main(["eval", "checkpoint=run", "env.operations=billing.py", "env.commit_price=0.1", "out=priced"])
    assert "commit_price does not apply" in capsys.readouterr().err


def test_what_is_no_derivation_problem_is_refused():
    def negate(a: int) -> int:
        return -a

    def scale(a: float, b: float) -> float:
        return a * b

    with pytest.raises(InputError, match="on two numbers, unlike negate"):
        env_of(graph(1, a=1), operations=[negate])
    with pytest.raises(InputError, match="all numbers"):
        play(env_of(graph(1, a=float("inf"), b=2.5), operations=[scale]))
    with pytest.raises(InputError, match="none has the id 'z'"):
        env_of(graph(3, ["plus", "a", "z"], a=1, b=2))
    with pytest.raises(InputError, match="has 'add', but the operations are minus, plus, times"):
        (env := env_of(graph(3, ["add", "a", "b"], a=1, b=2))).labels(play(env))
    linked = graph(3, a=1, b=2)
    linked.add_edge("a", "b")
    for example in (linked, graph(1, a=None, b=2), graph(1)):
        with pytest.raises(InputError, match=r"test\[0\]: .* each node needs a value"):
            env_of(example)
    with pytest.raises(InputError, match="the graph has no answer"):
        env_of(graph(None, ["plus", "a", "b"], a=1, b=2))
    with pytest.raises(InputError, match="a DerivationEnv plays them"):
        ProblemEnv(env_of(graph(3, a=1, b=2)).problem)
