#ifndef ANYWARP_H
#define ANYWARP_H

/* anywarp's C interface. Operations, tensors and attributes go by the names of their C++ structs' fields. Nothing
 * throws: a call that fails returns its status, and leaves a message for anywarp_last_error. */

#include <dlpack/dlpack.h>
#include <stddef.h>

/* A library serves programs that were written for its version or an earlier one. */
#define ANYWARP_ABI_VERSION 1

/* DLPack's type codes for fp8, e8m0 and fp4, which its headers name only from 1.1 on. An element of fp4 is a byte:
 * 2 lanes of 4 bits, so K values of a row are K/2 elements. */
#define ANYWARP_DL_FLOAT8_E4M3FN 10
#define ANYWARP_DL_FLOAT8_E4M3FNUZ 11
#define ANYWARP_DL_FLOAT8_E8M0FNU 14
#define ANYWARP_DL_FLOAT4_E2M1FN 17

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  ANYWARP_OK = 0,
  ANYWARP_ERROR = 1, /* Bad arguments, or a device that cannot do what was asked. */
  ANYWARP_OUT_OF_HOST_MEMORY = 2,
  ANYWARP_INTERNAL_ERROR = 3
} anywarp_status;

typedef struct {
  const char* name;
  const DLTensor* tensor; /* Null leaves it out. */
} anywarp_tensor;

typedef struct {
  const char* name;
  const char* value; /* As text: "128", "0.125" or "nhd". */
} anywarp_attribute;

typedef struct {
  const char* op;
  const anywarp_tensor* tensors;
  size_t tensor_count;
  const anywarp_attribute* attributes;
  size_t attribute_count;
} anywarp_call;

typedef struct anywarp_stream anywarp_stream;
typedef struct anywarp_plan anywarp_plan;

int anywarp_abi_version(void);

/* Of this thread's last failed call. It lasts until the next one. */
const char* anywarp_last_error(void);

/* Wraps a cudaStream_t or hipStream_t, which must outlive it. Null is the default stream, and is what the host takes.
 */
anywarp_status anywarp_stream_create(DLDevice device, void* native, anywarp_stream** stream);
anywarp_status anywarp_stream_synchronize(const anywarp_stream* stream);
void anywarp_stream_destroy(anywarp_stream* stream);

/* `variant` is a variant's name, a tier's, or null for the best. */
anywarp_status anywarp_plan_create(const anywarp_call* call, const char* variant, anywarp_plan** plan);
const char* anywarp_plan_variant(const anywarp_plan* plan);
size_t anywarp_plan_workspace_bytes(const anywarp_plan* plan);
anywarp_status anywarp_plan_run(const anywarp_plan* plan, const anywarp_call* call, const anywarp_stream* stream,
                                void* workspace, size_t workspace_bytes);
void anywarp_plan_destroy(anywarp_plan* plan);

/* The slow, synchronous check, which also reads the indices. */
anywarp_status anywarp_validate(const anywarp_call* call);

#ifdef __cplusplus
}
#endif

#endif
