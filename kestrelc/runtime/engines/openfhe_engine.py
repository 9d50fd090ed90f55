"""The engine on OpenFHE's Python package."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.spec import Parameters, refreshed_level
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.openfhe_process import (
    OPENFHE_PROCESS,
    Claim,
    erase_key_set,
    load_openfhe,
    load_openmp,
)
from kestrelc.runtime.engines.protocol import Ciphertext, Plaintext

# Each holds ciphertexts of its own, and past this OpenMP makes as good a use of the cores.
MAX_WORKERS = 4


class OpenFHE:
    """Scales are managed by the compiler: OpenFHE is never left to rescale or match levels.

    Bootstraps are 6 bits more precise under FLEXIBLEAUTO. That mode ignores Rescale and
    LevelReduce, so there Compress does the work of both.
    """

    name = "openfhe"

    @OPENFHE_PROCESS.turn()
    def __init__(self, parameters: Parameters) -> None:
        self.fhe = load_openfhe()
        self.parameters = parameters
        self._openmp = load_openmp()
        self._cores: int = self._openmp.omp_get_max_threads()
        self.workers = min(self._cores, MAX_WORKERS)
        self.cc = self._context()
        self.secret_key: Any = None
        self._check_parameters()
        self._keys: Claim | None = None
        self._transforms: Claim | None = None

    def _context(self) -> Any:
        fhe, p = self.fhe, self.parameters
        wanted = fhe.CCParamsCKKSRNS()
        wanted.SetSecurityLevel(fhe.HEStd_128_classic if p.security_bits else fhe.HEStd_NotSet)
        wanted.SetSecretKeyDist(fhe.UNIFORM_TERNARY)
        wanted.SetScalingTechnique(fhe.FLEXIBLEAUTO if p.bootstrapping else fhe.FIXEDMANUAL)
        wanted.SetCKKSDataType(fhe.COMPLEX)
        wanted.SetRingDim(p.ring_dim)
        wanted.SetBatchSize(p.slots)
        wanted.SetMultiplicativeDepth(p.levels)
        wanted.SetScalingModSize(p.scale_bits)
        wanted.SetFirstModSize(p.first_bits)
        wanted.SetNumLargeDigits(p.digits)
        cc = fhe.GenCryptoContext(wanted)
        for feature in (fhe.PKE, fhe.KEYSWITCH, fhe.LEVELEDSHE, fhe.ADVANCEDSHE, fhe.FHE):
            cc.Enable(feature)
        return cc

    def _check_parameters(self) -> None:
        """Both the scales and the security were worked out from the plan's primes."""
        p = self.parameters
        zeros = [self.encode(np.zeros(2), level, 1) for level in range(p.levels + 1)]
        moduli = [1, *(plain.GetElementModulus() for plain in zeros)]
        primes = tuple(upper // lower for lower, upper in pairwise(moduli))
        # A plan that bootstraps gives only their sizes.
        sizes = zip(primes, [p.first_bits, *[p.scale_bits] * p.levels], strict=True)
        near = sum(abs(math.log2(prime) - bits) for prime, bits in sizes) < 0.01
        if self.cc.GetRingDimension() != p.ring_dim or not (
            primes == p.primes if p.primes else near
        ):
            raise KestrelError(
                "this OpenFHE chose another ring or other primes than the program was planned for",
                hint="install version 1.6.1 of the openfhe package",
            )

    @contextmanager
    def turn(self) -> Iterator[None]:
        """For making keys or evaluating. Equal parameters give one context, which has room for
        the transforms of only one kind of bootstrap."""
        with OPENFHE_PROCESS.turn():
            if settings := self.parameters.bootstrapping:
                held = self._transforms = OPENFHE_PROCESS.claim(
                    self.cc, self.cc.ClearBootstrapPrecom
                )
                if held.content != (budget := [settings.transform_levels] * 2):
                    held.content = None
                    self.cc.EvalBootstrapSetup(budget, [0, 0], self.parameters.slots)
                    held.content = budget
            yield

    def claim_keys(self, tag: str) -> None:
        self._keys = OPENFHE_PROCESS.claim(tag, partial(erase_key_set, tag))

    def share_cores(self, among: int) -> None:
        # A new thread starts with the environment's count, which need not be this engine's.
        self._openmp.omp_set_num_threads(self._cores)
        # OpenFHE names its own thread counts, so the only way to get one is to allow no teams.
        self._openmp.omp_set_max_active_levels(int(self._cores >= 2 * min(among, self.workers)))

    def generate_keys(self, rotations: Sequence[int], conjugates: bool) -> None:
        with self.turn():
            key = self.secret_key = self.cc.KeyGen().secretKey
            self.claim_keys(key.GetKeyTag())
            self.cc.EvalMultKeyGen(key)
            if self.parameters.bootstrapping:
                self.cc.EvalBootstrapKeyGen(key, self.parameters.slots)
            if rotations:
                self.cc.EvalRotateKeyGen(key, list(rotations))
            if conjugates:
                self.cc.EvalAutomorphismKeyGen(key, [2 * self.parameters.ring_dim - 1])

    @OPENFHE_PROCESS.turn()
    def encrypt(self, values: Array, level: int) -> Ciphertext:
        return self.cc.Encrypt(self.secret_key, self.encode(values, level, 1))

    @OPENFHE_PROCESS.turn()
    def decrypt(self, x: Ciphertext) -> Array:
        return np.array(self.cc.Decrypt(x, self.secret_key).GetCKKSPackedValueArray())

    def encode(self, values: Array | float, level: int, degree: int) -> Plaintext:
        if isinstance(values, float):
            return values
        # OpenFHE throws on a vector that rounds to nothing, unless it is exactly zero.
        if np.linalg.norm(values) * 2.0**self.parameters.scale_bits < 2 * len(values):
            values = np.zeros(len(values))
        used = self.parameters.levels - level
        plain = self.cc.MakeCKKSPackedPlaintext(values, degree, used, None, len(values))
        plain.SetSlots(self.parameters.slots)
        return plain

    def state(self, x: Ciphertext) -> tuple[int, int]:
        return self.parameters.levels - x.GetLevel(), x.GetNoiseScaleDeg()

    def add(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self.cc.EvalAdd(x, y)

    def accumulate(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        self.cc.EvalAddInPlace(x, y)
        return x

    def sub(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self.cc.EvalSub(x, y)

    def negate(self, x: Ciphertext) -> Ciphertext:
        return self.cc.EvalNegate(x)

    def mul(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self.cc.EvalMultNoRelin(x, y)

    def add_plain(self, x: Ciphertext, plain: Plaintext) -> Ciphertext:
        return self.cc.EvalAdd(x, plain)

    def mul_plain(self, x: Ciphertext, plain: Plaintext) -> Ciphertext:
        return self.cc.EvalMult(x, plain)

    def times_i(self, x: Ciphertext) -> Ciphertext:
        return self._times_whole(x, 1j)

    def _times_whole(self, x: Ciphertext, factor: complex) -> Ciphertext:
        """A factor that encodes as itself, and not times the scale, leaves the degree alone."""
        product = self.cc.EvalMult(x, factor / self.cc.GetScalingFactorReal(x.GetLevel()))
        product.SetNoiseScaleDeg(x.GetNoiseScaleDeg())
        product.SetScalingFactor(x.GetScalingFactor())
        return product

    def relinearize(self, x: Ciphertext) -> Ciphertext:
        return self.cc.Relinearize(x)

    def rescale(self, x: Ciphertext) -> Ciphertext:
        if self.parameters.bootstrapping:
            return self.cc.Compress(x, self.state(x)[0], 1)
        return self.cc.Rescale(x)

    def drop(self, x: Ciphertext, level: int) -> Ciphertext:
        if self.parameters.bootstrapping:
            return self.cc.Compress(x, level + 1, x.GetNoiseScaleDeg())
        return self.cc.LevelReduce(x, None, self.state(x)[0] - level)

    def rotate(self, x: Ciphertext, step: int) -> Ciphertext:
        return self.cc.EvalRotate(x, step)

    def hoist(self, x: Ciphertext) -> Any:
        return self.cc.EvalFastRotationPrecompute(x)

    def rotate_hoisted(self, x: Ciphertext, hoisted: Any, step: int) -> Ciphertext:
        return self.cc.EvalFastRotation(x, self._unsigned(step), hoisted)

    def add_rotations(self, x: Ciphertext, steps: Sequence[int]) -> Ciphertext:
        """Sums over the extended modulus, so that the whole sum comes down once."""
        hoisted = self.hoist(x)
        turned = (self.cc.EvalFastRotationExt(x, self._unsigned(s), hoisted, True) for s in steps)
        total = next(turned)
        for term in turned:
            self.cc.EvalAddInPlaceNoCheck(total, term)
        return self.accumulate(self.cc.KeySwitchDown(total), x)

    def _unsigned(self, step: int) -> int:
        return step % (self.parameters.ring_dim // 2)

    def conjugate(self, x: Ciphertext) -> Ciphertext:
        keys = self.cc.GetEvalAutomorphismKeyMap(x.GetKeyTag())
        return self.cc.EvalAutomorphism(x, 2 * self.parameters.ring_dim - 1, keys)

    def bootstrap(self, x: Ciphertext, shrink: int, grow: int, real: bool) -> Ciphertext:
        settings = self.parameters.bootstrapping
        assert settings is not None
        rough = self._refresh(x, shrink)
        if settings.iterations == 1:
            return self.drop(self._times_whole(rough, 2.0**grow), refreshed_level(self.parameters))
        # Refresh what the first iteration missed, magnified, and add it back.
        missed = self.sub(x, self._times_whole(self.drop(rough, 1), 2.0**shrink))
        fine = self._refresh(missed, shrink - settings.precision)
        total = self.add(
            self.mul_plain(rough, 2.0**grow),
            self.mul_plain(fine, 2.0 ** (grow - settings.precision)),
        )
        return self.drop(self.rescale(total), refreshed_level(self.parameters))

    def _refresh(self, x: Ciphertext, shrink: int) -> Ciphertext:
        """x / 2 ** shrink. A bootstrap begins by dividing by the square of the stated scale."""
        relabelled = x.Clone()
        relabelled.SetScalingFactor(x.GetScalingFactor() * 2 ** (shrink / 2))
        return self.rescale(self.cc.EvalBootstrap(relabelled))
