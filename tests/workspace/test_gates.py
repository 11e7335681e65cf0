from itertools import product

import pytest
import torch

from tensegra.rollout import Episodes
from tensegra.workspace.gates import GlobalGate, LocalGate

READINESS, PRESENT = torch.tensor([[0.5, -1.0, 9.0]]), torch.tensor([[True, True, False]])
MASKS = {LocalGate: list(product([False, True], repeat=2)), GlobalGate: [(False, False), (True, False), (False, True)]}


@pytest.mark.parametrize("gate", MASKS)
def test_samples_probabilities_and_entropy_agree(gate):
    episodes = Episodes.range(20_000)
    many = gate(READINESS.expand(20_000, 3), PRESENT.expand(20_000, 3))
    samples = many.choose(lambda stream, shape: episodes.uniform(stream, 0, shape))
    masks = torch.tensor([[*mask, False] for mask in MASKS[gate]])
    log_p = torch.cat([gate(READINESS, PRESENT).log_prob(mask[None]) for mask in masks])
    assert log_p.exp().sum() == pytest.approx(1)
    torch.testing.assert_close((samples[:, None] == masks).all(2).float().mean(0), log_p.exp(), atol=0.015, rtol=0)
    assert gate(READINESS, PRESENT).entropy().item() == pytest.approx(-(log_p.exp() * log_p).sum().item())
    assert gate(READINESS, PRESENT).choose(None).tolist() == [[True, False, False]]


def test_a_global_gate_is_taught_that_any_ready_candidate_will_do():
    gate = GlobalGate(READINESS, PRESENT)
    either = gate.log_prob(PRESENT).exp()
    assert either.item() == pytest.approx(1 - gate.log_prob(torch.zeros_like(PRESENT)).exp().item())
