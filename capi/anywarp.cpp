#include <anywarp/anywarp.h>

#include <cstdio>

#include "capi/foreign_tensor.hpp"
#include "core/call.hpp"
#include "core/fail.hpp"
#include "kernels/registry.hpp"

struct anywarp_stream {
  anywarp::Stream stream;
};

struct anywarp_plan {
  const anywarp::Operation* operation;
  anywarp::detail::AnyPlan plan;
};

namespace anywarp {
namespace {

// Fixed, so that reporting a failure cannot fail.
thread_local char last_error[4096];

template <class Function>
anywarp_status guarded(Function function) noexcept {
  const auto report = [](anywarp_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
  };
  try {
    function();
    return ANYWARP_OK;
  } catch (const Error& error) {
    return report(ANYWARP_ERROR, error.what());
  } catch (const std::bad_alloc&) {
    return report(ANYWARP_OUT_OF_HOST_MEMORY, "out of memory on the host");
  } catch (const std::exception& error) {
    return report(ANYWARP_INTERNAL_ERROR, error.what());
  } catch (...) {
    return report(ANYWARP_INTERNAL_ERROR, "an unknown exception");
  }
}

template <class T>
T* required(T* pointer, const char* what) {
  if (pointer == nullptr) fail("{} is null", what);
  return pointer;
}

Call call_of(const anywarp_call* given) {
  Call call(find_operation(required(required(given, "the call")->op, "the call's op")));
  for (std::size_t i = 0; i < given->tensor_count; ++i) {
    const anywarp_tensor& entry = required(given->tensors, "the call's list of tensors")[i];
    Tensor& tensor = call.tensor(required(entry.name, "a tensor's name"));
    if (tensor.present()) fail("{}: the tensor {} is given twice", given->op, entry.name);
    if (entry.tensor == nullptr) continue;
    tensor = ForeignTensor::of(*entry.tensor).view(given->op, entry.name);
  }
  for (std::size_t i = 0; i < given->attribute_count; ++i) {
    const anywarp_attribute& entry = required(given->attributes, "the call's list of attributes")[i];
    call.set_attribute(required(entry.name, "an attribute's name"), required(entry.value, "an attribute's value"));
  }
  return call;
}

}  // namespace
}  // namespace anywarp

using anywarp::guarded;
using anywarp::required;

int anywarp_abi_version(void) { return ANYWARP_ABI_VERSION; }

const char* anywarp_last_error(void) { return anywarp::last_error; }

anywarp_status anywarp_stream_create(DLDevice device, void* native, anywarp_stream** stream) {
  return guarded([&] {
    *required(stream, "the place for the stream") = nullptr;
    *stream = new anywarp_stream{{anywarp::foreign_device(device.device_type, device.device_id), native}};
  });
}

anywarp_status anywarp_stream_synchronize(const anywarp_stream* stream) {
  return guarded([&] { required(stream, "the stream")->stream.synchronize(); });
}

void anywarp_stream_destroy(anywarp_stream* stream) { delete stream; }

anywarp_status anywarp_plan_create(const anywarp_call* call, const char* variant, anywarp_plan** plan) {
  return guarded([&] {
    *required(plan, "the place for the plan") = nullptr;
    const anywarp::Call own = anywarp::call_of(call);
    *plan = new anywarp_plan{&own.operation(), own.plan({variant != nullptr ? variant : ""})};
  });
}

const char* anywarp_plan_variant(const anywarp_plan* plan) {
  return plan != nullptr ? plan->plan.variant().c_str() : "";
}

size_t anywarp_plan_workspace_bytes(const anywarp_plan* plan) {
  return plan != nullptr ? plan->plan.workspace_bytes() : 0;
}

anywarp_status anywarp_plan_run(const anywarp_plan* plan, const anywarp_call* call, const anywarp_stream* stream,
                                void* workspace, size_t workspace_bytes) {
  return guarded([&] {
    const anywarp::Call own = anywarp::call_of(call);
    if (&own.operation() != required(plan, "the plan")->operation)
      anywarp::fail("{}: the plan is for {}", call->op, plan->operation->name);
    plan->plan.run(own.op(), required(stream, "the stream")->stream, {workspace, workspace_bytes});
  });
}

void anywarp_plan_destroy(anywarp_plan* plan) { delete plan; }

anywarp_status anywarp_validate(const anywarp_call* call) {
  return guarded([&] {
    const anywarp::Call own = anywarp::call_of(call);
    anywarp::detail::validate(own.operation(), own.op());
  });
}
