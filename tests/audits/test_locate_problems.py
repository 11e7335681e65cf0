"""The locate audit on problems: against a teacher, a table that a search finds, and known derivations."""

import random
from dataclasses import replace
from typing import Annotated

import networkx as nx
import pytest
import torch

from tensegra import InputError
from tensegra.agents import OracleAgent
from tensegra.attention import DensePointer
from tensegra.audits import LocateAudit
from tensegra.problems import DerivationEnv, Problem, ProblemEnv
from tensegra.rollout import Action, Contract, Decision, Episodes, Site
from tensegra.rollout.review import Repair
from tensegra.runs import Subject, run_audit
from tensegra.symbolic import Adds, Consumed
from tensegra.workspace import JointPolicy, LocalGate, Policy


def add(a: int, b: int) -> int:
    return a + b


def subtract(a: int, b: int) -> int:
    return a - b


def absorb(own: int, other: Consumed[int]) -> int:
    return own - other


def post(a: int, b: int) -> Annotated[int, Adds("posted")]:
    return a - b


def locate(env, agent, episodes=4, **options):
    return run_audit(LocateAudit(**options), Subject(env, agent, Episodes.range(episodes)))


def faults(findings):
    return {found["fault"] for found in findings.details.values()}


def formula(seed):
    """`#` subtracts the sum at `@` from a number. Nothing reads the node `spare`."""
    a, b, c = random.Random(seed).sample(range(1, 1000), 3)
    graph = nx.DiGraph()
    graph.add_nodes_from((name, {"symbol": "k", "value": value}) for name, value in zip("abc", (a, b, c), strict=True))
    for name, symbol, left, right in (("spare", "#", "a", "b"), ("sum", "@", "a", "b"), ("top", "#", "c", "sum")):
        graph.add_node(name, symbol=symbol)
        graph.add_edges_from([(name, left, {"relation": "left"}), (name, right, {"relation": "right"})])
    graph.nodes["top"]["answer"] = c - (a + b)
    return graph


def problem(draw, operations, **options):
    return Problem(operations, [draw(seed) for seed in range(20)], [draw(seed) for seed in range(20, 24)], **options)


class Habitual(OracleAgent):
    """Each symbol names one move, and commits it when its dry run shows that timing, if it has one."""

    def __init__(self, env, rules):
        self.env, self.rules = env, rules

    def act(self, state, memory, context):
        move, commit = torch.zeros(state.store.symbol.shape, dtype=torch.long), state.store.present & False
        for symbol, (name, timing) in self.rules.items():
            here = state.store.symbol == self.env.moves.symbols.index(symbol)
            move[torch.from_numpy(here)] = self.env.spec.operations.index(name)
            if timing is not None:
                commit |= here & state.offers.shows[..., self.env.menu.timings.index(timing)]
        return Decision(Action(move, move.new_zeros(*move.shape, 0), torch.from_numpy(commit)))


@pytest.fixture(scope="module")
def formulas():
    return ProblemEnv(problem(formula, [add, subtract]))


@pytest.mark.parametrize("order", ["left, right", "right, left"])
@pytest.mark.parametrize(
    ("rule", "fault"),
    [
        (("add(left, right)", "once"), "wrong_operation"),
        (("subtract(right, left)", "once"), "wrong_operand"),
        (("subtract(left, right)", None), "never_commits"),
    ],
)
def test_with_no_teacher_a_searched_derivation_is_the_reference(formulas, order, rule, fault):
    findings = locate(formulas, Habitual(formulas, {"@": (f"add({order})", "once"), "#": rule}))
    assert (faults(findings), findings.metrics["rescued"].mean) == ({fault}, 1)
    assert findings.notes["search"]["derived"] == 4
    # The same mistake came earlier at the spare node, where it did no harm.
    assert {found["name"].partition(":")[0] for found in findings.details.values()} == {"#[top]"}


@pytest.mark.parametrize("order", ["left, right", "right, left"])
def test_of_two_right_tables_the_agents_own_is_the_reference(formulas, order):
    class Tiring(Habitual):
        def act(self, state, memory, context):
            action = super().act(state, memory, context).action
            awake = torch.tensor([example.origin != "test[0]" for example in state.examples])
            return Decision(replace(action, commit=action.commit & awake[:, None]))

    rules = {"@": (f"add({order})", "once"), "#": ("subtract(right, left)", "once")}
    found = locate(formulas, Tiring(formulas, rules)).details[0]
    assert (found["fault"], found["oracle"]) == ("never_commits", f"add({order})")


@pytest.mark.parametrize("order", ["left, right", "right, left"])
def test_to_name_a_move_that_does_the_same_is_no_error(formulas, order):
    findings = locate(formulas, Habitual(formulas, {"@": (f"add({order})", None)}))
    assert {(found["fault"], *found["repairs"]) for found in findings.details.values()} == {("never_commits", "commit")}


def side_by_side(seed):
    """`top` adds what `#` and `@` come to. Those two fall due together, and `#` is read first."""
    graph = formula(seed)
    graph.remove_node("top")
    a, b = (graph.nodes[name]["value"] for name in "ab")
    graph.add_node("top", symbol="T", answer=(a - b) + (a + b))
    graph.add_edges_from([("top", "spare", {"relation": "left"}), ("top", "sum", {"relation": "right"})])
    return graph


@pytest.fixture(scope="module")
def parallel():
    def teacher(graph):
        due = [node for node in graph if graph[node] and graph.nodes[node]["value"] is None]
        due = [node for node in due if all(graph.nodes[read]["value"] is not None for read in graph[node])]
        return {node: (subtract if node == "spare" else add, *graph[node]) for node in due}

    return ProblemEnv(problem(side_by_side, [add, subtract], teacher=teacher))


def test_of_unlike_errors_at_one_microstep_only_the_first_nodes_repair_counts(parallel):
    rules = {"#": ("subtract(right, left)", "once"), "@": ("subtract(left, right)", "once")}
    findings = locate(parallel, Habitual(parallel, rules | {"T": ("add(left, right)", "once")}))
    assert (faults(findings), findings.metrics["same_microstep"].mean) == ({"wrong_operand"}, 1)
    # The other repair mends `@`, which is as much to blame, and leaves the first error where it was.
    assert (findings.metrics["control/other_repair"].mean, findings.metrics["control/other_repair"].n) == (0, 4)


@pytest.mark.parametrize(("sign", "fault"), [(1, "wrong_operation"), (0, "unexplained")])
def test_a_move_behind_a_shut_gate_is_to_blame_only_if_the_outcome_turns_on_it(sign, fault):
    def scaled(a: int, b: int) -> int:
        return sign * a * b

    def draw(seed):
        graph = formula(seed)
        graph.nodes["top"]["answer"] = scaled(*(graph.nodes["c"]["value"], sum(graph.nodes[n]["value"] for n in "ab")))
        return graph

    def teacher(graph):
        due = "sum" if graph.nodes["sum"]["value"] is None else "top"
        return {} if graph.nodes[due]["computed"] else {due: (add if due == "sum" else scaled, *graph[due])}

    env = ProblemEnv(problem(draw, [add, subtract, scaled], teacher=teacher))
    findings = locate(env, Habitual(env, {"@": ("subtract(left, right)", None)}))
    assert (faults(findings), findings.metrics["rescued"].mean) == ({fault}, 0)
    assert all(one.get("proposal_only", True) for one in findings.details.values())


@pytest.mark.parametrize(("liked", "right"), [("add(left, right)", True), ("subtract(left, right)", False)])
def test_a_resting_node_that_is_made_to_commit_makes_its_own_favourite_call(formulas, liked, right):
    class Resting(Habitual):
        sites = (Site.POLICY,)

        def act(self, state, memory, context):
            present = torch.from_numpy(state.store.present)
            logits = torch.zeros(*present.shape, len(formulas.spec.operations))
            logits[..., 0], logits[..., formulas.spec.operations.index(liked)] = 2, 1
            gate = LocalGate(-present.float(), present)
            policy = Policy(present, logits, torch.zeros(logits.shape[2], 0, dtype=torch.bool), gate)
            return Decision(context.site(Site.POLICY, policy).choose()[0], policy=policy)

    found = locate(formulas, Resting(formulas, {})).details[0]
    assert found["repairs"]["commit"]["accepted"] == right
    assert found["fault"] == ("never_commits" if right else "wrong_operation")


def test_to_name_a_move_and_wait_for_its_dry_run_is_no_deviation(parallel):
    rules = {"#": ("subtract(left, right)", "once"), "@": ("add(left, right)", "once")}
    found = locate(parallel, Habitual(parallel, rules | {"T": ("subtract(left, right)", "once")})).details[0]
    assert found["first_deviation"] == found["microstep"] == 2


def test_a_commit_before_the_error_does_not_show_that_the_gate_opens():
    def teacher(graph):
        if not graph.nodes["sum"]["computed"]:
            return {"sum": (add, "a", "b"), "top": (add, "c", "c")}
        done = graph.nodes["top"]["value"] == graph.nodes["top"]["answer"]
        return {} if done else {"top": (subtract, "c", "sum")}

    env = ProblemEnv(problem(formula, [add, subtract], teacher=teacher))
    rules = {"@": ("add(left, right)", "once"), "#": ("add(left, left)", "once")}
    found = locate(env, Habitual(env, rules)).details[0]
    assert (found["fault"], found["microstep"], found["proposal_only"]) == ("wrong_operation", 2, True)


@pytest.fixture(scope="module")
def pointed():
    """Node 0 must copy its second least neighbour, which only a pointer can name. That is node 2."""

    def copy(a: int) -> int:
        return a

    def star(seed):
        graph = nx.DiGraph(nx.star_graph(4 + seed % 2).edges)
        graph.add_nodes_from((node, {"symbol": "k", "value": seed + node}) for node in graph[0])
        graph.add_node(0, symbol="T", answer=seed + 2)
        return graph

    def teacher(graph):
        return {} if graph.nodes[0]["computed"] else {0: (copy, 2)}

    return ProblemEnv(problem(star, [copy], teacher=teacher, pointers=True))


class Pointing(Habitual):
    """Its first node points at node 2. It makes the move that it has for the microstep, and else it rests."""

    sites = (Site.POLICY,)

    def act(self, state, memory, context):
        present, names = torch.from_numpy(state.store.present), self.env.spec.operations
        logits, gate = torch.zeros(*present.shape, len(names)), -torch.ones(present.shape)
        logits[..., 0], logits[:, 0, names.index("chosen copy(neighbour)")] = 2, 1
        if context.microstep in self.rules:
            logits[:, 0, names.index(self.rules[context.microstep])], gate[:, 0] = 3, 1
        pointer = DensePointer(torch.eye(present.shape[1])[2].expand(*present.shape, 1, -1))
        takes = torch.tensor(self.env.spec.arities)[:, None] > 0
        policy = Policy(present, logits, takes, LocalGate(gate, present), pointer)
        return Decision(context.site(Site.POLICY, policy).choose()[0])


@pytest.mark.parametrize(
    ("commits", "fault"),
    [({}, "never_commits"), ({0: "chosen copy(neighbour)", 1: "least copy(neighbour)"}, "needless_commit")],
)
def test_a_repair_never_makes_a_call_that_points_nowhere(pointed, commits, fault):
    findings = locate(pointed, Pointing(pointed, commits))
    assert (faults(findings), findings.metrics["rescued"].mean) == ({fault}, 1)


class Fickle(Habitual):
    """From the second microstep on, it has other rules."""

    def __init__(self, env, rules, later):
        self.first, self.later = Habitual(env, rules), Habitual(env, rules | later)

    def act(self, state, memory, context):
        return (self.later if context.microstep else self.first).act(state, memory, context)


@pytest.mark.parametrize(
    ("later", "fault"),
    [(("add(left, right)", None), "never_commits"), (("add(left, right)", "once"), "wrong_operation")],
)
def test_a_right_move_that_was_given_up_is_committed_while_it_is_the_agents_own(parallel, later, fault):
    rules = {"#": ("subtract(left, right)", None)} | dict.fromkeys("@T", ("add(left, right)", "once"))
    findings = locate(parallel, Fickle(parallel, rules, {"#": later}))
    assert {(one["fault"], one["sooner"]) for one in findings.details.values()} == {(fault, later[1] is None)}


def test_where_no_table_reaches_the_answers_it_says_so():
    def noisy(seed):
        graph = formula(seed)
        graph.nodes["top"]["answer"] = 10**6 + seed
        return graph

    env = ProblemEnv(problem(noisy, [add]))
    findings = locate(env, Habitual(env, {}), search_effort=1e-4)
    assert {found["why"] for found in findings.details.values()} == {"no right derivation is known"}
    assert "a derivation for only 0 of them: raise audit.search_effort" in findings.verdict


def test_with_no_executor_there_is_nothing_to_repair():
    env = ProblemEnv(problem(formula, [add, subtract]), executor=False)
    with pytest.raises(InputError, match="no oracle, and no derivation"):
        locate(env, Habitual(env, {}))


def chain(seed):
    a, b, c, d = random.Random(seed).sample(range(1, 1000), 4)
    graph = nx.path_graph(4, nx.DiGraph)
    graph.add_nodes_from((at, {"symbol": "xyxk"[at], "value": value}) for at, value in enumerate((a, b, c, d)))
    graph.nodes[0]["answer"] = a - (b - (c - d))
    return graph


ABSORB = "absorb(self, neighbour)"


@pytest.mark.parametrize(
    ("rule", "fault", "sooner"),
    [
        ((ABSORB, None), "never_commits", False),
        (("rest", "once"), "wrong_operation", True),  # It commits once it has been shown a dry run.
        (("rest", None), "never_binds", False),  # Neither the move nor the gate will do alone.
    ],
)
def test_a_node_that_is_consumed_while_idle_is_blamed_and_not_its_consumer(rule, fault, sooner):
    def teacher(graph):
        return {node: (absorb, node, *graph[node]) for node in graph if graph[node]}

    env = ProblemEnv(problem(chain, [absorb], teacher=teacher))
    findings = locate(env, Habitual(env, {"x": (ABSORB, "once"), "y": rule, "absorb": (ABSORB, "once")}))
    assert {(one["fault"], one["candidate"], one["rescued"], one["sooner"]) for one in findings.details.values()} == {
        (fault, 1, True, sooner)
    }


def test_a_graph_may_grow():
    def posting(seed):
        graph = formula(seed).subgraph(["a", "b", "spare"]).copy()
        graph.add_node("reader", symbol="R", answer=2 * (graph.nodes["a"]["value"] - graph.nodes["b"]["value"]))
        graph.add_edge("spare", "reader", relation="posted")
        return graph

    def teacher(graph):
        if not graph.nodes["spare"]["computed"]:
            return {"spare": (post, "a", "b")}
        return {} if graph.nodes["reader"]["computed"] else {"reader": (add, *[*graph["reader"]] * 2)}

    env = ProblemEnv(problem(posting, [add, post], teacher=teacher))
    double = "add(posted#1, posted#1)"
    findings = locate(env, Habitual(env, {"#": ("post(right, left)", "once"), "R": (double, "once")}))
    assert (faults(findings), findings.metrics["rescued"].mean) == ({"wrong_operand"}, 1)


class Reciting:
    """Makes the moves that it is given, as `(operation, left, right)` by microstep. Once it is past them, the last."""

    contract, sites = Contract(inputs=()), ()

    def __init__(self, env, moves):
        self.moves = [(env.spec.operations.index(name), *operands) for name, *operands in moves]

    def act(self, observation, memory, context):
        operation, *operands = self.moves[min(context.microstep, len(self.moves) - 1)]
        shape = observation.present.shape
        return Decision(
            Action(torch.full(shape, operation), torch.tensor(operands).expand(*shape, 2), torch.ones(shape) > 0)
        )


def sums(answer, derivation):
    def graph(answer, *values, derivation=None):
        made = nx.DiGraph(answer=answer, derivation=derivation)
        made.add_nodes_from((name, {"symbol": "n", "value": value}) for name, value in zip("abc", values, strict=True))
        return made

    train = [graph(n + 1, n, 1, 0) for n in range(2, 6)]
    return DerivationEnv(Problem([add, subtract], train, [graph(answer, 100, 20, 3, derivation=derivation)]))


ONE_STEP, TWO_STEPS = (80, ["subtract", "a", "b"]), (83, ["add", ["subtract", "a", "b"], "c"])


@pytest.mark.parametrize(
    ("question", "moves", "fault"),
    [
        (ONE_STEP, [("answer add", 1, 2)], "wrong_operation"),
        (ONE_STEP, [("answer subtract", 2, 1)], "wrong_operand"),
        (ONE_STEP, [("answer subtract", 1, 3)], "wrong_operand"),
        (ONE_STEP, [("subtract", 1, 2), ("answer add", 4, 3)], "never_stops"),
        (TWO_STEPS, [("answer subtract", 1, 2), ("answer add", 4, 3)], "premature_readiness"),
        (TWO_STEPS, [("answer add", 1, 2), ("answer add", 4, 3)], "skipped_step"),
        (TWO_STEPS, [("answer add", 1, 2)], "unexplained"),  # The step is supplied, and that does not rescue it.
        ((7919, None), [("answer add", 1, 2)], "unexplained"),
    ],
)
def test_one_part_of_a_derivations_move_is_repaired(question, moves, fault):
    env = sums(*question)
    assert faults(locate(env, Reciting(env, moves), 1)) == {fault}


@pytest.mark.parametrize(
    ("given_b_then_c", "repaired"),
    [("answer add", ("answer add", 2, 3)), ("answer subtract", ("answer subtract", 3, 2))],
)
def test_each_right_value_of_the_part_is_tried_and_the_agent_chooses_the_rest(given_b_then_c, repaired):
    env = sums(23, ["add", "b", "c"])
    state, names = env.reset(Episodes.range(1)), env.spec.operations
    moves = torch.zeros(1, state.rows, state.rows, len(names))
    liked = [(given_b_then_c, 2, 3), ("answer subtract", 3, 2), ("answer subtract", 1, 2)]
    for liking, (name, left, right) in enumerate(liked, 1):
        moves[0, left, right, names.index(name)] = liking
    nodes = torch.arange(state.rows)[None]
    policy = JointPolicy.of(moves, nodes < 4, nodes == 0)
    action = env.repaired(state, policy.choose()[0], Repair.OPERANDS, policy)
    assert (names[action.operation[0, 0]], *action.operands[0, 0].tolist()) == repaired
