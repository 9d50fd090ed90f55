// What the compiler decided, besides the program's calls. plan.cpp holds the values.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

struct Bootstrapping {
    uint32_t transform_levels;
    int iterations;
    // Bits of precision that one iteration is trusted to give.
    int precision;
    int refreshed_level;
};

// Slot p holds value j, where j is the bits of p + turn that mask selects, closed up.
struct StoredVector {
    // Positions among the doubles of constants.bin. A complex value takes two.
    size_t start, end;
    bool is_complex;
    size_t mask;
    int64_t turn;
};

struct Plan {
    std::string program_id;
    uint32_t security_bits;
    uint32_t ring_dim, slots;
    int levels, scale_bits, first_bits, digits;
    // Empty with bootstrapping, where OpenFHE chooses them.
    std::vector<uint64_t> primes;
    std::optional<Bootstrapping> bootstrapping;
    std::vector<int> rotations;
    bool conjugates;
    std::vector<int> upload_levels;
    size_t public_vectors;
    std::vector<int> reply_levels;
    // Bytes of encoded plaintexts that the server may keep.
    size_t cache_bytes;
    uint32_t constants_crc;
    std::vector<StoredVector> vectors;
};

extern const Plan plan;

// constants.S puts constants.bin in the executable, which therefore runs from anywhere.
extern const double constants[] asm("kestrel_constants");
extern const uint64_t constants_bytes asm("kestrel_constants_bytes");
