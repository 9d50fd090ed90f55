// kestrel.h, implemented on OpenFHE.
#pragma once

#include <complex>
#include <vector>

#include "openfhe.h"

using Context = lbcrypto::CryptoContext<lbcrypto::DCRTPoly>;
using Ciphertext = lbcrypto::Ciphertext<lbcrypto::DCRTPoly>;
using Slots = std::vector<std::complex<double>>;

struct Request {
    std::vector<Ciphertext> ciphertexts;
    std::vector<Slots> public_vectors;
};

// A context with the plan's parameters, and no keys.
Context make_context();

// Runs the program, and returns the reply's ciphertexts. The keys must have been loaded.
std::vector<Ciphertext> evaluate(const Context& cc, const Request& request);

int level_of(const Ciphertext& x);
