// Marks a function that the host and CUDA kernels share.
#pragma once

#ifdef __CUDACC__
#define RLTOOLS_PY_EVERYWHERE __host__ __device__
#else
#define RLTOOLS_PY_EVERYWHERE
#endif
