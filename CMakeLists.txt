cmake_minimum_required(VERSION 3.18)
project(rltools_py LANGUAGES CXX)

set(RLTOOLS_PY_SHAPES bindings/shapes.toml CACHE STRING "The table of dims to instantiate rl-tools for")
set(RLTOOLS_PY_INSTRUCTION_SETS "" CACHE STRING "The extensions to build; empty for all")
option(RLTOOLS_PY_SANITIZE "Build with AddressSanitizer and UBSan, libraries compiled later too" OFF)
option(RLTOOLS_PY_WERROR "Treat compiler warnings in our code as errors" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
find_program(CCACHE ccache)
if(CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${CCACHE}")
endif()
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
find_package(nanobind CONFIG REQUIRED)

# Never -ffast-math: linking it turns on flush-to-zero for the whole Python process.
set(FLAGS_baseline -fno-math-errno -fno-trapping-math -ffp-contract=fast)
if(RLTOOLS_PY_SANITIZE)
  list(APPEND FLAGS_baseline -fsanitize=address,undefined -fno-sanitize=vptr -fno-sanitize-recover=all -O1 -g1)
  add_link_options(-fsanitize=address,undefined)
  # GCC's manual says that the sanitizers make this warning unreliable. The other builds keep it.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
endif()
set(FLAGS_avx2 ${FLAGS_baseline} -mavx2 -mfma)
set(FLAGS_avx512 ${FLAGS_avx2} -mavx512f -mavx512dq -mavx512vl -mavx512bw -mprefer-vector-width=512)
set(INSTRUCTION_SETS ${RLTOOLS_PY_INSTRUCTION_SETS})
if(NOT INSTRUCTION_SETS)
  set(INSTRUCTION_SETS baseline)
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" AND NOT CMAKE_OSX_ARCHITECTURES MATCHES "arm64")
    list(APPEND INSTRUCTION_SETS avx2 avx512)
  endif()
endif()

function(run_script output script)
  execute_process(COMMAND "${Python_EXECUTABLE}" "${PROJECT_SOURCE_DIR}/scripts/${script}" ${ARGN}
                  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}" RESULT_VARIABLE failed
                  OUTPUT_VARIABLE printed ERROR_VARIABLE error OUTPUT_STRIP_TRAILING_WHITESPACE)
  if(failed)
    message(FATAL_ERROR "${error}")
  endif()
  set(${output} "${printed}" PARENT_SCOPE)
endfunction()

run_script(HEADERS lay_headers.py)
list(GET HEADERS 0 RL_TOOLS_ROOT)
list(GET HEADERS 1 RL_TOOLS_DIGEST)
run_script(UNUSED generate_shapes.py "${RLTOOLS_PY_SHAPES}" "${PROJECT_BINARY_DIR}")

add_library(settings INTERFACE)
target_include_directories(settings INTERFACE bindings)
target_include_directories(settings SYSTEM INTERFACE "${RL_TOOLS_ROOT}/include"
                           "${NB_DIR}/include" ${Python_INCLUDE_DIRS} ${Python_NumPy_INCLUDE_DIRS})
target_compile_options(settings INTERFACE -Wall -Wextra $<$<BOOL:${RLTOOLS_PY_WERROR}>:-Werror>)

# Only the SIMD code differs between the extensions; the rest is built once.
file(GLOB KERNELS CONFIGURE_DEPENDS bindings/core/*.cpp bindings/ops/*.cpp bindings/rl/kernels/*.cpp)
file(GLOB LOOPS CONFIGURE_DEPENDS bindings/program/*.cpp bindings/rl/*.cpp bindings/rl/effects/*.cpp)
file(GLOB BINDINGS CONFIGURE_DEPENDS bindings/python/*.cpp)
list(FILTER BINDINGS EXCLUDE REGEX "/(module|cpu)\\.cpp$")

nanobind_add_module(_cpu bindings/python/cpu.cpp)
install(TARGETS _cpu LIBRARY DESTINATION rltools_py)

add_library(common OBJECT "${PROJECT_BINARY_DIR}/portable.cpp" ${LOOPS} ${BINDINGS})
target_link_libraries(common PRIVATE settings nanobind-static)
target_compile_options(common PRIVATE -O2 -fno-strict-aliasing ${FLAGS_baseline})

# Its loops over the environments are short, and pay only on vectors.
set_source_files_properties(bindings/rl/traced_environments.cpp PROPERTIES COMPILE_OPTIONS -O3)

# Copying a Product by vectors would wait for the stores that have just filled it.
set_source_files_properties(bindings/ops/attention.cpp bindings/ops/convolution.cpp bindings/ops/dense_kernel.cpp
                            PROPERTIES COMPILE_OPTIONS "-fno-tree-slp-vectorize;-falign-loops=64")

foreach(set IN LISTS INSTRUCTION_SETS)
  add_library(tuned_${set} OBJECT ${KERNELS} "${PROJECT_BINARY_DIR}/tuned.cpp")
  target_link_libraries(tuned_${set} PRIVATE settings)
  target_compile_options(tuned_${set} PRIVATE ${FLAGS_${set}})

  # The installation strips it, so a build that is told not to can be profiled.
  nanobind_add_module(_core_${set} NOMINSIZE NOSTRIP bindings/python/module.cpp)
  target_link_libraries(_core_${set} PRIVATE settings common tuned_${set} ${CMAKE_DL_LIBS})
  list(JOIN FLAGS_${set} " " flags)
  target_compile_definitions(_core_${set} PRIVATE RLTOOLS_PY_MODULE=_core_${set}
                             RLTOOLS_PY_FLAGS="${flags}" RLTOOLS_PY_HEADER_DIGEST="${RL_TOOLS_DIGEST}")
  install(TARGETS _core_${set} LIBRARY DESTINATION rltools_py)
endforeach()

# Writing the stubs imports the extension, which a sanitized one does not allow.
if(NOT RLTOOLS_PY_SANITIZE)
  list(GET INSTRUCTION_SETS 0 first)
  nanobind_add_stub(stubs MODULE _core_${first} OUTPUT _core.pyi INCLUDE_PRIVATE
                    PYTHON_PATH $<TARGET_FILE_DIR:_core_${first}> DEPENDS _core_${first})
  install(FILES "${PROJECT_BINARY_DIR}/_core.pyi" DESTINATION rltools_py)
endif()

# What compiling an environment, an export or CUDA code needs.
set(INCLUDE rltools_py/_include)
install(DIRECTORY bindings/core bindings/ops bindings/rl bindings/rl_tools bindings/cuda
        DESTINATION ${INCLUDE} FILES_MATCHING PATTERN "*.h" PATTERN "*.cuh" PATTERN effects EXCLUDE)
install(DIRECTORY "${RL_TOOLS_ROOT}/include/rl_tools" DESTINATION ${INCLUDE}/third_party
        FILES_MATCHING PATTERN "*.h" PATTERN hyperlux EXCLUDE PATTERN ui_server EXCLUDE)
install(FILES "${RL_TOOLS_ROOT}/LICENSE" DESTINATION ${INCLUDE}/third_party/rl_tools)
