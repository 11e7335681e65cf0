from dataclasses import replace

import pytest

from tensegra import InputError
from tensegra.envs.program import ProgramEnv
from tensegra.jobs.conformance import check_observation


def reversed_relations(shown):
    return {"graph": replace(shown.graph, relation_names=shown.graph.relation_names[::-1])}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda shown: {"present": shown.present[:, 0]}, "present must be"),
        (lambda shown: {"features": shown.features.double()}, "features must be .* but is torch.float64"),
        (lambda shown: {"features": shown.features[..., :3]}, r"features must be .* but is .*, 3\]"),
        (lambda shown: {"keys": None}, "keys must be .* but is missing"),
        (lambda shown: {"graph": None}, r"graph must have .* but has \[\]"),
        (reversed_relations, r"but has \['third'"),
        (lambda shown: {"returns": None}, "returns is missing"),
    ],
)
def test_an_observation_that_departs_from_the_spec_is_named(mistake, message):
    class Mistaken(ProgramEnv):
        def observe(self, state):
            shown = super().observe(state)
            return replace(shown, **mistake(shown))

    check_observation("program", ProgramEnv())
    with pytest.raises(InputError, match=message):
        check_observation("mistaken", Mistaken())
