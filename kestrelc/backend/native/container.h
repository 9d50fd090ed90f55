// kestrelc's file of keys or ciphertexts: a header, then blobs, with checksums on both.
#pragma once

#include <cstdint>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

enum class Kind : uint32_t { program = 1, secret_key, evaluation_keys, request, reply };

struct Label {
    Kind kind;
    uint32_t engine, security_bits;
    std::string program_id, key_set;
};
constexpr uint32_t OPENFHE_ENGINE = 1, SEAL_ENGINE = 2;

struct Blob {
    uint64_t start, size;
};

// Reads the header at once, and the rest when the blobs are asked for.
class Container {
public:
    Container(const std::string& path, Kind expected);
    // Checks every byte first: OpenFHE loads a flipped bit without complaint.
    std::vector<Blob> blobs(size_t expected);
    std::istream& seek(const Blob& blob);
    std::runtime_error damaged(const std::string& how) const;

    const std::string path;
    Label label;

private:
    std::string read(const Blob& blob);
    std::string read_header(Kind expected);
    std::runtime_error truncated(const std::string& amount) const;

    std::ifstream stream;
    uint64_t body_bytes, blob_count, body_crc;
};

uint32_t checksum(const void* data, size_t size, uint32_t so_far = 0);

// Refuses, before the work, a place for the reply that would fail or would destroy a key.
void check_destination(const std::string& path);

// The file appears whole, or not at all.
void write_container(const std::string& path, const Label& label,
                     const std::vector<std::string>& blobs);
