"""Random attention programs, and float64 attention that shares no code with the compiler."""

from dataclasses import dataclass

import numpy as np

from kestrelc.frontend import parse_source
from kestrelc.passes.options import Options
from kestrelc.pipeline import compile_graph
from kestrelc.runtime.engines import open_engine
from kestrelc.runtime.evaluation.interpreter import interpreter
from kestrelc.runtime.parties.client import make_request, open_reply

# Each as the language says it, and as numpy does.
MASKS = {
    "none": ("t >= 0", lambda t, s: (t >= 0) & (s >= 0)),
    "causal": ("s <= t", lambda t, s: s <= t),
    "strict": ("s < t", lambda t, s: s < t),
    "window": ("s <= t and s > t - 3", lambda t, s: (s <= t) & (s > t - 3)),
    "stripes": ("(s + 2 * t) % 3 != 0", lambda t, s: (s + 2 * t) % 3 != 0),
}
SPELLINGS = {
    "built_in": "o = dot(softmax(where(live, score, -inf), s), v, s)",
    "with_max": "m = where(live, score, -inf)\ne = exp(m - max(m, s))\no = dot(e/sum(e, s), v, s)",
    "no_max": "e = exp(where(live, score, -inf))\no = dot(v, e * (1 / sum(e, s)), s)",
    "divide_last": "e = exp(where(live, score - max(score, s), -inf))\no = dot(e, v, s)/sum(e, s)",
    "added_mask": "o = dot(softmax(score + where(live, 0, -1e9), s), v, s)",
    "mask_after": "e = exp(score) * live\no = sum(e * v, s) * sum(e, s) ** -1",
    "where_after": "e = where(live, exp(score - max(score, s)), 0)\no = sum(v * e / sum(e, s), s)",
}


def attention(q, k, v, live):
    group = q.shape[0] // k.shape[0]
    scores = q @ k.repeat(group, 0).transpose(0, 2, 1) / np.sqrt(q.shape[-1])
    scores = np.where(live, scores, -1e300)
    weights = np.exp(scores - scores.max(-1, keepdims=True)) * live
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1) @ v.repeat(group, 0)


@dataclass(frozen=True)
class Case:
    t: int = 4
    s: int = 4
    kv: int = 2
    g: int = 1
    d: int = 4
    dv: int = 4
    mask: str = "causal"
    spelling: str = "built_in"
    # With no promise, the scores are this many times wider, and calibration finds their range.
    spread: float | None = None

    @staticmethod
    def random(seed):
        rng = np.random.default_rng(seed)

        def pick(*choices):
            return choices[rng.integers(len(choices))]

        t = pick(1, 2, 3, 5, 8, 13, 16, 33)
        return Case(
            t=t,
            s=pick(t, t, 1, 5, 8, 21),
            kv=pick(1, 2, 3),
            g=pick(1, 1, 2, 4),
            d=pick(1, 4, 6, 16),
            dv=pick(1, 5, 8),
            mask=pick(*MASKS),
            spelling=pick(*SPELLINGS),
            spread=pick(None, 1.0, 3.0),
        )

    @property
    def source(self):
        promise = "" if self.spread else " in [-1, 1]"
        return (
            f"axis t = {self.t}, s = {self.s}, kv = {self.kv}, g = {self.g}\n"
            f"axis d = {self.d}, dv = {self.dv}\n"
            f"input q[(kv g), t, d]{promise}\n"
            f"input k[kv, s, d]{promise}\n"
            f"input v[kv, s, dv]{promise}\n"
            f"score = dot(q, k, d) / sqrt(len(d)){promise and ' in [-2, 2]'}\n"
            f"live = {MASKS[self.mask][0]}\n"
            f"{SPELLINGS[self.spelling]}\n"
            "output out[(kv g), t, dv] = o\n"
        )

    def draw(self, rng, *samples):
        shapes = {
            "q": (self.kv * self.g, self.t, self.d),
            "k": (self.kv, self.s, self.d),
            "v": (self.kv, self.s, self.dv),
        }
        arrays = {name: rng.uniform(-1, 1, (*samples, *shape)) for name, shape in shapes.items()}
        arrays["q"] *= self.spread or 1
        return arrays

    def compile(self, **options):
        samples = self.draw(np.random.default_rng(1), 64) if self.spread else None
        return build(self.source, samples, **options)

    def exact(self, arrays):
        live = MASKS[self.mask][1](*np.ogrid[: self.t, : self.s])
        return attention(arrays["q"], arrays["k"], arrays["v"], live)


def build(source, samples=None, **options):
    return compile_graph(parse_source(source), samples, Options(**options))


def runner(executable, engine="sim"):
    """A function from arrays to outputs. `engine=None` is real encryption on the default engine."""
    spec = executable.client
    opened = open_engine(spec, engine)
    opened.generate_keys(spec.rotations, spec.conjugates)
    evaluator = interpreter(executable, opened)
    return lambda arrays: open_reply(
        spec, opened, evaluator.evaluate(make_request(spec, opened, arrays))
    )
