import pytest
import torch

from tensegra.halting import Counter, ModelView


@pytest.fixture
def moment():
    """Build a view and a counter from lists. Fields left out are false or zero, and there are no modules."""

    def build(batch, *, training=False, device="cpu", **given):
        def field(name, default):
            return torch.as_tensor(given.pop(name, default), device=device)

        measures = {name: field(name, None) for name in ("belief_change", "expected_gain") if name in given}
        view = ModelView(
            is_done=field("is_done", torch.zeros(batch, dtype=torch.bool)),
            is_exploring=field("is_exploring", torch.zeros(batch, dtype=torch.bool)),
            matching_steps=field("model_steps", torch.zeros(batch, dtype=torch.long)),
            conclusions=field("conclusions", torch.zeros(batch, 0, dtype=torch.long)),
            **measures,
        )
        names = ("step", "matching_steps", "exploring_steps")
        counter = Counter(*(field(name, torch.zeros(batch, dtype=torch.long)) for name in names), training=training)
        assert not given, f"no such fields: {list(given)}"
        return view, counter

    return build
