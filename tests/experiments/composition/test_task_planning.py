"""Plans over a graph, against expectimax over every history."""

import math

import pytest
import torch

from tensegra import InputError
from tensegra.experiments.composition.planner.task_graph import TaskGraph
from tensegra.experiments.composition.planner.task_sequence import TaskModel, plan_tasks

# Action 0 looks, with two answers; action 1 buys a tool that later tasks keep; actions 2 and 3 end the task.
# Nodes 0 to 2 are before looking and after each answer, and 3 to 5 the same with the tool. 6 and 7 are the endings.
NO = [-1, -1]
SUCCESSOR = torch.tensor(
    [
        [[1, 2], [3, -1], [6, -1], [-1, 6]],
        [NO, [4, -1], [6, -1], [6, -1]],
        [NO, [5, -1], [6, -1], [6, -1]],
        [[4, 5], NO, [7, -1], [7, -1]],
        [NO, NO, [7, -1], [7, -1]],
        [NO, NO, [7, -1], [7, -1]],
    ]
)
CHANCE = torch.tensor([[1, 2], [0, 0], [0, 0], [0, 0]]).expand(6, -1, -1)
PAYOFF = torch.tensor([[0, 1, 2, 3]] * 3 + [[4, 1, 5, 6]] * 3)
STARTS = torch.tensor([0, 3])


def random_model(rows, hidden=3, regimes=2):
    torch.manual_seed(0)
    yes = torch.rand(rows, hidden, dtype=torch.double)
    payoff = 4 * torch.randn(rows, 7, hidden, dtype=torch.double)
    payoff[:, [0, 1, 4]] = -payoff[:, [0, 1, 4]].abs() / 8
    draw = (2 * torch.randn(rows, hidden, regimes, dtype=torch.double)).softmax(1)
    regime = torch.randn(rows, regimes, dtype=torch.double).softmax(1)
    return TaskModel(torch.stack([torch.ones_like(yes), yes, 1 - yes], 1), payoff, draw, regime)


def expectimax(model, row, node, joint, left):
    """Each action's value, weighted by `joint`: P(the history, the hidden value, the regime)."""
    chance, payoff, draw = (table[row].numpy() for table in (model.chance, model.payoff, model.draw))
    successors, entries, payoffs = SUCCESSOR.tolist(), CHANCE.tolist(), PAYOFF.tolist()

    def values(node, joint, left):
        for targets, branches, reward in zip(successors[node], entries[node], payoffs[node], strict=True):
            total = payoff[reward] @ joint.sum(1) if max(targets) >= 0 else -math.inf
            for target, entry in zip(targets, branches, strict=True):
                after = joint * chance[entry][:, None]
                if 0 <= target < 6:
                    total += max(values(target, after, left))
                elif target >= 6 and left > 1:
                    total += sum(max(values(3 * (target - 6), draw * shown, left - 1)) for shown in after)
            yield total

    return torch.tensor(list(values(node, joint.numpy(), left))) / joint.sum()


@pytest.mark.parametrize(("node", "answer"), [(0, 0), (2, 2), (4, 1)])
def test_beliefs_and_free_energies_are_those_of_expectimax(node, answer):
    graph, model = TaskGraph(SUCCESSOR, CHANCE, PAYOFF, STARTS), random_model(4)
    revealed, left = torch.tensor([[0, 0, 0], [2, 0, 1], [0, 1, 0], [0, 0, 3]]), torch.tensor([3, 1, 2, 2])
    plan, nodes = plan_tasks(graph, model, revealed, left, resolution=1e-9), torch.full((4,), node)
    belief = plan.belief(nodes)
    free_energy = plan.free_energy(graph, nodes, belief)
    for row in range(4):
        regime = model.regime[row] * (model.draw[row] ** revealed[row, :, None]).prod(0)
        joint = model.draw[row] * regime * model.chance[row, answer, :, None]
        torch.testing.assert_close(belief[row], joint.sum(1) / joint.sum())
        torch.testing.assert_close(free_energy[row], -expectimax(model, row, node, joint, int(left[row])))


def test_merging_near_beliefs_changes_the_values_little():
    graph, model = TaskGraph(SUCCESSOR, CHANCE, PAYOFF, STARTS), random_model(16)
    revealed, left = torch.zeros(16, 3, dtype=torch.long), torch.full((16,), 6)
    exact, merged = (plan_tasks(graph, model, revealed, left, resolution).returns for resolution in (1e-9, 0.1))
    assert 0 < (exact - merged).abs().mean() < 0.01 * exact.abs().mean()


def test_flops_count_a_backup_for_each_way_that_a_task_can_begin():
    graph, revealed = TaskGraph(SUCCESSOR, CHANCE, PAYOFF, STARTS), torch.zeros(2, 3, dtype=torch.long)
    plan = plan_tasks(graph, random_model(2), revealed, torch.tensor([1, 2]), resolution=1e-9)
    # 17 available actions have 19 branches. A second task begins after each of the 3 hidden values.
    assert plan.flops.tolist() == [2 * 3 * (19 + backups * (19 + 17)) for backups in (1, 1 + 3)]


def test_a_cycle_and_a_missing_node_are_refused():
    for target, message in ((0, "no cycle"), (8, "below 8")):
        successor = SUCCESSOR.clone()
        successor[1, 0, 0] = target
        with pytest.raises(InputError, match=message):
            TaskGraph(successor, CHANCE, PAYOFF, STARTS)
