from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from attention_cases import SPELLINGS, Case, runner

from kestrelc.ir.evaluate import evaluate
from kestrelc.ir.evaluate_slots import evaluate_slots
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.passes.options import Options
from kestrelc.passes.pack import pack
from kestrelc.passes.pack.blocks import find_blocks
from kestrelc.passes.pack.layout import width
from kestrelc.passes.pack.shapes import Shape
from kestrelc.passes.pack.structure import Structure

EXACT_PASSES = (
    "recognize_softmax",
    "simplify",
    "fuse_chains",
    "calibrate",
    "replace_max",
    "mask_after_exp",
)


@cache
def fitted_graph(case):
    return case.compile(insecure=True).graphs["fit_polynomials"]


def error_in_shape(case, shape, rng):
    fitted = fitted_graph(case).rewrite()
    structure, arrays = Structure(fitted), case.draw(rng)
    (block,) = find_blocks(fitted, structure)
    spare, thrifty, copies = rng.integers([2, 2, 3]).tolist()
    shape = replace(shape, score_copies=copies, value_copies=2 - copies)
    bits = shape.row_bits + shape.block_bits + shape.head_bits + shape.lane_bits + spare
    packed = pack(fitted, structure, [(block, shape)], 1 << bits, bool(thrifty), Options())
    return np.abs(evaluate_slots(packed, arrays)["out"] - case.exact(arrays)).max()


@pytest.mark.parametrize("seed", range(30))
def test_every_pass_computes_attention(seed):
    case = Case.random(seed)
    compiled = case.compile(insecure=True)
    arrays = case.draw(np.random.default_rng(seed))
    exact, predicted = case.exact(arrays), compiled.executable.plan["predicted_error"]
    assert predicted <= 1e-3
    for name, graph in compiled.graphs.items():
        found = (evaluate if isinstance(graph, TensorGraph) else evaluate_slots)(graph, arrays)
        allowed = 1e-9 if name in ("parse", *EXACT_PASSES) else predicted
        assert np.abs(found["out"] - exact).max() <= allowed, name
    assert np.abs(runner(compiled.executable)(arrays)["out"] - exact).max() <= predicted


@pytest.mark.parametrize("seed", range(100, 108))
def test_attention_under_real_encryption(seed):
    """The evaluator also compares the engine's level and degree with the plan's at every step."""
    case = Case.random(seed)
    executable = case.compile(insecure=True).executable
    arrays = case.draw(np.random.default_rng(seed))
    error = np.abs(runner(executable, None)(arrays)["out"] - case.exact(arrays)).max()
    assert error <= executable.plan["predicted_error"]


@pytest.mark.parametrize("seed", range(210, 235))
def test_any_split_of_the_slots_is_right(seed):
    """The search takes the few splits that are fast here. Other shapes will take the others."""
    case, rng = Case.random(seed), np.random.default_rng(seed)
    fitted = fitted_graph(case)
    (block,) = find_blocks(fitted, Structure(fitted))

    def up_to(most):
        return int(rng.integers(most + 1))

    rows, keys = up_to(width(fitted.sizes.get(block.row, 1))), width(case.s)
    diagonal = up_to(min(rows, keys))
    heads = up_to(sum(width(fitted.sizes[axis]) for axis in block.heads))
    outside, lanes, giants = (
        diagonal == 0 and up_to(1),
        up_to(2),
        max(up_to(diagonal), up_to(diagonal)),
    )
    blocks, skewed = up_to(keys - diagonal), 0 < lanes <= giants and up_to(3) > 0
    pairs = up_to(case.d > 1), up_to(case.dv > 1)
    moves = not outside and up_to(1)
    shape = Shape(rows, diagonal, blocks, heads, lanes, giants, outside, skewed, *pairs, moves)
    assert error_in_shape(case, shape, rng) <= 1e-3


@pytest.mark.parametrize("seed", range(15))
def test_any_bands_are_right(seed):
    rng = np.random.default_rng(seed)
    case = replace(Case.random(seed), t=(6, 13, 16, 33)[seed % 4], s=(13, 16, 21)[seed % 3])
    if case.mask in ("none", "stripes") and case.t == case.s == 16:
        case = replace(case, mask="causal")
    fitted = fitted_graph(case)
    (block,) = find_blocks(fitted, Structure(fitted))
    rows, (heads, lanes, giants) = width(case.t), rng.integers(3, size=3).tolist()
    blocks = max(width(case.s) - rows, 0) + int(rng.integers(1, 4))
    heads = min(heads, sum(width(fitted.sizes[axis]) for axis in block.heads))
    skewed, pairs = 0 < lanes <= giants, (case.d > 1 and seed % 5 > 0, case.dv > 1 and seed % 7 > 0)
    band = block.outline.narrowest(1 << blocks)
    shape = Shape(rows, 0, blocks, heads, lanes, giants, 0, skewed, *pairs, band=band)
    assert error_in_shape(case, shape, rng) <= 1e-3


@pytest.mark.parametrize("spread", [3.0, 60.0])
@pytest.mark.parametrize("band", [0, 5])
@pytest.mark.parametrize(("giants", "skewed"), [(0, 0), (1, 0), (2, 1), (3, 1)])
def test_shifts_and_rounds_reach_the_right_lanes(giants, skewed, band, spread):
    case = Case(t=13, s=13, kv=3, d=8, dv=5, spread=spread)
    fitted = fitted_graph(case)
    (block,) = find_blocks(fitted, Structure(fitted))
    assert block.shifted
    assert bool(block.rounds) == (spread > 10)
    shape = Shape(4, 3, 1, 2, 2, giants, 0, skewed, 1, 1, band=band)
    assert error_in_shape(case, shape, np.random.default_rng(0)) <= 1e-3


def test_every_spelling_gives_the_same_work():
    plans = [Case(spelling=spelling).compile().executable.plan for spelling in SPELLINGS]
    assert len({(plan["levels"], plan["key_switches"]) for plan in plans}) == 1
