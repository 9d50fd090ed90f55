// The compiler manages scales: OpenFHE is never left to rescale or to match levels. Programs
// that bootstrap use FLEXIBLEAUTO, which ignores Rescale and LevelReduce, so Compress does both.
#include "adapter.h"

#include <cmath>
#include <exception>
#include <map>
#include <memory>
#include <stdexcept>
#include <tuple>

#include "kestrel.h"
#include "plan.h"

using lbcrypto::DCRTPoly;
using lbcrypto::Plaintext;

struct kestrel_value {
    Ciphertext ciphertext;
    std::shared_ptr<std::vector<DCRTPoly>> hoisted = nullptr;
};

struct kestrel {
    const Context cc;
    const Request& request;
    std::vector<Ciphertext> reply;
    // By factor, vector, public vector, level and degree. Null for one that was needed only once.
    std::map<std::tuple<double, int, int, int, size_t>, Plaintext> encoded = {};
    size_t room = plan.cache_bytes;
    std::exception_ptr error = nullptr;
};

Context make_context() {
    using namespace lbcrypto;
    CCParams<CryptoContextCKKSRNS> wanted;
    wanted.SetSecurityLevel(plan.security_bits ? HEStd_128_classic : HEStd_NotSet);
    wanted.SetSecretKeyDist(UNIFORM_TERNARY);
    wanted.SetScalingTechnique(plan.bootstrapping ? FLEXIBLEAUTO : FIXEDMANUAL);
    wanted.SetCKKSDataType(COMPLEX);
    wanted.SetRingDim(plan.ring_dim);
    wanted.SetBatchSize(plan.slots);
    wanted.SetMultiplicativeDepth(plan.levels);
    wanted.SetScalingModSize(plan.scale_bits);
    wanted.SetFirstModSize(plan.first_bits);
    wanted.SetNumLargeDigits(plan.digits);
    Context cc = GenCryptoContext(wanted);
    cc->Enable(PKE | KEYSWITCH | LEVELEDSHE | ADVANCEDSHE | FHE);

    std::vector<uint64_t> primes;
    for (const auto& tower : cc->GetElementParams()->GetParams())
        primes.push_back(tower->GetModulus().ConvertToInt<uint64_t>());
    if (cc->GetRingDimension() != plan.ring_dim || (!plan.primes.empty() && primes != plan.primes))
        throw std::runtime_error(
            "this OpenFHE chose another ring or other primes than the program was planned for");
    if (const auto& settings = plan.bootstrapping)
        cc->EvalBootstrapSetup(std::vector(2, settings->transform_levels), {0, 0}, plan.slots);
    return cc;
}

int level_of(const Ciphertext& x) {
    return plan.levels - static_cast<int>(x->GetLevel());
}

std::vector<Ciphertext> evaluate(const Context& cc, const Request& request) {
    kestrel k{cc, request, std::vector<Ciphertext>(plan.reply_levels.size())};
    kestrel_program(&k);
    if (k.error)
        std::rethrow_exception(k.error);
    for (const Ciphertext& x : k.reply)
        if (!x)
            throw std::runtime_error("the program left part of its reply unwritten");
    return k.reply;
}

namespace {

// No exception may cross the C program, so the first one waits for its return.
template <typename Operation>
auto guarded(kestrel* k, Operation operation) -> decltype(operation()) {
    try {
        if (!k->error)
            return operation();
    } catch (...) {
        k->error = std::current_exception();
    }
    return decltype(operation())();
}

template <typename Operation>
kestrel_ct value_of(kestrel* k, Operation operation) {
    return guarded(k, [&] { return new kestrel_value{operation()}; });
}

Ciphertext at_level(const Ciphertext& x, int level) {
    if (level_of(x) != level)
        throw std::runtime_error("this OpenFHE left a ciphertext at level " +
                                 std::to_string(level_of(x)) + ", and the plan has " +
                                 std::to_string(level));
    return x;
}

// The shortest stretch of slots that repeats to fill a ciphertext.
Slots period(const StoredVector& vector) {
    size_t length = 1;
    while (length <= vector.mask)
        length *= 2;
    const double* values = constants + vector.start;
    // `bits` counts through the numbers that have only the mask's bits, so j is them closed up.
    std::vector<size_t> closed_up(length);
    for (size_t j = 1, bits = 0; (bits = (bits - vector.mask) & vector.mask); j++)
        closed_up[bits] = j;
    Slots slots(length);
    for (size_t p = 0; p < length; p++) {
        const size_t j = closed_up[(p + vector.turn) & vector.mask];
        slots[p] = vector.is_complex ? std::complex(values[2 * j], values[2 * j + 1]) : values[j];
    }
    return slots;
}

Plaintext encode(const Context& cc, Slots values, int level, size_t degree) {
    double squares = 0;
    for (const auto& value : values)
        squares += std::norm(value);
    // OpenFHE throws on a vector that rounds to nothing, unless it is exactly zero.
    if (std::ldexp(std::sqrt(squares), plan.scale_bits) < 2 * values.size())
        values.assign(values.size(), 0);
    Plaintext plain =
        cc->MakeCKKSPackedPlaintext(values, degree, plan.levels - level, nullptr, values.size());
    plain->SetSlots(plan.slots);
    return plain;
}

// A plaintext is kept from the second time that it is needed, while there is room.
Plaintext plaintext(kestrel* k, double factor, int vector, int public_vector, int level,
                    size_t degree) {
    auto [entry, is_new] = k->encoded.try_emplace({factor, vector, public_vector, level, degree});
    if (entry->second)
        return entry->second;
    const Slots constant = vector == KESTREL_NONE ? Slots{1} : period(plan.vectors.at(vector));
    Slots values = public_vector == KESTREL_NONE ? Slots(constant.size(), 1)
                                                 : k->request.public_vectors.at(public_vector);
    for (size_t p = 0; p < values.size(); p++)
        values[p] *= factor * constant[p % constant.size()];
    Plaintext plain = encode(k->cc, values, level, degree);
    if (const size_t size = size_t{8} * plan.ring_dim * (level + 2); !is_new && size <= k->room) {
        entry->second = plain;
        k->room -= size;
    }
    return plain;
}

// A factor that encodes as itself, and not times the scale, leaves the degree alone.
template <typename Number>
Ciphertext times_whole(const Context& cc, const Ciphertext& x, Number factor) {
    const auto& rns = dynamic_cast<lbcrypto::CryptoParametersRNS&>(*cc->GetCryptoParameters());
    Ciphertext product = cc->EvalMult(x, factor / rns.GetScalingFactorReal(x->GetLevel()));
    product->SetNoiseScaleDeg(x->GetNoiseScaleDeg());
    product->SetScalingFactor(x->GetScalingFactor());
    return product;
}

Ciphertext rescale(const Context& cc, const Ciphertext& x) {
    return at_level(plan.bootstrapping ? cc->Compress(x, level_of(x), 1) : cc->Rescale(x),
                    level_of(x) - 1);
}

Ciphertext drop(const Context& cc, const Ciphertext& x, int level) {
    if (level >= level_of(x))
        return at_level(x, level)->Clone();
    return at_level(plan.bootstrapping ? cc->Compress(x, level + 1, x->GetNoiseScaleDeg())
                                       : cc->LevelReduce(x, nullptr, level_of(x) - level),
                    level);
}

uint32_t unsigned_step(int step) {
    return static_cast<uint32_t>(step) % (plan.ring_dim / 2);
}

// Sums over the extended modulus, so that the whole sum comes down once.
Ciphertext sum_rotations(const Context& cc, const Ciphertext& x, int stride, int first, int count) {
    const auto hoisted = cc->EvalFastRotationPrecompute(x);
    Ciphertext total;
    for (int n = first; n < first + count; n++) {
        if (n == 0)
            continue;
        Ciphertext term = cc->EvalFastRotationExt(x, unsigned_step(n * stride), hoisted, true);
        if (total)
            cc->EvalAddInPlaceNoCheck(total, term);
        else
            total = term;
    }
    total = cc->KeySwitchDown(total);
    cc->EvalAddInPlace(total, x);
    return total;
}

// x / 2^shrink. A bootstrap begins by dividing by the square of the stated scale.
Ciphertext refresh(const Context& cc, const Ciphertext& x, int shrink) {
    Ciphertext relabelled = x->Clone();
    relabelled->SetScalingFactor(x->GetScalingFactor() * std::exp2(shrink / 2.0));
    return rescale(cc, cc->EvalBootstrap(relabelled));
}

Ciphertext bootstrap(const Context& cc, const Ciphertext& x, int shrink, int grow) {
    const Bootstrapping& settings = plan.bootstrapping.value();
    const Ciphertext rough = refresh(cc, x, shrink);
    if (settings.iterations == 1)
        return drop(cc, times_whole(cc, rough, std::exp2(grow)), settings.refreshed_level);
    // Refresh what the first iteration missed, magnified, and add it back.
    const Ciphertext missed =
        cc->EvalSub(x, times_whole(cc, drop(cc, rough, 1), std::exp2(shrink)));
    const Ciphertext fine = refresh(cc, missed, shrink - settings.precision);
    const Ciphertext total = cc->EvalAdd(cc->EvalMult(rough, std::exp2(grow)),
                                         cc->EvalMult(fine, std::exp2(grow - settings.precision)));
    return drop(cc, rescale(cc, total), settings.refreshed_level);
}

}  // namespace

kestrel_ct kestrel_load(kestrel* k, int upload) {
    return value_of(k, [&] { return k->request.ciphertexts.at(upload); });
}

void kestrel_store(kestrel* k, kestrel_ct x, int reply) {
    guarded(k, [&] { k->reply.at(reply) = at_level(x->ciphertext, plan.reply_levels.at(reply)); });
}

void kestrel_free(kestrel*, kestrel_ct x) {
    delete x;
}

kestrel_ct kestrel_add(kestrel* k, kestrel_ct x, kestrel_ct y) {
    return value_of(k, [&] { return k->cc->EvalAdd(x->ciphertext, y->ciphertext); });
}

kestrel_ct kestrel_accumulate(kestrel* k, kestrel_ct x, kestrel_ct y) {
    const std::unique_ptr<kestrel_value> used_up(x);
    return value_of(k, [&] {
        k->cc->EvalAddInPlace(x->ciphertext, y->ciphertext);
        return x->ciphertext;
    });
}

kestrel_ct kestrel_sub(kestrel* k, kestrel_ct x, kestrel_ct y) {
    return value_of(k, [&] { return k->cc->EvalSub(x->ciphertext, y->ciphertext); });
}

kestrel_ct kestrel_negate(kestrel* k, kestrel_ct x) {
    return value_of(k, [&] { return k->cc->EvalNegate(x->ciphertext); });
}

kestrel_ct kestrel_mul(kestrel* k, kestrel_ct x, kestrel_ct y) {
    return value_of(k, [&] { return k->cc->EvalMultNoRelin(x->ciphertext, y->ciphertext); });
}

kestrel_ct kestrel_times_i(kestrel* k, kestrel_ct x) {
    return value_of(k, [&] { return times_whole(k->cc, x->ciphertext, std::complex(0.0, 1.0)); });
}

kestrel_ct kestrel_conjugate(kestrel* k, kestrel_ct x) {
    return value_of(k, [&] {
        const auto& keys = k->cc->GetEvalAutomorphismKeyMap(x->ciphertext->GetKeyTag());
        return k->cc->EvalAutomorphism(x->ciphertext, 2 * plan.ring_dim - 1, keys);
    });
}

kestrel_ct kestrel_add_plain(kestrel* k, kestrel_ct x, double factor, int vector,
                             int public_vector) {
    // Always as a vector: OpenFHE's releases disagree on how to scale a number that is added.
    return value_of(k, [&] {
        Plaintext plain = plaintext(k, factor, vector, public_vector, level_of(x->ciphertext),
                                    x->ciphertext->GetNoiseScaleDeg());
        return k->cc->EvalAdd(x->ciphertext, plain);
    });
}

kestrel_ct kestrel_mul_plain(kestrel* k, kestrel_ct x, double factor, int vector,
                             int public_vector) {
    return value_of(k, [&] {
        if (vector == KESTREL_NONE && public_vector == KESTREL_NONE)
            return k->cc->EvalMult(x->ciphertext, factor);
        Plaintext plain = plaintext(k, factor, vector, public_vector, level_of(x->ciphertext), 1);
        return k->cc->EvalMult(x->ciphertext, plain);
    });
}

kestrel_ct kestrel_relinearize(kestrel* k, kestrel_ct x) {
    return value_of(k, [&] { return k->cc->Relinearize(x->ciphertext); });
}

kestrel_ct kestrel_rescale(kestrel* k, kestrel_ct x) {
    return value_of(k, [&] { return rescale(k->cc, x->ciphertext); });
}

kestrel_ct kestrel_drop(kestrel* k, kestrel_ct x, int level) {
    return value_of(k, [&] { return drop(k->cc, x->ciphertext, level); });
}

kestrel_ct kestrel_bootstrap(kestrel* k, kestrel_ct x, int shrink, int grow) {
    return value_of(k, [&] { return bootstrap(k->cc, x->ciphertext, shrink, grow); });
}

kestrel_ct kestrel_bootstrap_real(kestrel* k, kestrel_ct x, int shrink, int grow) {
    return kestrel_bootstrap(k, x, shrink, grow);
}

kestrel_ct kestrel_rotate(kestrel* k, kestrel_ct x, int step) {
    return value_of(k, [&] { return k->cc->EvalRotate(x->ciphertext, step); });
}

kestrel_ct kestrel_hoist(kestrel* k, kestrel_ct x) {
    return guarded(k, [&] {
        return new kestrel_value{nullptr, k->cc->EvalFastRotationPrecompute(x->ciphertext)};
    });
}

kestrel_ct kestrel_rotate_hoisted(kestrel* k, kestrel_ct x, kestrel_ct hoisted, int step) {
    return value_of(k, [&] {
        return k->cc->EvalFastRotation(x->ciphertext, unsigned_step(step), hoisted->hoisted);
    });
}

kestrel_ct kestrel_sum_rotations(kestrel* k, kestrel_ct x, int stride, int first, int count) {
    return value_of(k, [&] { return sum_rotations(k->cc, x->ciphertext, stride, first, count); });
}
