/* The C interface, from C, on host tensors. */

#include <anywarp/anywarp.h>
#include <stdio.h>
#include <stdlib.h>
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

/* x[perm] is [1, 10], and the weights are 2 * [0.5, -6]. */
static void multiply_by_fp4(DLDevice host, const anywarp_stream* stream) {
  uint16_t x[] = {0x4900, 0x3C00};
  uint8_t w = 0xF1, scale = 128;
  int64_t perm[] = {1, 0}, row[] = {1, 2}, one[] = {1, 1};
  float out = 0;
  void* workspace = NULL;
  DLTensor views[] = {{x, host, 2, {kDLFloat, 16, 1}, row, NULL, 0},
                      {&w, host, 2, {ANYWARP_DL_FLOAT4_E2M1FN, 4, 2}, one, NULL, 0},
                      {&scale, host, 2, {ANYWARP_DL_FLOAT8_E8M0FNU, 8, 1}, one, NULL, 0},
                      {perm, host, 1, {kDLInt, 64, 1}, row + 1, NULL, 0},
                      {&out, host, 2, {kDLFloat, 32, 1}, one, NULL, 0}};
  const anywarp_tensor tensors[] = {
      {"x", views}, {"w", views + 1}, {"scale", views + 2}, {"perm", views + 3}, {"out", views + 4}};
  const anywarp_call call = {"quant_gemm", tensors, 5, NULL, 0};
  anywarp_plan* plan = NULL;
  expect(anywarp_plan_create(&call, NULL, &plan) == ANYWARP_OK, "a plan for fp4");
  workspace = malloc(anywarp_plan_workspace_bytes(plan));
  expect(
      anywarp_plan_run(plan, &call, stream, workspace, anywarp_plan_workspace_bytes(plan)) == ANYWARP_OK && out == -119,
      "fp4's result");
  free(workspace);
  anywarp_plan_destroy(plan);
  views[1].dtype.lanes = 1;
  expect_refusal(anywarp_validate(&call), "it is fp4 of 1 x 4 bits; it must be 2 x 4");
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
  expect(strchr(anywarp_plan_variant(plan), '.') != NULL, "its variant");
  expect(anywarp_plan_run(plan, &call, stream, NULL, anywarp_plan_workspace_bytes(plan)) == ANYWARP_OK, "a run");
  expect(anywarp_stream_synchronize(stream) == ANYWARP_OK, "a wait");
  expect(out[0] > 1.9999F && out[0] < 2.0001F && out[1] > -10.001F && out[1] < -9.999F && out[3] > 9.999F,
         "the result");

  multiply_by_fp4(host, stream);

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
