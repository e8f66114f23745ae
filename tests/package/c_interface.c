/* The C interface, from C, on host tensors. */

#include <anywarp/anywarp.h>
#include <stdio.h>
#include <string.h>

static int failures = 0;

static void expect(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "failed: %s; the last error is \"%s\"\n", what, anywarp_last_error());
  ++failures;
}

static void expect_refusal(anywarp_status status, const char* words) {
  expect(status == ANYWARP_ERROR && strstr(anywarp_last_error(), words) != NULL, words);
}

int main(void) {
  const DLDevice host = {kDLCPU, 0};
  const DLDataType f32 = {kDLFloat, 32, 1};
  /* Two rows of two, after one value and with one between them. */
  float x[] = {99, 3, -3, 99, 0.5F, 0.5F}, weight[] = {2, 10}, out[4] = {0};
  int64_t shape[] = {2, 2}, strides[] = {3, 1};
  DLTensor x_view = {x, host, 2, f32, shape, strides, sizeof(float)};
  const DLTensor weight_view = {weight, host, 1, f32, shape, NULL, 0};
  const DLTensor out_view = {out, host, 2, f32, shape, NULL, 0};
  const anywarp_tensor tensors[] = {{"x", &x_view}, {"weight", &weight_view}, {"bias", NULL}, {"out", &out_view}};
  anywarp_attribute attributes[] = {{"kind", "rms"}, {"eps", "0"}};
  anywarp_call call = {"add_norm", tensors, 4, attributes, 2};
  anywarp_stream* stream = NULL;
  anywarp_plan* plan = NULL;
  anywarp_plan* refused = NULL;

  expect(anywarp_abi_version() >= ANYWARP_ABI_VERSION, "the version");
  expect(anywarp_stream_create(host, NULL, &stream) == ANYWARP_OK, "a stream");
  expect(anywarp_validate(&call) == ANYWARP_OK, "validation");
  expect(anywarp_plan_create(&call, NULL, &plan) == ANYWARP_OK, "a plan");
  expect(strncmp(anywarp_plan_variant(plan), "generic.", 8) == 0, "its variant");
  expect(anywarp_plan_run(plan, &call, stream, NULL, anywarp_plan_workspace_bytes(plan)) == ANYWARP_OK, "a run");
  expect(anywarp_stream_synchronize(stream) == ANYWARP_OK, "a wait");
  expect(out[0] > 1.9999F && out[0] < 2.0001F && out[1] > -10.001F && out[1] < -9.999F && out[3] > 9.999F,
         "the result");

  expect_refusal(anywarp_plan_run(NULL, &call, stream, NULL, 0), "the plan is null");
  expect_refusal(anywarp_plan_create(NULL, NULL, &refused), "the call is null");
  attributes[0].value = "batch";
  expect_refusal(anywarp_plan_create(&call, NULL, &refused), "unknown kind \"batch\"");
  x_view.dtype.bits = 64;
  expect_refusal(anywarp_validate(&call), "add_norm: x cannot be used: its type is float64");
  x_view.device.device_type = kDLVulkan;
  expect_refusal(anywarp_validate(&call), "it is on DLPack's device type 7");
  call.op = "rope";
  call.tensor_count = call.attribute_count = 0;
  expect_refusal(anywarp_plan_run(plan, &call, stream, NULL, 0), "rope: the plan is for add_norm");
  expect(refused == NULL, "no plan from a refusal");

  anywarp_plan_destroy(plan);
  anywarp_stream_destroy(stream);
  return failures > 0;
}
