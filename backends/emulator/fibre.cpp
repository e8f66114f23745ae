#include "backends/emulator/fibre.hpp"

#include <sys/mman.h>

#include "core/fail.hpp"

#if defined(ANYWARP_SANITIZE)
#include <sanitizer/asan_interface.h>
#include <sanitizer/common_interface_defs.h>
#endif

namespace anywarp::emulator {
namespace {

namespace context = boost::context::detail;

constexpr std::size_t guard_bytes = 64 * 1024, mapped_bytes = 256 * 1024;

struct Switch {
  Fibre* from;
  Fibre* to;
};

}  // namespace

Fibre::~Fibre() {
  if (mapping_ != nullptr) munmap(mapping_, mapped_bytes);
}

void Fibre::restart(void (*entry)()) {
  if (mapping_ == nullptr) {
    void* mapping = mmap(nullptr, mapped_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) fail("emulator: no memory for a lane's stack of {} bytes", mapped_bytes);
    mapping_ = static_cast<char*>(mapping);
    mprotect(mapping_, guard_bytes, PROT_NONE);
    // Stacks that all began at one offset would compete for the same few cache sets.
    static std::size_t stagger = 0;
    stagger = (stagger + 1088) % guard_bytes;
    stack_ = mapping_ + guard_bytes;
    stack_bytes_ = mapped_bytes - guard_bytes - stagger;
  }
  char* top = mapping_ + guard_bytes + stack_bytes_;
#if defined(ANYWARP_SANITIZE)
  // The abandoned frames never cleared their red zones.
  if (context_ != nullptr) ASAN_UNPOISON_MEMORY_REGION(context_, top - static_cast<char*>(context_));
#endif
  entry_ = entry;
  context_ = context::make_fcontext(top, stack_bytes_, [](context::transfer_t from) {
    Fibre* self = static_cast<Switch*>(from.data)->to;
    arrive(from);
    self->entry_();
  });
}

void Fibre::switch_to(Fibre& next) {
  static Switch request;
  request = {this, &next};
#if defined(ANYWARP_SANITIZE)
  void* fake_stack = nullptr;
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
  fake_stack_ = fake_stack;
#endif
  arrive(context::jump_fcontext(next.context_, &request));
}

void Fibre::arrive(context::transfer_t from) {
  const Switch& request = *static_cast<Switch*>(from.data);
  request.from->context_ = from.fctx;
#if defined(ANYWARP_SANITIZE)
  __sanitizer_finish_switch_fiber(request.to->fake_stack_, &request.from->stack_, &request.from->stack_bytes_);
#endif
}

}  // namespace anywarp::emulator
