cmake_minimum_required(VERSION 3.18)
project(gridwarp LANGUAGES NONE)

option(GRIDWARP_EMULATE_AVX512 "For tests: build the 16-lane kernels from AVX2 instructions" OFF)

# Without a compiler that has GNU vector extensions, the package runs on its reference kernels.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if(WIN32 OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang"
   OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 10)
  message(WARNING "gridwarp's fast CPU kernels need GCC or clang, version 10 or later: not built")
  install(CODE "")
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)
find_package(OpenMP)

nanobind_add_module(_native NOMINSIZE binding.cpp driver/isa.cpp driver/plan.cpp driver/run.cpp
                    driver/slopes.cpp driver/strategy.cpp driver/worker.cpp)
if(OpenMP_CXX_FOUND)
  target_link_libraries(_native PRIVATE OpenMP::OpenMP_CXX)
endif()

# Builds kernels.cpp in the namespace `name`. Further arguments are compiler flags.
function(add_kernels name vector_bytes index)
  add_library(${name} OBJECT kernels.cpp)
  target_compile_definitions(${name} PRIVATE GRIDWARP_ISA=${name}
                             GRIDWARP_VECTOR_BYTES=${vector_bytes} GRIDWARP_INDEX=std::${index})
  # Coordinates must round alike on every path, so only explicit multiply-adds are fused.
  target_compile_options(${name} PRIVATE -ffp-contract=off -fno-strict-aliasing -Wno-psabi ${ARGN})
  target_link_libraries(_native PRIVATE ${name})
endfunction()

add_kernels(baseline 16 int32_t)
add_kernels(wide_index 16 int64_t -O1)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(_native PRIVATE GRIDWARP_X86)
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
  add_kernels(avx2 32 int32_t ${avx2_flags})
  if(GRIDWARP_EMULATE_AVX512)
    target_compile_definitions(_native PRIVATE GRIDWARP_EMULATE_AVX512)
    add_kernels(avx512 64 int32_t ${avx2_flags})
  else()
    add_kernels(avx512 64 int32_t ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  endif()
endif()

install(TARGETS _native LIBRARY DESTINATION torch_ext/kernels/cpu)
