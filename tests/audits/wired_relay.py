"""A relay whose circuit is wired by hand, as an environment with an agent and as a task with a predictor.

Row 0 is asked for a bit. At microstep 0, rows 1 and 2 both show it. Row 0 reads row 1 through the head `tells` and row
2 through the head `echoes`, and keeps both in its state. At microstep 2 it answers from the first alone. So row 2 and
`echoes` hold the answer as plainly as the circuit does, and nothing uses them. Episodes have 3 to 6 rows, and padding
is filled with a large value.
"""

from dataclasses import replace

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from tensegra.attention import StructuralAttention
from tensegra.batches import batched
from tensegra.rollout import Contract, Decision, Examples, Observation, Spec, Transition, Twins, with_rows
from tensegra.workspace import Policy
from tensegra.workspace.gates import OpenGate

ASKED_AT, PADDING = 2, 1000.0


@batched
class State:
    bit: torch.Tensor
    rows: torch.Tensor
    clock: torch.Tensor
    right: torch.Tensor


class Relay:
    """Features are the bit as ±1, and whether it is asked for. Only so many episodes have a twin that differs."""

    spec = Spec(features=2, operations=("zero", "one"))

    def __init__(self, flipped=10**9):
        self.flipped = flipped

    def reset(self, episodes):
        bit = (episodes.uniform("bit") < 0.5).long()
        return State(bit, 3 + episodes.index % 4, torch.zeros_like(bit), torch.zeros(len(bit)))

    def observe(self, state):
        present = torch.arange(int(state.rows.max())) < state.rows[:, None]
        features = torch.zeros(*present.shape, 2)
        features[:, 1:3, 0] = ((2 * state.bit - 1) * (state.clock == 0))[:, None]
        features[:, 0, 1] = state.clock == ASKED_AT
        return Observation(features.masked_fill(~present[..., None], PADDING), present)

    def step(self, state, action):
        over = state.clock == ASKED_AT
        right = (over & (action.operation[:, 0] == state.bit)).float()
        return Transition(replace(state, clock=state.clock + 1, right=right), right, over, over & False)

    def metrics(self, state):
        return {"success": state.right}

    def twins(self):
        def source(episodes):
            state = self.reset(episodes)
            return replace(state, bit=state.bit ^ (episodes.index < self.flipped))

        return Twins(self, source)


class RelayTask:
    spec = Relay.spec

    def examples(self, episodes):
        state = Relay().reset(episodes)
        return Examples(Relay().observe(state), state.bit)

    def losses(self, prediction, targets):
        return {"bit": cross_entropy(prediction, targets)}

    def scores(self, prediction, targets):
        return {
            "success": prediction.argmax(1) == targets,
            "utility": -cross_entropy(prediction, targets, reduction="none"),
        }


class Wired(nn.Module):
    """`gain` saturates the answer. With `spare`, either head is enough. `cut` stops the gradient at the state."""

    contract, sites = Contract(()), ("tokens", "workspace", "policy")

    def __init__(self, gain=1.0, *, spare=False, cut=False):
        super().__init__()
        self.gain, self.cut, self.answer = gain, cut, torch.tensor([1.0, float(spare)])
        self.attention = StructuralAttention(2, 2, ("tells", "echoes"), hard=True, dedicated=True)
        with torch.no_grad():  # Each head's value is channel 0, and head h writes channel h.
            self.attention.qkv.weight.zero_()[2::3, 0] = 1
            self.attention.qkv.bias.zero_()
            self.attention.output.weight.copy_(torch.eye(2))

    def read(self, tokens, present):
        batch, rows = present.shape
        relations = torch.zeros(batch, 2, rows, rows)
        relations[:, 0, 0, 1] = relations[:, 1, 0, 2] = 1
        relations += torch.diag_embed(~present)[:, None]  # Padding reads itself, so its heads are large too.
        binding = torch.eye(rows).expand(batch, -1, -1)
        return self.attention(tokens, query_binding=binding, key_binding=binding, relations=relations)

    def logits(self, state):
        lean = 4 * torch.tanh(self.gain * state @ self.answer)
        return torch.stack([-lean, lean], -1)

    def act(self, observation, memory, context):
        present = observation.present
        read = self.read(context.site("tokens", observation.features), present)
        state = context.site("workspace", read if memory is None else memory + read)
        logits = self.logits(state.detach() if self.cut else state) * (observation.features[..., 1:] == 1)
        policy = Policy(present, logits, torch.zeros(2, 0, dtype=torch.bool), OpenGate(logits[..., 0], present))
        policy = context.site("policy", policy)
        return Decision(policy.choose()[0], state, policy=policy)

    def predict(self, inputs):
        with with_rows(inputs.present):
            return self.logits(self.read(inputs.features, inputs.present)[:, 0])
