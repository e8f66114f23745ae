#include "core/files.hpp"

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>

#include "core/fail.hpp"

namespace anywarp {

namespace fs = std::filesystem;

InputFile::InputFile(std::string path) : path_(std::move(path)), file_(nullptr, std::fclose) {
  std::error_code error;
  const fs::file_status status = fs::status(path_, error);
  if (error) fail("cannot read {}: {}", path_, error.message());
  if (!fs::is_regular_file(status)) fail("cannot read {}: it is not a regular file", path_);
  file_.reset(std::fopen(path_.c_str(), "rb"));
  if (!file_) fail("cannot read {}: {}", path_, std::strerror(errno));
  bytes_ = fs::file_size(path_);
}

void InputFile::read(std::size_t offset, void* to, std::size_t bytes) const {
  if (fseeko(file_.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fread(to, 1, bytes, file_.get()) != bytes) {
    fail("cannot read {}: {}", path_,
         std::feof(file_.get()) != 0 ? "it shrank while it was read" : std::strerror(errno));
  }
}

OutputFile::OutputFile(std::string path) : path_(std::move(path)), file_(nullptr, std::fclose) {
  if (path_.empty()) fail("cannot write a file with an empty name");
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    file_.reset(std::fopen(path_.c_str(), "wb"));
  } else {
    target_ = fs::exists(status) ? fs::canonical(path_).string() : path_;
    temporary_ = (fs::path(target_).parent_path() / fmt::format(".anywarp-{}.partial", getpid())).string();
    file_.reset(std::fopen(temporary_.c_str(), "wbx"));
    if (file_ && fs::exists(status)) fs::permissions(temporary_, status.permissions(), ignored);
  }
  if (!file_) failed();
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::failed() const { fail("cannot write {}: {}", path_, std::strerror(errno)); }

void OutputFile::write(std::string_view bytes) {
  if (std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) failed();
}

void OutputFile::commit() {
  if (std::fflush(file_.get()) != 0) failed();
  if (temporary_.empty()) return;
  if (fsync(fileno(file_.get())) != 0 || std::rename(temporary_.c_str(), target_.c_str()) != 0) failed();
  temporary_.clear();
}

std::string read_file(const std::string& path, std::size_t max_bytes, const char* kind) {
  const InputFile file(path);
  if (file.bytes() > max_bytes) fail("{} has {} bytes; {} may have {}", path, file.bytes(), kind, max_bytes);
  std::string text(file.bytes(), '\0');
  file.read(0, text.data(), text.size());
  return text;
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(contents);
  file.commit();
}

void require_writable(const std::string& path) {
  std::error_code ignored;
  // Closing a pipe would end its reader.
  if (!path.empty() && !fs::is_fifo(path, ignored)) const OutputFile trial(path);
}

}  // namespace anywarp
