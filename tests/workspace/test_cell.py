import torch

from tensegra.workspace.cell import WorkspaceCell


def test_the_update_is_a_gated_step_to_a_tanh():
    torch.manual_seed(0)
    cell, state, rows = WorkspaceCell(8), torch.randn(2, 5, 8), (20 * torch.randn(2, 5, 8)).requires_grad_()
    hidden = cell.expand(rows).relu()
    gate = cell.gate(hidden).sigmoid()
    plain, ours = (1 - gate) * state + gate * cell.proposal(hidden).tanh(), cell.update(state, rows)
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(result.sum(), rows) for result in (ours, plain)))
