// What formulas are written in: whole vectors on a CPU, and in a CUDA kernel one number a thread.
#pragma once

#include "core/everywhere.h"

#ifdef RLTOOLS_PY_CUDA_LIBRARY
#include "core/scalar_math.h"
#else
#include "core/vector_math.h"
#endif
