#pragma once

// The safetensors format: eight bytes of header length, a JSON header, and the tensors' bytes end to end.

#include <anywarp/buffer.hpp>
#include <anywarp/tensor.hpp>
#include <map>

#include "core/files.hpp"

namespace anywarp::cli {

struct StoredTensor {
  DType dtype;
  Dims shape;
  std::size_t offset;  // In the file.
  std::size_t bytes;
};

/// Throws unless the header is well formed and its tensors exactly fill the rest of the file.
std::map<std::string, StoredTensor> read_header(const InputFile& file);

Buffer read_tensor(const InputFile& file, const StoredTensor& stored, Device device);

/// A dense tensor that fills its buffer.
struct OwnedTensor {
  Tensor tensor;
  Buffer buffer;
};

void write_safetensors(const std::string& path, const std::map<std::string, OwnedTensor>& tensors);

}  // namespace anywarp::cli
