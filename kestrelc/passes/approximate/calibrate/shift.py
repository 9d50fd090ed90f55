"""Chooses what to subtract from each row of scores in place of its max.

The shift estimates the row's log-sum-exp, so that the denominator stays near 1. It is a constant
for each head and row, plus (if `linear`) a few of the row's own scores, weighted for each head.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from kestrelc.ir.tensor import Array, Axes, Tensor, compute, without
from kestrelc.ir.tensor_graph import TensorGraph, Value
from kestrelc.passes.approximate.calibrate.intervals import Range, Widening, folds

# Each round of normalising and squaring halves the scores that exp sees.
CALIBRATED_ROUNDS = 4
# Fewer samples cannot tell one row from another.
SAMPLES_FOR_ROW_CONSTANTS = 16
HISTOGRAM_SCORES = 1 << 20
# Promised scores further out than this are centred, lest their exponentials leave float64.
FAR_FROM_ZERO = 20


@dataclass(frozen=True, eq=False)
class Shift:
    """x = score / 2^rounds + constant - per_log_count * log(live keys) - (linear part - centre)."""

    rounds: int
    exp_range: Range
    # Of log(denominator).
    log_range: Range
    observed_exp: Range
    observed_log: Range
    # None where the ranges follow from promises, and each row is divided by its count of keys.
    constant: Tensor | None = None
    per_log_count: Tensor | None = None
    weights: tuple[Tensor, ...] = ()
    centre: Tensor | None = None
    # The largest size of (linear part - centre) in the samples.
    observed_reach: float = 0.0
    # Where the ranges follow from promises: what is subtracted from every score.
    origin: float = 0.0

    @staticmethod
    def promised(scores: Range, rounds: int) -> "Shift":
        origin = sum(scores) / 2 if abs(sum(scores) / 2) > FAR_FROM_ZERO else 0.0
        interval = ((scores[0] - origin) / 2**rounds, (scores[1] - origin) / 2**rounds)
        return Shift(rounds, interval, interval, interval, interval, origin=origin)

    @property
    def width(self) -> float:
        return self.log_range[1] - self.log_range[0]


def along(graph: TensorGraph, live: Value, axis: str) -> Value:
    return graph.apply("mul", live, Tensor.of([axis], np.ones(graph.sizes[axis])))


def live_count(graph: TensorGraph, live: Value, axis: str) -> Value:
    return graph.apply("sum", along(graph, live, axis), over=(axis,))


def at_least_one(graph: TensorGraph, count: Value) -> Value:
    return graph.apply("add", count, graph.apply("eq", count, 0))


def ranged(node: Value, lo: float, hi: float) -> Value:
    """For a cleartext value of which more is known than interval arithmetic would find."""
    node.info.range = node.info.range if node.op == "const" else (lo, hi)
    return node


def features(graph: TensorGraph, live: Value, axis: str, row: str) -> list[Value]:
    """Averages over live keys: all of them, the first, the last, and those beside the query."""
    apply, key = graph.apply, graph.position(axis)
    count = at_least_one(graph, live_count(graph, live, axis))
    mean = apply("div", along(graph, live, axis), count)
    picks = []
    for signed in (apply("neg", key), key):
        end = apply("max", apply("where", live, signed, -graph.sizes[axis]), over=(axis,))
        picks.append(apply("eq", signed, end))
    if row:
        # With fewer queries than keys, the queries are taken to be the last tokens.
        own = apply("add", graph.position(row), max(0, graph.sizes[axis] - graph.sizes[row]))
        picks += [apply("eq", key, apply("add", own, step)) for step in (0, -1, 1, -2)]
    result = [mean]
    for pick in picks:
        present = apply("mul", pick, live)
        absent = apply("sub", 1, apply("sum", present, over=(axis,)))
        result.append(apply("add", present, apply("mul", absent, mean)))
    return [ranged(feature, 0, 1) for feature in result]


@dataclass
class ScoreRecord:
    """A few numbers for each row of each sample, which is all that the shift depends on."""

    sizes: dict[str, int]
    axis: str
    row: str
    heads: Axes
    widening: Widening
    # One array a sample: [head, row, (count, low, high, the log-sum-exps..., the features...)].
    _samples: list[Array] = field(default_factory=list)
    # [head, row, key] with NaN where masked, for the first few samples only.
    _scores: list[Array] = field(default_factory=list)
    _shifts: dict[tuple[int, bool], Shift] = field(default_factory=dict)

    @staticmethod
    def of(graph: TensorGraph, softmax: Value, widening: Widening) -> "ScoreRecord":
        axis, row = softmax["axis"], softmax["row"]
        return ScoreRecord(
            graph.sizes, axis, row, without(softmax.info.axes, [axis, row]), widening
        )

    def add(self, score: Tensor, live: Tensor, picks: list[Tensor]) -> None:
        axes = [*self.heads, self.row, self.axis]
        shape = [self.sizes.get(axis, 1) for axis in axes]
        x, mask = np.broadcast_to(score.over(axes), shape), live.over(axes) > 0
        count = np.broadcast_to(mask, shape).sum(-1)
        high = np.where(count, x.max(-1, where=mask, initial=-np.inf), 0)
        columns = [count, np.where(count, x.min(-1, where=mask, initial=np.inf), 0), high]
        below = np.where(mask, x - high[..., None], -np.inf).astype(np.float32)
        for rounds in range(CALIBRATED_ROUNDS):
            total = np.exp(below / 2**rounds).sum(-1)
            columns.append(high / 2**rounds + np.log(np.maximum(total, 1)))
        whole = Tensor.of([axis for axis in axes if axis], x if self.row else x[..., 0, :])
        for pick in picks:
            picked = compute("dot", [whole, pick], {"over": (self.axis,)})
            columns.append(picked.over(axes[:-1]))
        if len(self._scores) * x.size < HISTOGRAM_SCORES:
            self._scores.append(np.where(mask, x, np.nan).reshape(-1, *shape[-2:]))
        table = np.stack(columns, -1, dtype=float)
        self._samples.append(table.reshape(-1, shape[-2], len(columns)))

    def shift(self, rounds: int, linear: bool) -> Shift:
        if (rounds, linear) not in self._shifts:
            self._shifts[rounds, linear] = self._fit(np.stack(self._samples), rounds, linear)
        return self._shifts[rounds, linear]

    def refusals(self, chosen: Shift) -> Array:
        """Whether each sample is refused by a shift of the same kind that was fitted without it."""
        table, refused = np.stack(self._samples), np.zeros(len(self._samples), bool)
        for held in folds(len(table)):
            shift = self._fit(table[~held], chosen.rounds, bool(chosen.weights))
            low, high, log_sum, _ = self._residuals(table[held], shift)
            outside = (low < shift.exp_range[0]) | (high > shift.exp_range[1])
            outside |= (log_sum < shift.log_range[0]) | (log_sum > shift.log_range[1])
            refused[held] = outside.any((1, 2))
        return refused

    def by_head(self, shift: Shift) -> list[dict[str, list[float]]]:
        """What each head showed of exp's argument and of log(denominator), after the shift."""
        low, high, log_sum, _ = self._residuals(np.stack(self._samples), shift)
        ends = np.array(
            [
                f(x, (0, 2))
                for f, x in ((np.min, low), (np.max, high), (np.min, log_sum), (np.max, log_sum))
            ]
        )
        return [{"exp": head[:2], "log_denominator": head[2:]} for head in ends.T.round(3).tolist()]

    def histograms(self, shift: Shift) -> dict[str, dict[str, list[float]]]:
        table, first = np.stack(self._samples), len(self._scores)
        _, high, log_sum, _ = self._residuals(table, shift)
        below_top = (np.stack(self._scores) - table[:first, ..., 2:3]) / 2**shift.rounds

        def histogram(values: Array, interval: Range) -> dict[str, list[float]]:
            counts, edges = np.histogram(values[np.isfinite(values)], 40, interval)
            return {
                "edges": edges.round(4).tolist(),
                "counts": counts.tolist(),
                "interval": [*interval],
            }

        return {
            "exp": histogram(below_top + high[:first, ..., None], shift.exp_range),
            "log_denominator": histogram(log_sum[table[..., 0] > 0], shift.log_range),
        }

    def _fit(self, table: Array, rounds: int, linear: bool) -> Shift:
        live = table[..., 0] > 0
        regressors = _regressors(table)[..., : None if linear else 1]
        by_row = len(table) >= SAMPLES_FOR_ROW_CONSTANTS
        weights, constant = _regress(regressors, table[..., 3 + rounds], live, by_row)
        linear_part = np.einsum("nhtf,hf->nht", regressors[..., 1:], weights[:, 1:])
        centre = (linear_part.max((0, 2)) + linear_part.min((0, 2)))[:, None] / 2

        per_head = [self._tensor(column[:, None]) for column in weights.T]
        shift = replace(
            Shift.promised((0.0, 0.0), rounds),
            constant=self._tensor(-constant - centre),
            per_log_count=per_head[0],
            weights=tuple(per_head[1:]),
            centre=self._tensor(centre),
        )
        # Centre each head's own interval, so that the narrow heads gain room on both sides.
        log_sum = self._residuals(table, shift)[2]
        lo, hi = self.widening(log_sum.min(2), log_sum.max(2))
        half = float((hi - lo).max()) / 2
        shift = replace(shift, constant=self._tensor(-constant - centre - (lo + hi)[:, None] / 2))
        low, high, log_sum, moved = self._residuals(table, shift)
        lo, hi = self.widening(low.min(2), high.max(2))
        top = min(float(hi.max()), half)
        # A masked score is held at the middle of exp's interval, and then shifted with its row.
        reach = float(np.abs(self.widening(moved.min(2), moved.max(2))).max())
        return replace(
            shift,
            exp_range=(min(float(lo.min()), top - 2 * reach), top),
            log_range=(-half, half),
            observed_exp=(float(low.min()), float(high.max())),
            observed_log=(float(log_sum.min()), float(log_sum.max())),
            observed_reach=float(np.abs(moved).max()),
        )

    def _tensor(self, values: Array) -> Tensor:
        """From [head, row], or [head, 1]."""
        axes = [*self.heads, self.row] if values.shape[1] > 1 else [*self.heads]
        return Tensor.of(axes, values.reshape([self.sizes[axis] for axis in axes]))

    def _residuals(self, table: Array, shift: Shift) -> tuple[Array, Array, Array, Array]:
        """For each row: its lowest and highest x, its log(denominator), and its linear part."""

        def flat(tensor: Tensor | None) -> Array:
            assert tensor is not None
            return tensor.over([*self.heads, self.row]).reshape(table.shape[1], -1)

        regressors, live = _regressors(table), table[..., 0] > 0
        terms = [regressors[..., 1 + i] * flat(weight) for i, weight in enumerate(shift.weights)]
        moved = sum(terms, np.zeros(live.shape)) - flat(shift.centre)
        added = flat(shift.constant) - flat(shift.per_log_count) * regressors[..., 0] - moved
        low, high = (table[..., column] / 2**shift.rounds + added for column in (1, 2))
        return low * live, high * live, (table[..., 3 + shift.rounds] + added) * live, moved


def _regressors(table: Array) -> Array:
    log_count = np.log(np.maximum(table[..., :1], 1))
    return np.concatenate([log_count, table[..., 3 + CALIBRATED_ROUNDS :]], -1, dtype=float)


def _regress(x: Array, y: Array, live: Array, by_row: bool) -> tuple[Array, Array]:
    """Weights [head, feature] and constants [head, row] that keep the worst residuals small.

    Least squares, reweighted toward the large residuals: the extremes set the interval.
    """
    pooled = (0,) if by_row else (0, 2)
    emphasis = live.astype(float)
    for _ in range(6):
        share = emphasis / np.maximum(emphasis.sum(pooled, keepdims=True), 1e-30)
        x_mean = (x * share[..., None]).sum(pooled, keepdims=True)
        y_mean = (y * share).sum(pooled, keepdims=True)
        centred = (x - x_mean).transpose(1, 3, 0, 2).reshape(x.shape[1], x.shape[3], -1)
        weighted = centred * emphasis.transpose(1, 0, 2).reshape(x.shape[1], 1, -1)
        normal = weighted @ centred.transpose(0, 2, 1)
        ridge = (1e-4 * np.trace(normal, axis1=1, axis2=2) + 1e-3)[:, None, None] * np.eye(
            x.shape[3]
        )
        target = (y - y_mean).transpose(1, 0, 2).reshape(x.shape[1], -1, 1)
        weights = np.linalg.solve(normal + ridge, weighted @ target)[..., 0]
        constant = y_mean - np.einsum("nhtf,hf->nht", x_mean, weights)
        squares = ((y - constant - np.einsum("nhtf,hf->nht", x, weights)) * live) ** 2
        typical = squares.mean((0, 2), keepdims=True) + 1e-12
        emphasis = (emphasis + live * (1 + squares / typical)) / 2
    return weights, constant[0]
