set(ANYWARP_BACKEND cuda)
set(ANYWARP_PRIMITIVES sm70)
# The PTX is for proxy runs on later cards.
set(ANYWARP_ARCHITECTURES 70-real 70-virtual)
# CUDA 13 dropped sm_70.
set(ANYWARP_CUDA_VERSIONS 11.8 13)
