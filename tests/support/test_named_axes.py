from typing import Literal

import pytest
import torch
from beartype import beartype
from jaxtyping import Float, TypeCheckError
from named_axes import checked_once
from torch import Tensor

from tensegra.attention.shapes import check_range

ROW = torch.zeros(3)


@checked_once(typechecker=beartype)
def first(
    rows: list[Float[Tensor, " n"]], like: Float[Tensor, " n"], way: Literal["a"], keep: int
) -> Float[Tensor, " n"]:
    return rows[0][:keep]


@pytest.mark.parametrize(
    "wrong",
    [{"like": ROW[:2]}, {"like": ROW.long()}, {"like": None}, {"rows": [ROW[None]]}, {"way": "b"}, {"keep": 2}],
)
def test_a_call_that_passed_excuses_no_other(wrong):
    right = {"rows": [ROW], "like": ROW, "way": "a", "keep": 3}
    for call in (lambda given: first(**given), lambda given: first(*given.values())) * 2:
        assert call(right).equal(ROW)
        with pytest.raises(TypeCheckError):
            call(right | wrong)


def test_the_library_is_checked(pytestconfig):
    if not pytestconfig.option.jaxtyping_packages:
        pytest.skip("the checks of named axes are off")
    with pytest.raises(TypeCheckError):
        check_range("index", ROW, 3.0)
