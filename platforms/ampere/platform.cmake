set(ANYWARP_BACKEND cuda)
set(ANYWARP_PRIMITIVES sm80)
# sm_80's machine code runs on sm_86 and sm_89 too. The PTX is for sm_87, which is a Tegra.
set(ANYWARP_CARDS sm_80 sm_86 sm_87 sm_89)
set(ANYWARP_ARCHITECTURES 80-real 80-virtual)
set(ANYWARP_PROXY_PTX 80)
# Ada has the fp8 MMA, so fp8_gemm gets machine code of its own there.
set(ANYWARP_FP8_FLAGS -gencode=arch=compute_89,code=sm_89)
set(ANYWARP_PLATFORM_DEFINITIONS ANYWARP_FP8_MMA)
set(ANYWARP_CUDA_VERSIONS 11.8 99)
