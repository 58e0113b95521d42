# Runs an exported matmul on Vulkan. Python is needed to build it, and not to run it.
#
#   cmake -S examples/cmake -B build/cmake -G Ninja && cmake --build build/cmake
#   build/cmake/matmul

cmake_minimum_required(VERSION 3.21)
project(matmul LANGUAGES CXX)

find_program(SHADERLOOM shaderloom REQUIRED)
execute_process(COMMAND ${SHADERLOOM} cmake OUTPUT_VARIABLE shaderloom_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(shaderloom REQUIRED)
set(SPECS "" CACHE PATH "A folder of specs that extends matmul; empty for the built-in library")

# Each run touches the manifest. The sources keep their times unless their text changes, so an edit
# that makes no difference to them compiles nothing.
set(out ${CMAKE_CURRENT_BINARY_DIR}/kernels)
add_custom_command(
  OUTPUT ${out}/manifest.json
  BYPRODUCTS ${out}/kernels.hpp ${out}/kernels.cpp ${out}/kernels_spirv.cpp
  COMMAND ${SHADERLOOM} export ${SPECS} --to cpp -o ${out} --depfile ${out}.d
          --op matmul --dtype f32 --layout row_major --features none --vulkan 1.1
  DEPFILE ${out}.d
  COMMENT "Exporting kernels"
  VERBATIM)
add_custom_target(export_kernels DEPENDS ${out}/manifest.json)

add_executable(matmul main.cpp ${out}/kernels.cpp ${out}/kernels_spirv.cpp)
add_dependencies(matmul export_kernels)
target_include_directories(matmul PRIVATE ${out})
target_link_libraries(matmul PRIVATE shaderloom::executor)
if(NOT MSVC)
  target_compile_options(matmul PRIVATE -fno-exceptions -fno-rtti)
endif()
