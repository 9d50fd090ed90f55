"""Small executables, written without the compiler, and what numpy says they compute."""

import functools
import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from kestrelc.frontend import parse_file
from kestrelc.ir.chain import RELINEARIZE, SwitchingKey, galois_element
from kestrelc.ir.executable import Coefficient, Executable, Instruction, Plain, Polynomial, Stage
from kestrelc.ir.placement import Part, Vector, Walk
from kestrelc.ir.spec import (
    Bootstrapping,
    Check,
    ClientSpec,
    Output,
    Packing,
    Parameters,
    Reading,
    Step,
    refreshed_level,
)
from kestrelc.ir.tensor_graph import TensorGraph
from kestrelc.passes.options import Options
from kestrelc.pipeline import compile_graph
from kestrelc.program.example import example_input
from kestrelc.targets import TARGETS
from kestrelc.targets.target import KeyDemand
from kestrelc.targets.vector import bootstrap_outline

EXAMPLES = Path(__file__).parents[2] / "examples"
SLOTS = 64
PRIMES = (1125899906826241, 1099511683073, 1099511592961, 1099511678977)
LEVELLED = Parameters(1024, SLOTS, 3, 40, 50, 2, 2, PRIMES, 0)
ON_VECTOR = TARGETS["vector"].sized(replace(LEVELLED, target="vector"), 2)
ALONG = Walk("i", 0, tuple((bit, bit) for bit in range(6)))
# Column 0 of an output is its real part, and column 1 its imaginary part.
BOTH_PARTS = tuple(Part((Walk("c", part), ALONG), phase=part) for part in (0, 1))
INPUTS = dict(zip("xym", np.random.default_rng(0).uniform(-1, 1, (3, SLOTS)), strict=True))
EXP_Q = (0.5, -0.25, 0.125)


@dataclass(frozen=True)
class Case:
    executable: Executable
    expected: dict
    tolerance: float

    def check(self, outputs):
        assert set(outputs) == set(self.expected)
        for name, exact in self.expected.items():
            np.testing.assert_allclose(outputs[name], exact, 0, self.tolerance, err_msg=name)


class Assembler:
    """Numbers the registers, follows their levels, and frees each at its last use."""

    def __init__(self, parameters, level):
        self.parameters, self.level = parameters, level
        self.steps, self.starts, self.expected, self.reply_levels = [], {}, {}, []

    def stage(self, name):
        self.starts[name] = len(self.steps)

    def __call__(self, op, *args, numbers=(), plain=None):
        first = self.steps[args[0]] if args else Instruction("", None, level=self.level)
        level, degree = first.level, first.degree + (op in ("mul", "mul_plain"))
        if op == "rescale":
            level, degree = level - 1, degree - 1
        elif op in ("drop", "bootstrap", "bootstrap_real"):
            level = numbers[0] if op == "drop" else refreshed_level(self.parameters)
        result = None if op == "store" else len(self.steps)
        self.steps.append(Instruction(op, result, args, numbers, plain, (), level, degree))
        return result

    def output(self, name, register, exact):
        self("store", register, numbers=(len(self.expected),))
        self.reply_levels.append(self.steps[register].level)
        self.expected[name] = np.stack([np.real(exact), np.imag(exact)], axis=1)

    def stages(self):
        last = {arg: i for i, step in enumerate(self.steps) for arg in step.args}
        steps = [
            replace(step, frees=tuple(sorted({arg for arg in step.args if last[arg] == i})))
            for i, step in enumerate(self.steps)
        ]
        ends = [*self.starts.values(), len(steps)][1:]
        return tuple(
            Stage(name, f"The {name} stage.", tuple(steps[start:end]))
            for (name, start), end in zip(self.starts.items(), ends, strict=True)
        )

    def case(self, tolerance, rotations=(), vectors=()):
        stages, p = self.stages(), self.parameters
        elements = [
            RELINEARIZE,
            2 * p.ring_dim - 1,
            *(galois_element(x, p.ring_dim) for x in rotations),
        ]
        uses = frozenset(
            SwitchingKey(x, level) for x in elements for level in range(self.level + 1)
        )
        spec = ClientSpec(
            program_id=hashlib.sha256(repr((self.parameters, stages)).encode()).hexdigest(),
            engines=(p.target, "sim") + ("seal",) * (not p.bootstrapping and not p.chain),
            parameters=self.parameters,
            rotations=tuple(rotations),
            conjugates=True,
            sizes={"i": SLOTS, "c": 2},
            inputs=dict.fromkeys(INPUTS, (("i",),)),
            steps=tuple(Step("public" if n == "m" else "input", attrs={"name": n}) for n in INPUTS),
            uploads=tuple(Packing(step, (Part((ALONG,)),), level=self.level) for step in (0, 1)),
            public_vectors=(Packing(2, (Part((ALONG,)),)),),
            reply_levels=tuple(self.reply_levels),
            checks=(
                Check("input x", -1, 1, "promise more", step=0),
                Check("the witness", -np.inf, 3, "recalibrate", None, (Reading(0, BOTH_PARTS, 1),)),
            ),
            outputs={
                name: Output((("i",), ("c",)), (Reading(reply, BOTH_PARTS, 1.0),))
                for reply, name in enumerate(self.expected)
            },
            tolerance=tolerance,
            rounding=2.0**-30,
            keys=TARGETS[p.target].keys(p, KeyDemand(0, uses)),
        )
        executable = Executable(
            client=spec,
            stages=stages,
            vectors=tuple(vectors),
            polynomials=(Polynomial("EXP_Q", "Not really exp.", -0.6, 0.5, EXP_Q),),
            coefficients=(
                Coefficient(0, ((0, 1.0),)),
                Coefficient(0, ((0, -1.0), (1, -1.0), (2, 3.0), (1, -2.0))),
            ),
            cache_bytes=100_000,
            plan={},
            reference=TensorGraph(),
            fitted=TensorGraph(),
            example=INPUTS,
        )
        return Case(executable, self.expected, tolerance)


def conformance(parameters=LEVELLED):
    """Every operation but the bootstrap, each with an output of its own."""
    x, y, m = INPUTS.values()
    slot = np.arange(SLOTS)
    dense, striped = np.cos(slot), np.array([1, 2j, -1, 0.5 - 1j])[(slot & 1) + (slot >> 2 & 2)]
    vectors = [Vector.of(dense), replace(Vector.of(striped), turn=-3), Vector.of(dense * 1e-20)]
    striped = np.roll(striped, 3)

    do = Assembler(parameters, 3)
    do.stage("sums")
    cx, cy = do("load", numbers=(0,)), do("load", numbers=(1,))
    do.output("add", do("add", cx, cy), x + y)
    do.output("sub", do("sub", cx, cy), x - y)
    do.output("accumulate", do("accumulate", do("negate", cx), cy), y - x)
    cz = do("add", cx, do("times_i", cy))
    do.output("conjugate", do("conjugate", cz), x - 1j * y)

    do.stage("empty")
    do.stage("products")
    square = do("add_plain", do("mul", cx, cx), plain=Plain(0.75))
    lower = do("rescale", do("relinearize", square))
    product = do("relinearize", do("rescale", do("mul", lower, do("drop", cy, numbers=(2,)))))
    do.output("mul", do("drop", product, numbers=(0,)), (x * x + 0.75) * y)

    do.stage("plains")
    plains = {
        "number": (Plain(-0.3), -0.3),
        "zero": (Plain(0.0), 0),
        "vector": (Plain(2.0, 0), 2 * dense),
        "turned": (Plain(1.0, 1), striped),
        "tiny": (Plain(1.0, 2), 0),
        "public": (Plain(0.5, None, 0), 0.5 * m),
        "both": (Plain(-1.0, 1, 0), -striped * m),
        "coefficient": (Plain(coefficient=0), EXP_Q[0]),
        "derived": (Plain(2.0, 0, None, 1), 2 * dense * (3 * EXP_Q[2] - 3 * EXP_Q[1] - EXP_Q[0])),
    }
    for name, (plain, values) in plains.items():
        do.output(f"add_{name}", do("add_plain", cx, plain=plain), x + values)
        do.output(f"mul_{name}", do("rescale", do("mul_plain", cx, plain=plain)), x * values)
    do.output("cached", do("add_plain", cy, plain=Plain(2.0, 0)), y + 2 * dense)

    do.stage("rotations")
    hoisted = do("hoist", cx)
    for step in (5, -2):
        do.output(f"rotate{step}", do("rotate", cz, numbers=(step,)), np.roll(x + 1j * y, -step))
        turned = do("rotate_hoisted", cx, hoisted, numbers=(step,))
        do.output(f"hoisted{step}", turned, np.roll(x, -step))
    total = do("sum_rotations", cy, numbers=(2, -1, 4))
    do.output("sum_rotations", total, sum(np.roll(y, -step) for step in (-2, 0, 2, 4)))
    return do.case(1e-5, (-2, 2, 4, 5), vectors)


def bootstrapping(iterations, rotations=(), target="openfhe"):
    """Refreshes a large complex value, multiplies, and adds a value that was never refreshed."""
    x, y, _ = INPUTS.values()
    parameters = Parameters(1024, SLOTS, 23, 59, 60, 3, 8, (), 0, Bootstrapping(2, iterations, 14))
    if target == "vector":
        parameters = bootstrap_outline(replace(parameters, target=target), 45, 2)
    top, low = refreshed_level(parameters), parameters.bootstrapping.input_level
    do = Assembler(parameters, top)
    do.stage("refresh")
    cx, cy = do("load", numbers=(0,)), do("load", numbers=(1,))
    large = do("rescale", do("mul_plain", do("add", cx, do("times_i", cy)), plain=Plain(4.0)))
    fresh = do("bootstrap", do("drop", large, numbers=(low,)), numbers=(3, 1))
    do.output("real", do("bootstrap_real", do("drop", cx, numbers=(low,)), numbers=(0, 0)), x)
    do.stage("go_on")
    product = do("rescale", do("relinearize", do("mul", fresh, cy)))
    total = do(
        "add_plain", do("add", product, do("drop", cx, numbers=(top - 1,))), plain=Plain(0.5)
    )
    do.output("out", do("drop", total, numbers=(1,)), (x + 1j * y) * y + x + 0.5)
    return do.case({1: 1e-4, 2: 1e-7}[iterations], rotations)


@functools.cache
def attention(target="openfhe"):
    """examples/attn.kdsl, against attention in numpy."""
    executable = compile_graph(
        parse_file(EXAMPLES / "attn.kdsl"), None, Options(target=target)
    ).executable
    executable = replace(executable, example=example_input(executable.fitted)[0])
    q, k, v = (executable.example[name] for name in "qkv")
    k, v = np.tile(k, (2, 1, 1)), np.tile(v, (2, 1, 1))
    weights = np.tril(np.exp(q @ k.transpose(0, 2, 1) / np.sqrt(128)))
    return Case(executable, {"out": weights / weights.sum(-1, keepdims=True) @ v}, 1e-3)


HOSTILE = (
    "*/ #error /* ??/ \"\"\" ''' {{ 1 }} ${x}; \\N 注意\u202e\r\n#error\nraise SystemExit(9) \\"
)


def hostile():
    """The conformance program, with awkward text wherever a user's text can land."""
    case = conformance()
    executable, spec = case.executable, case.executable.client
    names = dict(zip(spec.outputs, ["file", "allow_pickle", "class", "注意"], strict=False))
    forged = f"{HOSTILE}\nkestrelc-data here sha256=00\n*/"
    stages = [
        replace(stage, name=name, description=forged)
        for stage, name in zip(executable.stages, ["int", "class", "main", "k", "r"], strict=True)
    ]
    spec = replace(
        spec,
        outputs={names.get(name, name): output for name, output in spec.outputs.items()},
        checks=tuple(replace(check, what=HOSTILE, advice=HOSTILE) for check in spec.checks),
    )
    polynomials = (replace(executable.polynomials[0], description=HOSTILE),)
    return Case(
        replace(executable, client=spec, stages=tuple(stages), polynomials=polynomials),
        {names.get(name, name): exact for name, exact in case.expected.items()},
        case.tolerance,
    )
