"""Top-k, top-p and min-p keep just the ids that a sort of the whole vocabulary would keep."""

import numpy as np
import pytest

from gpt2asm._check.sampling import Prune

from .answers import expected
from .compare import matches, same_bits


def by_sorting(case):
    """The rule of release 0.1.0, whose seeded texts must stay as they are."""
    weights = case.inputs["weights"].copy()
    for row in weights:
        order = np.argsort(-row, kind="stable")
        count = case.top_k or len(row)
        if case.top_p:
            sums = np.cumsum(row[order[:count]], dtype=np.float64)
            count = np.searchsorted(sums, case.top_p * sums[-1]) + 1
        row[order[count:]] = 0
    return weights * (weights >= np.float32(case.min_p))


def given(row, **settings):
    case = Prune(1, len(row), **settings)
    case.inputs["weights"][0] = row
    return case


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize("ids", [1, 2, 15, 16, 17, 333])
def test_each_cut_and_all_together(backend, ids, ties):
    cuts = [
        {},
        *({"top_k": k} for k in {1, ids // 2, ids - 1} if k < ids),
        *({"top_p": p} for p in (5e-324, 0.5, 0.9, 1 - 2**-53)),
        *({"min_p": p} for p in (0.125, 1.0)),
        {"top_k": ids // 2, "top_p": 0.9, "min_p": 0.01},
    ]
    for number, settings in enumerate(cuts):
        case = Prune(3, ids, spread=(12, 1, 90)[(number + ids) % 3], ties=ties, **settings)
        same_bits(expected(case)["weights"], by_sorting(case), case)
        matches(backend, case, **expected(case))


@pytest.mark.parametrize("settings", [{"top_k": 50}, {"top_p": 0.9}, {"top_p": 0.999}], ids=str)
def test_a_whole_vocabulary(backend, settings):
    case = Prune(1, 50257, spread=40, **settings)
    matches(backend, case, weights=by_sorting(case))


@pytest.mark.parametrize(
    ("top_k", "top_p", "kept"),
    [(2, 0, [0, 2]), (4, 0, [0, 1, 2, 3]), (0, 0.75, [0, 2, 3]), (3, 0.6, [0, 2])],
)
def test_a_tie_keeps_its_lowest_ids(backend, top_k, top_p, kept):
    row = np.float32([0.5, 0.25, 1, 0.5, 0.25])
    wanted = row * np.isin(range(5), kept)
    matches(backend, given(row, top_k=top_k, top_p=top_p), weights=wanted[None])


def test_the_total_is_added_from_the_largest_weight_down(backend):
    """Then the small weights vanish, and the first reaches half of it. In any other order it would not."""
    row = np.float32([*[2.0**-54] * 200, 1, 0.5, 0.5])
    case = given(row, top_p=0.5)
    assert row.sum(dtype=np.float64) > 2
    assert np.flatnonzero(by_sorting(case)).tolist() == [200]
    matches(backend, case, weights=by_sorting(case))


def test_a_row_that_has_a_nan_is_left_alone(backend):
    case = Prune(2, 40, top_k=3)
    case.inputs["weights"][0, 7] = np.nan
    matches(backend, case, weights=np.stack([case.inputs["weights"][0], by_sorting(case)[1]]))
