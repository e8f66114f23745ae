#pragma once

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

namespace anywarp {

using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// A regular file, whose size is therefore known before anything is allocated for it.
class InputFile {
 public:
  explicit InputFile(std::string path);

  const std::string& path() const { return path_; }
  std::size_t bytes() const { return bytes_; }
  void read(std::size_t offset, void* to, std::size_t bytes) const;

 private:
  std::string path_;
  File file_;
  std::size_t bytes_ = 0;
};

/// Appears under its name whole, on `commit`, or not at all. A pipe or a device is written in place.
class OutputFile {
 public:
  explicit OutputFile(std::string path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void failed() const;

  std::string path_;
  std::string target_;     // Where the path's links lead.
  std::string temporary_;  // Empty when writing in place, and once committed.
  File file_;
};

/// Makes the processes that read a file and then replace it take turns. The system releases it if its holder dies.
class FileLock {
 public:
  explicit FileLock(const std::string& path);
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  std::string path_;  // Beside the file, since replacing that changes its inode.
  File file_;         // Null for a pipe or a device.
};

/// Whether this is a regular file that is not empty.
bool holds_data(const std::string& path);

/// Whether two paths lead to one regular file, which need not exist yet.
bool same_file(const std::string& a, const std::string& b);

/// `kind` is for the message, as in "a rule file".
std::string read_file(const std::string& path, std::size_t max_bytes, const char* kind);

void write_file(const std::string& path, std::string_view contents);

/// Throws now what writing the file would throw after the work is done. An empty path passes.
void require_writable(const std::string& path);

}  // namespace anywarp
