// A tiny extension that says which of the others this CPU can run.
#include <nanobind/nanobind.h>

NB_MODULE(_cpu, module) {
    nanobind::list sets;
#if defined(__x86_64__)
    __builtin_cpu_init();
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    if (avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw")) {
        sets.append("avx512");
    }
    if (avx2) sets.append("avx2");
#endif
    sets.append("baseline");
    module.attr("INSTRUCTION_SETS") = sets;  // the fastest first
}
