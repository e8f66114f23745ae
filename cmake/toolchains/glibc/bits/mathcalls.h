// glibc's <math.h> includes this once for each floating type. From 2.41 on it declares C23's sinpi, cospi and more as
// noexcept, which clashes with CUDA's own declarations. This hides glibc's, and leaves the toolkit as it is.

#pragma push_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
#undef __GLIBC_USE_IEC_60559_FUNCS_EXT_C23
#define __GLIBC_USE_IEC_60559_FUNCS_EXT_C23 0
#include_next <bits/mathcalls.h>
#pragma pop_macro("__GLIBC_USE_IEC_60559_FUNCS_EXT_C23")
