#include "container.h"

#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <random>

namespace fs = std::filesystem;
using std::string;
using std::to_string;

namespace {

const string MAGIC = "KESTRELC";
// What this server writes, and the newest whose header it can read.
constexpr uint32_t VERSION = 1, NEWEST_VERSION = 3;
constexpr uint64_t FIELD_BYTES = 136, HEADER_BYTES = 140, LENGTH_BYTES = 8, CHUNK_BYTES = 1 << 20;

string noun(Kind kind) {
    const char* nouns[] = {"a compiled program", "a secret key", "evaluation keys", "a request",
                           "a reply"};
    return nouns[static_cast<uint32_t>(kind) - 1];
}

// Little-endian. Bytes past the end count as zero.
uint64_t number_at(const string& bytes, size_t offset, size_t width) {
    uint64_t number = 0;
    for (size_t i = 0; i < width && offset + i < bytes.size(); i++)
        number |= uint64_t{static_cast<unsigned char>(bytes[offset + i])} << 8 * i;
    return number;
}

string number_bytes(uint64_t number, size_t width) {
    string bytes;
    for (size_t i = 0; i < width; i++)
        bytes += static_cast<char>(number >> 8 * i);
    return bytes;
}

string padded(string text, size_t width) {
    text.resize(width);
    return text;
}

uint32_t crc_of(const string& bytes, uint32_t so_far = 0) {
    return checksum(bytes.data(), bytes.size(), so_far);
}

std::runtime_error unwritable(const string& path, const string& reason) {
    return std::runtime_error("cannot write " + path + ": " + reason);
}

void replace_file(const string& path, const string& content) {
    const fs::path target = fs::weakly_canonical(fs::absolute(path));
    // The work is done, and stopping now would leave the draft behind.
    for (int signal : {SIGINT, SIGTERM, SIGHUP, SIGXFSZ})
        std::signal(signal, SIG_IGN);
    const fs::path draft =
        target.parent_path() / (".kestrelc-" + to_string(std::random_device{}()));
    std::FILE* file = std::fopen(draft.c_str(), "wbx");
    if (!file)
        throw unwritable(path, std::strerror(errno));
    const bool written = std::fwrite(content.data(), 1, content.size(), file) == content.size() &&
                         std::fflush(file) == 0 && fsync(fileno(file)) == 0;
    if (std::fclose(file) != 0 || !written || std::rename(draft.c_str(), target.c_str()) != 0) {
        const string reason = std::strerror(errno);
        std::remove(draft.c_str());
        throw unwritable(path, reason);
    }
}

}  // namespace

uint32_t checksum(const void* data, size_t size, uint32_t so_far) {
    return crc32_z(so_far, static_cast<const Bytef*>(data), size);
}

Container::Container(const string& path, Kind expected) : path(path) {
    std::error_code error;
    const uint64_t found = fs::file_size(path, error);
    if (!error)
        stream.open(path, std::ios::binary);
    if (!stream.is_open())
        throw std::runtime_error("cannot read " + path + ": " +
                                 (error ? error.message() : std::strerror(errno)));
    const string header = read_header(expected);
    const uint32_t kind = number_at(header, 12, 4);
    label = {Kind{kind}, static_cast<uint32_t>(number_at(header, 16, 4)),
             static_cast<uint32_t>(number_at(header, 20, 4)), header.substr(24, 64).c_str(),
             header.substr(88, 32).c_str()};
    body_bytes = number_at(header, 120, 8);
    blob_count = number_at(header, 128, 4);
    body_crc = number_at(header, 132, 4);

    if (label.kind < Kind::program || label.kind > Kind::reply)
        throw damaged("its header names an unknown kind of file");
    if (label.kind != expected)
        throw std::runtime_error(path + " holds " + noun(label.kind) + ", not " + noun(expected));
    if (found - HEADER_BYTES < body_bytes)
        throw truncated(to_string(found) + " of its " + to_string(HEADER_BYTES + body_bytes));
    if (found - HEADER_BYTES > body_bytes)
        throw damaged(to_string(found - HEADER_BYTES - body_bytes) + " bytes follow its end");
}

string Container::read_header(Kind expected) {
    const string header = read({0, HEADER_BYTES});
    const string fields = padded(header, FIELD_BYTES), start = header.substr(0, MAGIC.size());
    const uint64_t stated = number_at(header, FIELD_BYTES, 4);
    // A header whose checksum is right but for its first bytes is ours, and damaged.
    if (MAGIC.rfind(start, 0) != 0 && stated != crc_of(MAGIC + fields.substr(MAGIC.size())))
        throw std::runtime_error(path + " is not " + noun(expected) +
                                 ": it does not begin with KESTRELC");
    const bool intact = stated == crc_of(fields);
    if (const uint64_t version = number_at(header, 8, 4); version > NEWEST_VERSION)
        throw std::runtime_error(path + " has the newer format version " + to_string(version) +
                                 ", and this server reads up to version " + to_string(NEWEST_VERSION) +
                                 (intact ? "" : "; it may also be damaged") +
                                 "\nhint: write the server again with a newer kestrelc");
    if (header.size() < HEADER_BYTES)
        throw truncated("only " + to_string(header.size()));
    if (!intact)
        throw damaged("its header's checksum does not match");
    return header;
}

std::vector<Blob> Container::blobs(size_t expected) {
    const uint64_t end = HEADER_BYTES + body_bytes;
    uint32_t crc = 0;
    for (uint64_t position = HEADER_BYTES; position < end; position += CHUNK_BYTES)
        crc = crc_of(read({position, CHUNK_BYTES}), crc);
    if (crc != body_crc)
        throw damaged("its checksum does not match");

    std::vector<Blob> found;
    uint64_t position = HEADER_BYTES;
    while (position < end && found.size() < expected) {
        const uint64_t size = number_at(read({position, LENGTH_BYTES}), 0, LENGTH_BYTES);
        found.push_back({position + LENGTH_BYTES, size});
        position += LENGTH_BYTES + std::min(size, end);
    }
    if (position != end || found.size() != expected || blob_count != expected)
        throw damaged("it does not hold the parts that it should");
    return found;
}

std::istream& Container::seek(const Blob& blob) {
    stream.clear();
    return stream.seekg(blob.start);
}

string Container::read(const Blob& blob) {
    string bytes(blob.size, '\0');
    bytes.resize(seek(blob).read(bytes.data(), bytes.size()).gcount());
    return bytes;
}

std::runtime_error Container::damaged(const string& how) const {
    return std::runtime_error(path + " is damaged: " + how +
                              "\nhint: copy it again, or make it again");
}

std::runtime_error Container::truncated(const string& amount) const {
    return std::runtime_error(path + " is truncated: it has " + amount +
                              " bytes\nhint: copy it again");
}

void check_destination(const string& path) {
    const fs::path folder = fs::absolute(path).parent_path();
    if (access(folder.c_str(), W_OK | X_OK) != 0)
        throw unwritable(path, std::strerror(errno));
    if (!fs::exists(path))
        return;
    // A rename would put a regular file in the place of a device or a pipe.
    if (!fs::is_regular_file(path))
        throw unwritable(path, "it is not a regular file");
    string start(16, '\0');
    std::ifstream(path, std::ios::binary).read(start.data(), start.size());
    const Kind kind{static_cast<uint32_t>(number_at(start, 12, 4))};
    if (start.rfind(MAGIC, 0) == 0 && kind >= Kind::program && kind < Kind::reply)
        throw unwritable(path, "it holds " + noun(kind) + ", which a reply never overwrites");
}

void write_container(const string& path, const Label& label, const std::vector<string>& blobs) {
    string body;
    for (const string& blob : blobs)
        body += number_bytes(blob.size(), LENGTH_BYTES) + blob;
    const string fields =
        MAGIC + number_bytes(VERSION, 4) + number_bytes(static_cast<uint32_t>(label.kind), 4) +
        number_bytes(label.engine, 4) + number_bytes(label.security_bits, 4) +
        padded(label.program_id, 64) + padded(label.key_set, 32) + number_bytes(body.size(), 8) +
        number_bytes(blobs.size(), 4) + number_bytes(crc_of(body), 4);
    replace_file(path, fields + number_bytes(crc_of(fields), 4) + body);
}
