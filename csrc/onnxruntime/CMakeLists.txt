add_library(gridwarp_onnxruntime MODULE fused.cpp grid_sample.cpp node.cpp point_by_point.cpp
            register.cpp weighted.cpp)
find_package(Threads REQUIRED)
target_link_libraries(gridwarp_onnxruntime PRIVATE gridwarp_core Threads::Threads)

# A service copies this one file. So it brings its own C++ runtime, where the compiler has a static
# one, and shows the process nothing but its entry point.
if(CMAKE_SYSTEM_NAME STREQUAL Linux)
  include(CheckLinkerFlag)
  check_linker_flag(CXX "-static-libstdc++;-static-libgcc" GRIDWARP_STATIC_RUNTIME)
  target_link_options(gridwarp_onnxruntime PRIVATE -Wl,--gc-sections,-z,nodelete,--as-needed
                      -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  if(GRIDWARP_STATIC_RUNTIME)
    target_link_options(gridwarp_onnxruntime PRIVATE -static-libstdc++ -static-libgcc)
  endif()
endif()
install(TARGETS gridwarp_onnxruntime LIBRARY DESTINATION onnx_export/lib)
