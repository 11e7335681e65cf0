"""A circuit that is wired by hand, with two decoys and a dormant direction."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from tensegra.batches import batched
from tensegra.rollout import (
    FALSE_TRUE,
    Contract,
    Decision,
    Examples,
    Labels,
    Observation,
    Site,
    Spec,
    Tap,
    Transition,
    Variable,
)
from tensegra.workspace import Policy
from tensegra.workspace.gates import OpenGate

ROWS, NOISE, WIDTH = 3, 9, 12
# The workspace's directions, which are no axes of it.
DIRECTIONS = torch.linalg.qr(torch.randn(WIDTH, WIDTH, generator=torch.Generator().manual_seed(0))).Q
CIRCUIT, KEY, DECOY = DIRECTIONS[:3]


@batched
class Switches:
    bit: Tensor
    key: Tensor
    noise: Tensor
    unseen: Tensor
    clock: Tensor
    right: Tensor


class SwitchEnv:
    """Each row is shown a bit and a key once, and three microsteps later must say whether they differ."""

    spec = Spec(features=2 + NOISE, operations=("same", "differ"))

    def __init__(self, share_true=0.5):
        self.share_true = share_true

    def reset(self, episodes):
        bit, key, unseen = (episodes.uniform(name, shape=(ROWS,)) for name in ("bit", "key", "unseen"))
        noise, clock = episodes.uniform("noise", shape=(ROWS, NOISE)) * 2 - 1, torch.zeros_like(episodes.index)
        return Switches(bit < self.share_true, key < 0.5, noise, unseen < 0.5, clock, clock.bool())

    def observe(self, state):
        features = torch.cat([torch.stack([state.bit, state.key], 2) * 2.0 - 1, state.noise], 2)
        return Observation(features * (state.clock == 0)[:, None, None], torch.ones_like(state.bit))

    def step(self, state, action):
        asked = state.clock == 3
        right = asked & (action.operation == state.bit ^ state.key).all(1)
        return Transition(replace(state, clock=state.clock + 1, right=right), right.float(), asked, asked & False)

    def metrics(self, state):
        return {"success": state.right}

    def variables(self):
        def assign(field):
            return lambda state, new: replace(state, **{field: getattr(state, field).where(new.isnan(), new > 0)})

        return {
            "bit": Variable(lambda state: state.bit, FALSE_TRUE, assign("bit")),
            "unseen": Variable(lambda state: state.unseen, FALSE_TRUE, assign("unseen")),
            "level": Variable(lambda state: state.noise[..., 0].mean(1).numpy()),
        }


class SwitchOracleEnv(SwitchEnv):
    def labels(self, state):
        return Labels((state.bit ^ state.key).long(), torch.zeros(*state.bit.shape, 0).long(), state.bit | True)


class Wired(nn.Module):
    """The bit is used through `CIRCUIT` of the workspace, which is carried on, and through the head `carrier`.

    It is also written, louder, where nothing reads it: along `DECOY`, in the head `decoy`, and in the first channel of
    `aside`. The second channel of `aside` is dormant: it is read, and always zero.
    """

    contract = Contract(inputs=("token features",))
    sites = (Site.WORKSPACE,)

    def __init__(self):
        super().__init__()
        self.embed, self.aside = (nn.Linear(2 + NOISE, WIDTH, bias=False) for _ in range(2))
        self.head_output = Tap(heads=["carrier", "decoy"])
        self.embed.weight.data = torch.cat([(CIRCUIT + 5 * DECOY)[None], KEY[None], DIRECTIONS[3:]]).T
        self.aside.weight.data = torch.zeros(WIDTH, 2 + NOISE)
        self.aside.weight.data[0, 0], self.aside.weight.data[3:, 2:] = 3, torch.eye(NOISE)

    def forward(self, features, memory, site):
        state = site(Site.WORKSPACE, self.embed(features) + memory)
        noise = state @ DIRECTIONS[3:].T
        heads = [torch.cat([(state @ one)[..., None], noise], 2) for one in (CIRCUIT, DECOY)]
        return state, self.head_output(torch.stack(heads, 2))[:, :, 0, 0]

    def act(self, observation, memory, context):
        state, first = memory or (0, observation.features)
        state, bit = self(observation.features, state, context.site)
        differ = -4 * (bit + self.aside(first)[..., 1]).tanh() * (state @ KEY)
        present = observation.present
        logits, takes = torch.stack([0 * differ, differ], 2), torch.zeros(2, 0, dtype=torch.bool)
        policy = Policy(present, logits, takes, OpenGate(0 * differ, present))
        return Decision(policy.choose()[0], (state, first), policy=policy)


class BitTask:
    """Name each row's bit, with no loop."""

    spec = SwitchEnv.spec

    def examples(self, episodes):
        state = SwitchEnv().reset(episodes)
        return Examples(SwitchEnv().observe(state).features, state.bit)

    def losses(self, prediction, targets):
        return {"bit": nn.functional.binary_cross_entropy_with_logits(prediction, targets.float())}

    def scores(self, prediction, targets):
        return {"utility": ((prediction > 0) == targets).all(1)}

    def variables(self):
        return {"bit": Variable(lambda examples: examples.targets, FALSE_TRUE)}


class WiredPredictor(Wired):
    def predict(self, inputs):
        return self(inputs, 0, lambda site, value: value)[1]
