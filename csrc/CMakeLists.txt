cmake_minimum_required(VERSION 3.18)
project(gridwarp LANGUAGES NONE)

set(GRIDWARP_ISAS "avx512;avx2;baseline;wide_index" CACHE STRING
    "The builds of the kernels. Each takes half a minute or so: name just one while you work")
option(GRIDWARP_EMULATE_AVX512 "For tests: add a build of the 16-lane kernels that runs on AVX2" OFF)
string(COMPARE NOTEQUAL "${SKBUILD}" "" under_pip)  # SKBUILD is 2, which option() takes for OFF
option(GRIDWARP_PYTHON "Build the Python module, which needs nanobind" ${under_pip})
option(GRIDWARP_TESTS "Build test_core, the C++ test of the core" OFF)
option(GRIDWARP_REQUIRE_KERNELS "For a wheel: fail if there is no compiler for the kernels" OFF)

# Without a compiler that has GNU vector extensions, the package installs without its C++ kernels.
include(CheckLanguage)
check_language(CXX)
if(CMAKE_CXX_COMPILER)
  enable_language(CXX)
endif()
if((WIN32 AND NOT MINGW) OR NOT CMAKE_CXX_COMPILER_ID MATCHES "GNU|Clang"
   OR CMAKE_CXX_COMPILER_VERSION VERSION_LESS 10)
  set(missing "gridwarp's fast CPU kernels need GCC or clang 10 or later (on Windows, MinGW-w64's)")
  if(GRIDWARP_REQUIRE_KERNELS)
    message(FATAL_ERROR "${missing}")
  endif()
  message(WARNING "${missing}: not built")
  install(CODE "")
  return()
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# Many files take less time than their headers do, so a target's files are compiled as one.
option(CMAKE_UNITY_BUILD "Turn this off to recompile only the file that you edit" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# Coordinates must round alike on every path and processor, so only explicit multiply-adds are fused.
add_compile_options(-ffp-contract=off)
if(MINGW)
  add_link_options(-static)  # Windows has none of MinGW's runtime DLLs
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    # GCC spills AVX registers with aligned moves, to a stack that Windows aligns to just 16 bytes.
    add_compile_options(-Wa,-muse-unaligned-vector-move)
  endif()
endif()

# The modes are defined once, in a Python table. Only the build needs an interpreter to read it.
find_package(Python 3.10 REQUIRED COMPONENTS Interpreter)
set(mode_table ${CMAKE_CURRENT_SOURCE_DIR}/../torch_ext/call/modes.py)
add_custom_command(OUTPUT modes.inc DEPENDS write_modes.py ${mode_table} VERBATIM
                   COMMAND Python::Interpreter ${CMAKE_CURRENT_SOURCE_DIR}/write_modes.py
                           ${mode_table} modes.inc)

add_library(gridwarp_core STATIC api.cpp driver/check.cpp driver/coordinates.cpp driver/direct.cpp
            driver/isa.cpp driver/plan.cpp driver/prefilter.cpp driver/run.cpp driver/slopes.cpp
            driver/strategy.cpp driver/subsamples.cpp driver/worker.cpp modes.inc)
target_include_directories(gridwarp_core PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_sources(gridwarp_core PRIVATE fused.cpp driver/fused/check.cpp driver/fused/cost_volume.cpp
               driver/fused/job.cpp driver/fused/run.cpp)

# Builds the kernels in the namespace `name`. Further arguments are compiler flags.
function(add_kernels name vector_bytes index)
  if(NOT name IN_LIST GRIDWARP_ISAS)
    return()
  endif()
  add_library(${name} OBJECT kernels/kernels.cpp kernels/labels.cpp kernels/locate_pixels.cpp
              kernels/nearest.cpp kernels/quads.cpp kernels/recursion.cpp kernels/supersample.cpp
              kernels/fused/kernels.cpp)
  target_include_directories(${name} PRIVATE .)
  if(index STREQUAL int32_t)  # see TUNED
    target_sources(${name} PRIVATE kernels/backward.cpp kernels/direct/gather.cpp
                   kernels/direct/locate.cpp kernels/direct/push.cpp)
  endif()
  target_compile_definitions(${name} PRIVATE GRIDWARP_ISA=${name}
                             GRIDWARP_VECTOR_BYTES=${vector_bytes} GRIDWARP_INDEX=std::${index})
  target_compile_options(${name} PRIVATE -fno-exceptions -fno-strict-aliasing -Wno-psabi ${ARGN})
  target_sources(gridwarp_core PRIVATE $<TARGET_OBJECTS:${name}>)
  string(TOUPPER GRIDWARP_HAS_${name} built)
  target_compile_definitions(gridwarp_core PRIVATE ${built})
endfunction()

# kernels.cpp takes as long as the rest together, so it runs beside them. The longest builds go first.
set_property(SOURCE kernels/kernels.cpp PROPERTY SKIP_UNITY_BUILD_INCLUSION ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_flags -mavx2 -mfma -mf16c -mbmi -mbmi2)
  add_kernels(avx512 64 int32_t ${avx2_flags} -mavx512f -mavx512dq -mavx512bw -mavx512vl)
  add_kernels(avx2 32 int32_t ${avx2_flags})
  if(GRIDWARP_EMULATE_AVX512)
    list(APPEND GRIDWARP_ISAS emulated)
  endif()
  # Only tests run this build, and unoptimized it compiles in a fraction of the time.
  add_kernels(emulated 64 int32_t ${avx2_flags} -O0)
endif()
add_kernels(baseline 16 int32_t)
add_kernels(wide_index 16 int64_t -O1)

add_subdirectory(onnxruntime)

if(GRIDWARP_PYTHON)
  find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module
               ${SKBUILD_SABI_COMPONENT})
  find_package(nanobind CONFIG REQUIRED)
  nanobind_add_module(_native NOMINSIZE STABLE_ABI python/module.cpp python/fused.cpp)
  target_link_libraries(_native PRIVATE gridwarp_core ${CMAKE_DL_LIBS})
  install(TARGETS _native LIBRARY DESTINATION torch_ext/kernels/cpu)
endif()

if(GRIDWARP_TESTS)
  find_package(Threads REQUIRED)
  add_executable(test_core ../tests/csrc/test_core.cpp ../tests/csrc/drawn_problems.cpp)
  target_link_libraries(test_core PRIVATE gridwarp_core Threads::Threads)
  install(TARGETS test_core RUNTIME DESTINATION torch_ext/kernels/cpu)  # where pytest finds it
endif()
