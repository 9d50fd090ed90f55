// kestrel_server: evaluates the program on one request. It never sees the secret key.
#include <algorithm>
#include <cmath>
#include <iostream>
#include <set>
#include <sstream>

#include "adapter.h"
#include "container.h"
#include "kestrel.h"
#include "plan.h"

#include "ciphertext-ser.h"
#include "cryptocontext-ser.h"
#include "key/key-ser.h"

using namespace lbcrypto;
using std::runtime_error;
using std::to_string;

namespace {

const std::string SAME_RELEASE =
    "\nhint: this server has OpenFHE " + GetOPENFHEVersion() +
    "; build it on the release that made the keys, or use kestrelc eval";

void check_constants() {
    if (plan.program_id != kestrel_program_id ||
        checksum(constants, constants_bytes) != plan.constants_crc)
        throw runtime_error(
            "this server was built from damaged files, or from those of different programs"
            "\nhint: write its folder again with kestrelc SOURCE -o DIR/");
}

void check_label(const Container& file) {
    if (file.label.program_id != plan.program_id)
        throw runtime_error(file.path + " was made for another program (" +
                            file.label.program_id.substr(0, 8) + ") than this server's (" +
                            plan.program_id.substr(0, 8) +
                            ")\nhint: if the program was compiled again, a client file is stale: "
                            "take the new one, make new keys, and encrypt again");
    if (file.label.engine != OPENFHE_ENGINE)
        throw runtime_error(file.path + " was made with " +
                            (file.label.engine == SEAL_ENGINE ? "SEAL" : "the vector engine") +
                            ", and this server runs on OpenFHE"
                            "\nhint: make keys and requests with the openfhe engine");
}

template <typename Read>
void read_blob(Container& file, const Blob& blob, Read read) {
    try {
        read(file.seek(blob));
    } catch (const std::exception& error) {
        throw runtime_error("OpenFHE cannot read " + file.path + ": " + error.what() +
                            SAME_RELEASE);
    }
}

// OpenFHE attaches what it loads to an existing context if their parameters are equal.
void check_context(const Context& cc, const CryptoObject<DCRTPoly>& loaded, const Container& file) {
    if (loaded.GetCryptoContext() != cc)
        throw runtime_error(file.path + " has other parameters than this program" + SAME_RELEASE);
}

// OpenFHE names the rotations that it bootstraps with only by making keys for them. So make
// some to throw away, on a chain so short that they are cheap.
std::set<uint32_t> bootstrap_automorphisms() {
    CCParams<CryptoContextCKKSRNS> wanted;
    wanted.SetSecurityLevel(HEStd_NotSet);
    wanted.SetScalingTechnique(FLEXIBLEAUTO);
    wanted.SetRingDim(plan.ring_dim);
    wanted.SetMultiplicativeDepth(1);
    Context cc = GenCryptoContext(wanted);
    cc->Enable(PKE | KEYSWITCH | LEVELEDSHE | ADVANCEDSHE | FHE);
    const std::vector budget(2, plan.bootstrapping->transform_levels);
    cc->EvalBootstrapSetup(budget, {0, 0}, plan.slots, 0, /* precompute */ false);
    const auto key = cc->KeyGen().secretKey;
    cc->EvalBootstrapKeyGen(key, plan.slots);
    const auto indices = cc->GetExistingEvalAutomorphismKeyIndices(key->GetKeyTag());
    cc->ClearEvalAutomorphismKeys(key->GetKeyTag());
    return indices;
}

// A key that does not fit would crash OpenFHE, or give wrong numbers.
void check_keys(const Context& cc, const Container& file) {
    const std::string& tag = file.label.key_set;
    if (!cc->GetAllEvalMultKeys().count(tag))
        throw file.damaged("its keys are not those that its header names");
    const auto key = cc->GetEvalMultKeyVector(tag).at(0);
    check_context(cc, *key, file);

    // Files do not list the special primes: each release of OpenFHE works out its own.
    const auto& rns = dynamic_cast<CryptoParametersRNS&>(*cc->GetCryptoParameters());
    const auto& ours = *rns.GetParamsQP();
    const auto& theirs = *key->GetAVector().at(0).GetParams();
    if (theirs != ours)
        throw runtime_error(file.path + " has other special primes than this OpenFHE uses: " +
                            to_string(theirs.GetParams().size() - plan.levels - 1) + " against " +
                            to_string(ours.GetParams().size() - plan.levels - 1) + SAME_RELEASE);

    const auto present = cc->GetExistingEvalAutomorphismKeyIndices(tag);
    for (int step : plan.rotations)
        if (!present.count(FindAutomorphismIndex2nComplex(step, 2 * plan.ring_dim)))
            throw runtime_error(file.path + " has no key for a rotation by " + to_string(step));
    if (plan.conjugates && !present.count(2 * plan.ring_dim - 1))
        throw runtime_error(file.path + " has no key for conjugation");
    if (plan.bootstrapping) {
        const auto needed = bootstrap_automorphisms();
        if (!std::includes(present.begin(), present.end(), needed.begin(), needed.end()))
            throw runtime_error(file.path + " lacks bootstrap keys that this OpenFHE needs, as "
                                "its releases bootstrap with different rotations" + SAME_RELEASE);
    }
}

void load_keys(const Context& cc, Container& file) {
    const std::vector<Blob> blobs = file.blobs(2);
    read_blob(file, blobs[0], [&](auto& in) { cc->DeserializeEvalMultKey(in, SerType::BINARY); });
    if (blobs[1].size)
        read_blob(file, blobs[1],
                  [&](auto& in) { cc->DeserializeEvalAutomorphismKey(in, SerType::BINARY); });
    check_keys(cc, file);
}

Request load_request(const Context& cc, Container& file) {
    const std::vector<Blob> blobs = file.blobs(plan.upload_levels.size() + plan.public_vectors);
    auto blob = blobs.begin();
    Request request;
    for (int level : plan.upload_levels) {
        auto& x = request.ciphertexts.emplace_back();
        read_blob(file, *blob++, [&](auto& in) { Serial::Deserialize(x, in, SerType::BINARY); });
        if (!x || x->GetKeyTag() != file.label.key_set)
            throw file.damaged("a ciphertext does not belong to the key set that its header names");
        check_context(cc, *x, file);
        if (level_of(x) != level || x->GetNoiseScaleDeg() != 1 || x->GetElements().size() != 2 ||
            x->GetElements()[0].GetNumOfElements() != level + 1u)
            throw file.damaged("a ciphertext is not a fresh one at level " + to_string(level));
    }
    for (; blob != blobs.end(); ++blob) {
        Slots& slots = request.public_vectors.emplace_back(plan.slots);
        if (blob->size != slots.size() * sizeof slots[0])
            throw file.damaged("a public vector has the wrong length");
        file.seek(*blob).read(reinterpret_cast<char*>(slots.data()), blob->size);
        for (const auto& value : slots)
            if (!std::isfinite(value.real()) || !std::isfinite(value.imag()))
                throw file.damaged("a public vector is not finite");
    }
    return request;
}

void serve(const std::string& keys_path, const std::string& request_path,
           const std::string& reply_path) {
    check_constants();
    Container keys(keys_path, Kind::evaluation_keys), request_file(request_path, Kind::request);
    check_label(keys);
    check_label(request_file);
    if (request_file.label.key_set != keys.label.key_set)
        throw runtime_error(request_path + " was made with another key set than " + keys_path +
                            "\nhint: use the secret.key and eval.keys of one run of keygen");
    check_destination(reply_path);

    const Context cc = make_context();
    const Request request = load_request(cc, request_file);
    load_keys(cc, keys);
    std::vector<std::string> blobs;
    for (const auto& ciphertext : evaluate(cc, request)) {
        std::ostringstream stream;
        Serial::Serialize(ciphertext, stream, SerType::BINARY);
        blobs.push_back(stream.str());
    }
    Label label = request_file.label;
    label.kind = Kind::reply;
    write_container(reply_path, label, blobs);
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 4) {
        const bool asked = count == 2 && arguments[1] == std::string("--help");
        (asked ? std::cout : std::cerr) << "usage: kestrel_server EVAL_KEYS REQUEST REPLY\n";
        return asked ? 0 : 2;
    }
    if (!plan.security_bits)
        std::cerr << "warning: this program is INSECURE, and protects no data\n";
    try {
        serve(arguments[1], arguments[2], arguments[3]);
    } catch (const std::exception& error) {
        std::cerr << "error: " << error.what() << '\n';
        return 1;
    }
}
