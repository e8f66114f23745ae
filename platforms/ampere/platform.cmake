set(ANYWARP_BACKEND cuda)
set(ANYWARP_PRIMITIVES sm80)
# sm_80's machine code runs on sm_86 to sm_89 too. The PTX is for proxy runs on later cards.
set(ANYWARP_ARCHITECTURES 80-real 80-virtual)
# Ada has the fp8 MMA, so fp8_gemm gets machine code of its own there.
set(ANYWARP_FP8_FLAGS -gencode=arch=compute_89,code=sm_89)
set(ANYWARP_PLATFORM_DEFINITIONS ANYWARP_FP8_MMA)
set(ANYWARP_CUDA_VERSIONS 11.8 99)
