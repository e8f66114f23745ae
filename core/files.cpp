#include "core/files.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <random>

#include "core/fail.hpp"

namespace anywarp {
namespace {

namespace fs = std::filesystem;

/// A pipe, a device or a folder.
bool is_special(const std::string& path) {
  std::error_code ignored;
  const fs::file_status status = fs::status(path, ignored);
  return fs::exists(status) && !fs::is_regular_file(status);
}

fs::path resolved(const std::string& path) {
  std::error_code error;
  fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (error) fail("cannot reach {}: {}", path, error.message());
  return target;
}

}  // namespace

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
  if (is_special(path_)) {
    file_.reset(std::fopen(path_.c_str(), "wb"));
  } else {
    std::error_code ignored;
    const fs::file_status status = fs::status(path_, ignored);
    // A rename would replace even a file that its owner has write-protected.
    if (fs::exists(status) && access(path_.c_str(), W_OK) != 0) failed();
    target_ = resolved(path_).string();
    // Not by process id: containers and other hosts repeat those, and a killed run leaves its file behind.
    std::random_device random;
    temporary_ = fs::path(target_).replace_filename(fmt::format(".anywarp-{:08x}{:08x}.partial", random(), random()));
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

FileLock::FileLock(const std::string& path) : file_(nullptr, std::fclose) {
  if (is_special(path)) return;
  fs::path beside = resolved(path);
  path_ = beside.replace_filename(fmt::format(".anywarp-{}.lock", beside.filename().string().substr(0, 200)));
  // Each holder removes the file, so a waiter may win the lock of one that no longer has the name.
  struct stat held = {}, named = {};
  do {
    const int descriptor = open(path_.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    file_.reset(descriptor >= 0 ? fdopen(descriptor, "r+") : nullptr);
    if (!file_ || flock(descriptor, LOCK_EX) != 0 || fstat(descriptor, &held) != 0)
      fail("cannot write {}: its lock {}: {}", path, path_, std::strerror(errno));
  } while (stat(path_.c_str(), &named) != 0 || named.st_ino != held.st_ino);
  // One that a killed run leaves behind must not shut out the folder's other users.
  if (held.st_size == 0 && held.st_nlink == 1) fchmod(fileno(file_.get()), 0666);
}

FileLock::~FileLock() {
  if (file_) unlink(path_.c_str());
}

bool holds_data(const std::string& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent) && fs::file_size(path) > 0;
}

bool same_file(const std::string& a, const std::string& b) {
  if (is_special(a) || is_special(b)) return false;
  std::error_code absent;
  return fs::equivalent(a, b, absent) || resolved(a) == resolved(b);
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
