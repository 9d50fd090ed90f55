"""Random tensor programs, packed into few slots so that tiles, padding and junk all come up."""

import numpy as np
import pytest

from kestrelc.frontend import parse_source
from kestrelc.ir.evaluate import evaluate, largest_difference
from kestrelc.ir.evaluate_slots import evaluate_slots, replies
from kestrelc.ir.placement import locate, read
from kestrelc.passes.approximate.budget import budget_error
from kestrelc.passes.approximate.budget.gains import gains_of
from kestrelc.passes.approximate.calibrate import calibrate
from kestrelc.passes.approximate.fit_polynomials import fit_polynomials
from kestrelc.passes.approximate.fuse_chains import fuse_chains
from kestrelc.passes.approximate.mask_after_exp import mask_after_exp
from kestrelc.passes.approximate.recognize_softmax import recognize_softmax
from kestrelc.passes.approximate.replace_max import replace_max
from kestrelc.passes.approximate.simplify import simplify
from kestrelc.passes.checks.verify import verify
from kestrelc.passes.options import Options
from kestrelc.passes.planning.search import Variant
from kestrelc.passes.schedule import finish, without_bootstraps

INPUTS = {"x": "td", "y": "sd", "z": "htd", "u": "s"}


class Writer:
    def __init__(self, rng):
        self.rng, tokens = rng, int(rng.integers(1, 9))
        self.sizes = {"t": tokens, "s": tokens} | {a: int(rng.integers(1, 7)) for a in "dhn"}
        self.values = {name: set(axes) for name, axes in INPUTS.items()}
        self.lines = [f"axis {axis} = {size}" for axis, size in self.sizes.items()]
        self.lines += [f"input {name}[{', '.join(axes)}]" for name, axes in INPUTS.items()]
        self.lines.append("public keep[s]")

    def pick(self, choices):
        return sorted(choices)[self.rng.integers(len(choices))]

    def constant(self, axes):
        return (
            f"sin(1{''.join(f' + {self.rng.integers(1, 99)} * {a} * {a}' for a in sorted(axes))})"
        )

    def step(self):
        names = list(self.values)
        a, b = names[-1 - self.rng.integers(2)], self.pick(names)
        of_a, both = self.values[a], self.values[a] | self.values[b]
        axis, new = self.pick(of_a), self.pick(self.sizes)
        choices = [
            (f"{a} + {b}", both),
            (f"{a} - 0.5 * {b}", both),
            (f"{a} * {b}", both),
            (f"{a} * {self.constant({axis, new})} + 0.3", of_a | {new}),
            (f"where(keep > 0, {a}, {b})", both | {"s"}),
            (f"mean({a}, {axis})", of_a - {axis}),
            (f"dot({a}, {self.constant({axis, new})}, {axis}) / 2", (of_a | {new}) - {axis}),
            (f"take({a}, {axis}, (3 * {axis} + 1) % len({axis}))", of_a),
            (f"tanh({a})", of_a),
            (f"{b} / (2 + {a} * {a})", both),
            (f"softmax({a}, {axis})", of_a),
        ]
        if "t" in of_a and "s" not in of_a:
            choices += [(f"rename({a}, t, s)", of_a - {"t"} | {"s"})] * 2
        for shared in sorted(of_a & self.values[b]):
            choices += [(f"dot({a}, {b}, {shared}) / 2", both - {shared})] * 2
        if "d" in of_a & self.values[b] and "s" in self.values[b] - of_a:
            mask = self.pick(["s <= t", "keep > 0", "s >= 0"])
            weights = f"softmax(where({mask}, dot({a}, {b}, d), -inf), s)"
            choices += [(f"dot({weights}, {b}, s)", both - {"s"} | set("t" * ("t" in mask)))] * 5
        text, axes = choices[self.rng.integers(len(choices))]
        if axes and len(axes) < 5:
            self.values[f"v{len(names)}"] = axes
            self.lines.append(f"v{len(names)} = {text}")

    def program(self):
        for _ in range(self.rng.integers(2, 9)):
            self.step()
        for name in list(self.values)[:: -int(self.rng.integers(2, 9))][:2]:
            self.lines.append(f"output o{name}[{', '.join(sorted(self.values[name]))}] = {name}")
        return "\n".join(self.lines)

    def sample(self):
        shapes = {name: [self.sizes[axis] for axis in axes] for name, axes in INPUTS.items()}
        arrays = {name: self.rng.uniform(-1, 1, shape) for name, shape in shapes.items()}
        return arrays | {"keep": 1.0 * (self.rng.random(self.sizes["s"]) < 0.7)}


@pytest.mark.parametrize("seed", range(60))
def test_packing_and_scheduling_keep_the_meaning(seed):
    rng = np.random.default_rng(seed)
    options = Options(insecure=True, tolerance=1e-2, hides_weights=seed % 3 > 0)
    writer = Writer(rng)
    text = writer.program()
    source, samples = parse_source(text), [writer.sample() for _ in range(16)]
    graph = calibrate(
        fuse_chains(simplify(recognize_softmax(source))), samples, options, lambda _: None
    )
    graph = budget_error(graph, gains_of(graph, options), options)[0]
    fitted = fit_polynomials(mask_after_exp(replace_max(graph)))
    expected = evaluate(fitted, samples[0])
    assert largest_difference(expected, evaluate(source, samples[0])) <= 1e-2, text

    slots = int(rng.choice([8, 32, 128, 1024]))
    packings = list(Variant(fitted, 1.0, options).packings(2048, slots, bool(rng.integers(2))))
    assert packings, text
    for packed in packings:
        assert largest_difference(evaluate_slots(packed, samples[0]), expected) < 1e-7, text
        for reply, found in replies(packed, samples[0]).items() if options.hides_weights else ():
            vector = found.astype(complex)
            for part in reply["placement"]:
                used, _ = locate(part, packed.sizes, packed.slots)
                vector[used] -= read(vector, part, packed.sizes)[0] * 1j**part.phase
            if reply["sink"].op == "verdict":
                assert 0 <= vector[0].real <= 1, text
                vector[0] = vector[0].imag
            assert np.abs(vector).max() < 1e-9, text
    scheduled = verify(finish(without_bootstraps(packings[0], 2048, seed % 2, 1e-2, options)))
    assert largest_difference(evaluate_slots(scheduled, samples[0]), expected) < 1e-7, text
