set(ANYWARP_BACKEND cuda)
set(ANYWARP_PRIMITIVES sm80)
# sm_80's machine code runs on sm_86 to sm_89 too. The PTX is for proxy runs on later cards.
set(ANYWARP_ARCHITECTURES 80-real 80-virtual)
set(ANYWARP_CUDA_VERSIONS 11.8 99)
