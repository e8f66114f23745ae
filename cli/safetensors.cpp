#include "cli/safetensors.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/json.hpp"
#include "core/platform.hpp"

namespace anywarp::cli {
namespace {

using nlohmann::json;

constexpr std::size_t length_bytes = 8, max_header_bytes = 1 * MiB, piece_bytes = 16 * MiB;
static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the format is little-endian, and nothing here swaps bytes");

using TypeName = std::pair<const char*, DType>;
constexpr TypeName type_names[] = {
    {"F16", DType::f16}, {"BF16", DType::bf16},    {"F32", DType::f32},     {"I8", DType::i8},
    {"U8", DType::u8},   {"I32", DType::i32},      {"F8_E4M3", DType::fp8}, {"F8_E4M3FNUZ", DType::fp8_fnuz},
    {"I64", DType::i64}, {"F8_E8M0", DType::e8m0}, {"F4", DType::fp4}};

DType type_of(const json& name) {
  for (const auto& [known, dtype] : type_names) {
    if (name == known) return dtype;
  }
  fail("its dtype is {:.40}; anywarp reads {}", name.dump(),
       list_names(type_names, [](const TypeName& type) { return type.first; }));
}

const char* name_of(DType dtype) {
  return std::find_if(std::begin(type_names), std::end(type_names),
                      [&](const TypeName& type) { return type.second == dtype; })
      ->first;
}

std::vector<std::int64_t> sizes_of(const json& entry, const char* key) {
  const json& list = entry.at(key);
  const auto is_size = [](const json& value) {
    return value.is_number_unsigned() && value.get<std::uint64_t>() <= INT64_MAX;
  };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    fail("its {} is {:.60}; it must be a list of whole numbers from 0 to 2^63 - 1", key, list.dump());
  }
  return list;
}

/// A file counts fp4's values, and a Tensor its bytes.
Dims shape_of(const json& entry, DType dtype) {
  std::vector<std::int64_t> shape = sizes_of(entry, "shape");
  if (dtype == DType::fp4) {
    if (shape.empty() || shape.back() % 2 != 0)
      fail("it is F4 of shape {:.60}; its last dimension must be even, so that rows are whole bytes",
           entry.at("shape").dump());
    shape.back() /= 2;
  }
  return Dims::of(shape);
}

std::vector<std::int64_t> shape_in_file(const Tensor& tensor) {
  std::vector<std::int64_t> shape(tensor.shape().begin(), tensor.shape().end());
  if (tensor.dtype() == DType::fp4) shape.back() *= 2;
  return shape;
}

StoredTensor stored_of(const json& entry, std::size_t data_start, std::size_t data_bytes) {
  for (const char* key : {"dtype", "shape", "data_offsets"}) {
    if (!entry.contains(key)) fail("it has no {}", key);
  }
  const DType dtype = type_of(entry.at("dtype"));
  const Tensor tensor(nullptr, dtype, shape_of(entry, dtype), Device::host());
  const std::vector<std::int64_t> range = sizes_of(entry, "data_offsets");
  if (range.size() != 2 || range[0] > range[1]) fail("its data_offsets must be [begin, end], in that order");
  const std::int64_t bytes = tensor.elements() * size_of(tensor.dtype());
  if (range[1] - range[0] != bytes) {
    fail("{} {} takes {} bytes, but its data_offsets span {}", to_string(dtype),
         to_string(Dims::of(shape_in_file(tensor))), bytes, range[1] - range[0]);
  }
  if (static_cast<std::size_t>(range[1]) > data_bytes) {
    fail("it ends at byte {} of the data, but there are {}; the file is truncated", range[1], data_bytes);
  }
  return {tensor.dtype(), tensor.shape(), data_start + range[0], static_cast<std::size_t>(bytes)};
}

void check_coverage(const InputFile& file, const std::map<std::string, StoredTensor>& tensors, std::size_t end) {
  std::vector<std::tuple<std::size_t, std::size_t, std::string>> ranges;
  for (const auto& [name, stored] : tensors) {
    if (stored.bytes > 0) ranges.emplace_back(stored.offset, stored.bytes, name);
  }
  std::sort(ranges.begin(), ranges.end());
  for (const auto& [offset, bytes, name] : ranges) {
    if (offset < end) fail("{}: tensor \"{}\" overlaps the one before it", file.path(), name);
    if (offset > end)
      fail("{}: the {} bytes before tensor \"{}\" belong to no tensor", file.path(), offset - end, name);
    end += bytes;
  }
  if (end != file.bytes()) fail("{}: its last {} bytes belong to no tensor", file.path(), file.bytes() - end);
}

std::string header_text(const InputFile& file) {
  if (file.bytes() < length_bytes)
    fail("{} is truncated: it has {} bytes, too few for a safetensors header", file.path(), file.bytes());
  std::uint64_t length = 0;
  file.read(0, &length, length_bytes);
  if (length > file.bytes() - length_bytes) {
    fail("{} is truncated, or is not safetensors: its header should have {} bytes, and {} follow", file.path(), length,
         file.bytes() - length_bytes);
  }
  if (length > max_header_bytes)
    fail("{} has a header of {} bytes; the limit is {}", file.path(), length, max_header_bytes);
  std::string text(length, '\0');
  file.read(length_bytes, text.data(), length);
  return text;
}

}  // namespace

std::map<std::string, StoredTensor> read_header(const InputFile& file) {
  const std::string text = header_text(file);
  const std::size_t data_start = length_bytes + text.size();
  std::map<std::string, StoredTensor> tensors;
  read_json(text, "the header of " + file.path(), [&](const json& header) {
    if (!header.is_object()) fail("the header of {} is not a JSON object", file.path());
    for (const auto& entry : header.items()) {
      if (entry.key() == "__metadata__") continue;
      try {
        tensors.emplace(entry.key(), stored_of(entry.value(), data_start, file.bytes() - data_start));
      } catch (const Error& error) {
        fail("{}: tensor \"{}\": {}", file.path(), entry.key(), error.what());
      }
    }
  });
  check_coverage(file, tensors, data_start);
  return tensors;
}

Buffer read_tensor(const InputFile& file, const StoredTensor& stored, Device device) {
  Buffer buffer(device, stored.bytes);
  std::string piece;
  for (std::size_t at = 0; at < stored.bytes; at += piece.size()) {
    piece.resize(std::min(piece_bytes, stored.bytes - at));
    file.read(stored.offset + at, piece.data(), piece.size());
    buffer.upload(piece.data(), piece.size(), at);
  }
  return buffer;
}

void write_safetensors(const std::string& path, const std::map<std::string, OwnedTensor>& tensors) {
  // Widest elements first, so that every tensor is aligned for readers that map the file.
  std::multimap<int, const std::pair<const std::string, OwnedTensor>*, std::greater<>> ordered;
  for (const auto& named : tensors) ordered.emplace(size_of(named.second.tensor.dtype()), &named);

  json header = json::object();
  std::size_t end = 0;
  for (const auto& [size, named] : ordered) {
    const auto& [tensor, buffer] = named->second;
    header[named->first] = {{"dtype", name_of(tensor.dtype())},
                            {"shape", shape_in_file(tensor)},
                            {"data_offsets", {end, end + buffer.bytes()}}};
    end += buffer.bytes();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();

  OutputFile file(path);
  file.write({reinterpret_cast<const char*>(&length), length_bytes});
  file.write(text);
  std::string piece;
  for (const auto& [size, named] : ordered) {
    const Buffer& buffer = named->second.buffer;
    for (std::size_t at = 0; at < buffer.bytes(); at += piece.size()) {
      piece.resize(std::min(piece_bytes, buffer.bytes() - at));
      buffer.download(piece.data(), piece.size(), at);
      file.write(piece);
    }
  }
  file.commit();
}

}  // namespace anywarp::cli
