"""Vectors of doubles for numba, as plain LLVM vectors, which serve AVX-512, AVX2 and Arm alike.

A `traced` function is ordinary Python that runs once, while a kernel is compiled. What it does to
`Lanes` and `Word` objects becomes straight-line code there, so its loops and lists cost nothing.
Addresses are whole numbers, in bytes.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic, models, register_model

_FEATURES = numba.config.CPU_FEATURES
_HAS_AVX512 = "+avx512f" in (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES)
# The lanes of a vector that a kernel holds in a variable: enough registers to hide latency.
WIDE = 32 if _HAS_AVX512 else 16
_DOUBLE, _WORD, _INT = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
Shuffled = TypeVar("Shuffled", bound="_Vector")


class _Value:
    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value

    def call(self, name: str, returns: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(returns, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, operands)


class _Vector(_Value):
    def shuffled(self: Shuffled, picks: Sequence[int], second: Shuffled | None = None) -> Shuffled:
        """Picks count through this vector's lanes, and then through those of `second`."""
        order = ir.Constant(ir.VectorType(_INT, len(picks)), list(picks))
        return type(self)(
            self.builder, self.builder.shuffle_vector(self.value, (second or self).value, order)
        )


class Lanes(_Vector):
    """Every operation rounds as IEEE 754 says, and none is fused or reordered."""

    def _like(self, value: Any) -> "Lanes":
        return Lanes(self.builder, value)

    def _intrinsic(self, name: str, *others: "Lanes") -> "Lanes":
        kind, operands = self.value.type, (x.value for x in (self, *others))
        return self._like(self.call(f"llvm.{name}.v{kind.count}f64", kind, *operands))

    def __add__(self, other: "Lanes") -> "Lanes":
        return self._like(self.builder.fadd(self.value, other.value))

    def __sub__(self, other: "Lanes") -> "Lanes":
        return self._like(self.builder.fsub(self.value, other.value))

    def __mul__(self, other: "Lanes") -> "Lanes":
        return self._like(self.builder.fmul(self.value, other.value))

    def __neg__(self) -> "Lanes":
        return self._like(self.builder.fneg(self.value))

    def fma(self, factor: "Lanes", addend: "Lanes") -> "Lanes":
        """self * factor + addend, rounded once."""
        return self._intrinsic("fma", factor, addend)

    def rounded(self) -> "Lanes":
        return self._intrinsic("nearbyint")

    def filled(self, number: float) -> "Lanes":
        return self._like(ir.Constant(self.value.type, [number] * self.value.type.count))

    def permuted(self, picks: "Words") -> "Lanes":
        """Eight lanes, in an order that is not known until it runs."""
        if _HAS_AVX512:
            # LLVM does not find this instruction by itself.
            name = "llvm.x86.avx512.permvar.df.512"
            return self._like(self.call(name, self.value.type, self.value, picks.value))
        result = self.value
        for lane in map(_INT, range(self.value.type.count)):
            picked = self.builder.extract_element(
                self.value, self.builder.extract_element(picks.value, lane)
            )
            result = self.builder.insert_element(result, picked, lane)
        return self._like(result)


class Words(_Vector):
    """Lanes of 64 bits, which wrap around."""

    def __add__(self, other: "Words") -> "Words":
        return Words(self.builder, self.builder.add(self.value, other.value))

    def __xor__(self, other: "Words") -> "Words":
        return Words(self.builder, self.builder.xor(self.value, other.value))

    def filled(self, number: int) -> "Words":
        return Words(self.builder, ir.Constant(self.value.type, [number] * self.value.type.count))

    def numbered(self) -> "Words":
        """Each lane holds its own number."""
        return Words(self.builder, ir.Constant(self.value.type, list(range(self.value.type.count))))

    def rotated_right(self, bits: int) -> "Words":
        kind, by = self.value.type, self.filled(bits).value
        turned = self.call(f"llvm.fshr.v{kind.count}i64", kind, self.value, self.value, by)
        return Words(self.builder, turned)

    def low_half(self) -> Lanes:
        halves, doubles = (ir.VectorType(kind, self.value.type.count) for kind in (_INT, _DOUBLE))
        return Lanes(
            self.builder, self.builder.uitofp(self.builder.trunc(self.value, halves), doubles)
        )


class Word(_Value):
    """A whole number, or an address."""

    def _operand(self, other: "Word | int") -> Any:
        return other.value if isinstance(other, Word) else _WORD(other)

    def __add__(self, other: "Word | int") -> "Word":
        return Word(self.builder, self.builder.add(self.value, self._operand(other)))

    def __mul__(self, other: "Word | int") -> "Word":
        return Word(self.builder, self.builder.mul(self.value, self._operand(other)))

    def __and__(self, other: int) -> "Word":
        return Word(self.builder, self.builder.and_(self.value, self._operand(other)))

    def read_index(self) -> "Word":
        """An unsigned number of 32 bits."""
        return Word(self.builder, self.builder.zext(self.builder.load(self.pointer(_INT)), _WORD))

    def pointer(self, kind: Any = _WORD) -> Any:
        return self.builder.inttoptr(self.value, kind.as_pointer())

    def load(self, lanes: int) -> Lanes:
        pointer = self.pointer(ir.VectorType(_DOUBLE, lanes))
        return Lanes(self.builder, self.builder.load(pointer, align=8))

    def broadcast(self, lanes: int) -> Lanes:
        """The one double at this address, in every lane."""
        return self.load(1).shuffled([0] * lanes)

    def in_lanes(self, lanes: int) -> Words:
        one = self.builder.bitcast(self.value, ir.VectorType(_WORD, 1))
        return Words(self.builder, one).shuffled([0] * lanes)

    def load_words(self, lanes: int) -> Words:
        pointer = self.pointer(ir.VectorType(_WORD, lanes))
        return Words(self.builder, self.builder.load(pointer, align=8))

    def store(self, x: Lanes | Words) -> None:
        self.builder.store(x.value, self.pointer(x.value.type), align=8)

    def prefetch(self) -> None:
        read, keep, data = _INT(0), _INT(3), _INT(1)
        self.call("llvm.prefetch.p0", ir.VoidType(), self.pointer(), read, keep, data)


class _WideType(types.Type):
    pass


@register_model(_WideType)
class _WideModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, ir.VectorType(_DOUBLE, WIDE))


_WIDE = _WideType("kestrelc_lanes")
_NUMBA_TYPES = {
    Word: types.int64,
    Lanes: _WIDE,
    tuple[Lanes, Lanes]: numba.types.UniTuple(_WIDE, 2),
    None: types.void,
}


def traced(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets kernels call `function`. Its annotations give the types: `Lanes` have WIDE lanes."""
    shape = inspect.signature(function)
    kinds = [parameter.annotation for parameter in shape.parameters.values()]
    signature = _NUMBA_TYPES[shape.return_annotation](*(_NUMBA_TYPES[kind] for kind in kinds))

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        result = function(*(kind(builder, x) for kind, x in zip(kinds, values, strict=True)))
        if isinstance(result, tuple):
            return context.make_tuple(builder, signature.return_type, [x.value for x in result])
        return result and result.value

    def typed(context: Any, *arguments: Any) -> Any:
        return signature, emit

    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_ONLY)
    parameters = [context, *shape.parameters.values()]
    typed.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    made: Callable[..., Any] = intrinsic(typed)
    return made


@traced
def load(address: Word) -> Lanes:
    return address.load(WIDE)


@traced
def broadcast(address: Word) -> Lanes:
    return address.broadcast(WIDE)


def repeating(shift: int) -> Callable[[int], Any]:
    """A load that gives each double to 2 ** shift lanes in a row."""

    @traced
    def repeated(address: Word) -> Lanes:
        return address.load(max(WIDE >> shift, 1)).shuffled([lane >> shift for lane in range(WIDE)])

    return repeated


@traced
def store(address: Word, x: Lanes) -> None:
    address.store(x)


@traced
def zeros(anywhere: Word) -> Lanes:
    return Lanes(anywhere.builder, ir.Constant(ir.VectorType(_DOUBLE, WIDE), None))


@traced
def prefetch(address: Word) -> None:
    """The cache lines of one wide vector."""
    for line in range(0, 8 * WIDE, 64):
        (address + line).prefetch()


@traced
def read_word(address: Word) -> Word:
    return Word(address.builder, address.builder.load(address.pointer()))


@traced
def write_word(address: Word, word: Word) -> None:
    address.builder.store(word.value, address.pointer())


@traced
def atomic_read(address: Word) -> Word:
    return Word(address.builder, address.builder.load_atomic(address.pointer(), "acquire", 8))


@traced
def atomic_increment(address: Word) -> Word:
    """Returns what it found."""
    builder = address.builder
    return Word(builder, builder.atomic_rmw("add", address.pointer(), _WORD(1), "acq_rel"))
