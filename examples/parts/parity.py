"""An environment of one's own. In this folder: `tensegra train env._target_=parity.Parity +env.bits=4`."""

import torch
from torch.nn.functional import one_hot

from tensegra.rollout import Labels, Observation, Spec, Transition


class Parity:
    """Bits arrive one at a time. After the last, say whether their sum is odd."""

    spec = Spec(features=2, operations=("even", "odd"))

    def __init__(self, bits: int = 3):
        self.bits = bits

    def reset(self, episodes):
        bits = (episodes.uniform("bits", shape=(self.bits,)) < 0.5).long()
        return {"bits": bits, "seen": torch.zeros_like(bits[:, :1]), "right": torch.zeros(len(bits), dtype=torch.bool)}

    def observe(self, state):
        bit = state["bits"].gather(1, state["seen"].clamp(max=self.bits - 1))
        return Observation(one_hot(bit, 2).float(), present=torch.ones_like(bit, dtype=torch.bool))

    def step(self, state, action):
        last = state["seen"][:, 0] == self.bits - 1
        right = last & (action.operation[:, 0] == state["bits"].sum(1) % 2)
        state = {**state, "seen": state["seen"] + 1, "right": right}
        return Transition(state, reward=right.float(), terminated=last, truncated=torch.zeros_like(last))

    def metrics(self, state):
        return {"success": state["right"]}

    def labels(self, state):
        """The teacher: the parity so far."""
        odd = state["bits"].cumsum(1).gather(1, state["seen"].clamp(max=self.bits - 1)) % 2
        return Labels(odd, operands=odd.new_zeros(len(odd), 1, 0), ready=torch.ones_like(odd, dtype=torch.bool))
