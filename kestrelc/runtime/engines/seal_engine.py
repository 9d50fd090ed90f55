"""The engine on Microsoft SEAL, through tenseal. It has neither hoisting nor bootstraps."""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from kestrelc.errors import KestrelError
from kestrelc.ir.chain import galois_element
from kestrelc.ir.spec import Parameters
from kestrelc.ir.tensor import Array
from kestrelc.runtime.engines.protocol import Ciphertext, Plaintext
from kestrelc.runtime.vector.slots import seal_order

# SEAL's own security table ends here. `ir.security` checks the larger rings too.
LARGEST_CHECKED_RING = 1 << 15


def _allowing_transparent(operation: Callable[..., None], *operands: Any) -> None:
    """SEAL finishes y - y or x * 0, and then throws because the result needs no key to read.

    Such a result is a constant that the server already knows, so it gives nothing away.
    """
    try:
        operation(*operands)
    except RuntimeError as error:
        if "transparent" not in str(error):
            raise


class SEAL:
    """SEAL orders its slots by powers of 3. Conjugating the odd ones orders them by powers of -3,
    and only in that order is multiplying every slot by i free.
    """

    name = "seal"
    # Its calls hold the interpreter's lock.
    workers = 1

    def __init__(self, parameters: Parameters) -> None:
        seal = self.seal = importlib.import_module("tenseal.sealapi")
        p = self.parameters = parameters
        candidates = seal.CoeffModulus.Create(p.ring_dim, [60, 60])
        special = next(prime for prime in candidates if prime.value() not in p.primes)
        wanted = seal.EncryptionParameters(seal.SCHEME_TYPE.CKKS)
        wanted.set_poly_modulus_degree(p.ring_dim)
        wanted.set_coeff_modulus([*map(seal.Modulus, p.primes), special])
        checked = p.security_bits and p.ring_dim <= LARGEST_CHECKED_RING
        security = seal.SEC_LEVEL_TYPE.TC128 if checked else seal.SEC_LEVEL_TYPE.NONE
        self.context = seal.SEALContext(wanted, True, security)
        if not self.context.parameters_set():
            raise KestrelError(f"SEAL refuses the plan: {self.context.parameters_error_message()}")
        self.encoder = seal.CKKSEncoder(self.context)
        self.evaluator = seal.Evaluator(self.context)
        self.scale = 2.0**p.scale_bits
        self.level_ids: list[Any] = []
        data = self.context.first_context_data()
        while data:
            self.level_ids.insert(0, data.parms_id())
            data = data.next_context_data()
        self.secret_key = seal.SecretKey()
        self.relin_keys = seal.RelinKeys()
        self.galois_keys = seal.GaloisKeys()

    def share_cores(self, among: int) -> None:
        """It only ever uses one."""

    def generate_keys(self, rotations: Sequence[int], conjugates: bool) -> None:
        generator = self.seal.KeyGenerator(self.context)
        self.secret_key = generator.secret_key()
        generator.create_relin_keys(self.relin_keys)
        elements = [galois_element(step, self.parameters.ring_dim) for step in rotations]
        elements += [2 * self.parameters.ring_dim - 1] * conjugates
        generator.create_galois_keys(elements, self.galois_keys)

    def _new(self, operation: Callable[..., None], *operands: Any) -> Ciphertext:
        result = self.seal.Ciphertext()
        _allowing_transparent(operation, *operands, result)
        return result

    def encrypt(self, values: Array, level: int) -> Ciphertext:
        encryptor = self.seal.Encryptor(self.context, self.secret_key)
        result = self.seal.Ciphertext()
        encryptor.encrypt_symmetric(self.encode(values, level, 1), result)
        return result

    def decrypt(self, x: Ciphertext) -> Array:
        plain = self.seal.Plaintext()
        self.seal.Decryptor(self.context, self.secret_key).decrypt(x, plain)
        copies = seal_order(np.array(self.encoder.decode_complex(plain)))
        slots: Array = copies.reshape(-1, self.parameters.slots).mean(0)
        return slots

    def encode(self, values: Array | float, level: int, degree: int) -> Plaintext:
        return self._encode(values, level, self.scale**degree)

    def _encode(self, values: Array | float, level: int, scale: float) -> Plaintext:
        plain, slots = self.seal.Plaintext(), self.parameters.ring_dim // 2
        if not isinstance(values, float):
            values = seal_order(np.resize(values, slots)).tolist()
        self.encoder.encode(values, self.level_ids[level], scale, plain)
        return plain

    def state(self, x: Ciphertext) -> tuple[int, int]:
        return x.coeff_modulus_size() - 1, round(math.log(x.scale, self.scale))

    def add(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._new(self.evaluator.add, x, y)

    def accumulate(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        _allowing_transparent(self.evaluator.add_inplace, x, y)
        return x

    def sub(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._new(self.evaluator.sub, x, y)

    def negate(self, x: Ciphertext) -> Ciphertext:
        return self._new(self.evaluator.negate, x)

    def mul(self, x: Ciphertext, y: Ciphertext) -> Ciphertext:
        return self._new(self.evaluator.multiply, x, y)

    def add_plain(self, x: Ciphertext, plain: Plaintext) -> Ciphertext:
        return self._new(self.evaluator.add_plain, x, plain)

    def mul_plain(self, x: Ciphertext, plain: Plaintext) -> Ciphertext:
        return self._new(self.evaluator.multiply_plain, x, plain)

    def times_i(self, x: Ciphertext) -> Ciphertext:
        return self.mul_plain(x, self._encode(np.array([1j]), self.state(x)[0], 1.0))

    def relinearize(self, x: Ciphertext) -> Ciphertext:
        return self._new(self.evaluator.relinearize, x, self.relin_keys)

    def rescale(self, x: Ciphertext) -> Ciphertext:
        result = self._new(self.evaluator.rescale_to_next, x)
        # The compiler has already allowed for the prime not being a power of two.
        result.scale = x.scale / self.scale
        return result

    def drop(self, x: Ciphertext, level: int) -> Ciphertext:
        # A level at a time, since a transparent ciphertext would stop SEAL's own loop.
        result = self._new(self.evaluator.mod_switch_to, x, x.parms_id())
        for _ in range(self.state(x)[0] - level):
            _allowing_transparent(self.evaluator.mod_switch_to_next_inplace, result)
        return result

    def rotate(self, x: Ciphertext, step: int) -> Ciphertext:
        element = galois_element(step, self.parameters.ring_dim)
        return self._new(self.evaluator.apply_galois, x, element, self.galois_keys)

    def hoist(self, x: Ciphertext) -> Any:
        return None

    def rotate_hoisted(self, x: Ciphertext, hoisted: Any, step: int) -> Ciphertext:
        return self.rotate(x, step)

    def add_rotations(self, x: Ciphertext, steps: Sequence[int]) -> Ciphertext:
        return self.accumulate(reduce(self.accumulate, (self.rotate(x, s) for s in steps)), x)

    def conjugate(self, x: Ciphertext) -> Ciphertext:
        return self._new(self.evaluator.complex_conjugate, x, self.galois_keys)

    def bootstrap(self, x: Ciphertext, shrink: int, grow: int, real: bool) -> Ciphertext:
        raise KestrelError("SEAL cannot bootstrap")
