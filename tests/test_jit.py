"""Traced kernels, against torch."""

import math

import pytest
import torch

from tensegra.jit.compiler import launch


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exp_is_good_to_two_ulps_down_to_the_smallest_normal_number(dtype):
    def kernel(code, first, last, x):
        for at in code.range(first, last):
            x.out[at] = x.given[at].exp()

    limits = torch.finfo(dtype)
    given = torch.linspace(0.999 * math.log(limits.tiny), 0, 10_001, dtype=dtype)
    given = torch.cat([given, given.new_tensor([-1e4, limits.min, -math.inf, math.nan])])
    launch(kernel, len(given), 1, given=given, out=(out := torch.empty_like(given)))
    torch.testing.assert_close(out, given.double().exp().to(dtype), atol=0, rtol=2 * limits.eps, equal_nan=True)


@pytest.mark.parametrize("width", [1, 7, 24])
def test_a_slice_of_any_width_is_summed_and_written_without_touching_its_neighbours(width):
    def kernel(code, first, last, x):
        for row in code.range(first, last):
            x.rows[row, 1:-1] *= x.rows[row, 1:-1].sum()

    rows = torch.randn(3, width + 2)
    expected = torch.cat([rows[:, :1], rows[:, 1:-1] * rows[:, 1:-1].sum(1, keepdim=True), rows[:, -1:]], 1)
    launch(kernel, 3, 1, rows=rows)
    torch.testing.assert_close(rows, expected)


def test_python_cannot_branch_on_a_traced_value():
    with pytest.raises(TypeError, match=r"code\.when"):
        launch(lambda code, first, last, x: bool(first < last), 1, 1)
