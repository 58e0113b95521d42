# Generates text with SmolLM2-135M on Vulkan. Python is needed to build it, and not to run it.
#
#   pip install '.[examples]'
#   cmake -S examples/generate -B build/generate -DCMAKE_BUILD_TYPE=Release
#   cmake --build build/generate --parallel
#   build/generate/generate "Why is the sky blue?"

cmake_minimum_required(VERSION 3.21)
project(generate LANGUAGES CXX)

find_program(SHADERLOOM shaderloom REQUIRED)
execute_process(COMMAND ${SHADERLOOM} cmake OUTPUT_VARIABLE shaderloom_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(shaderloom REQUIRED)

set(EXPORT_OPTIONS "" CACHE STRING "For export.py, as in --precision=int4")
shaderloom_add_model(smollm SCRIPT export.py OPTIONS ${EXPORT_OPTIONS})

add_executable(generate main.cpp)
target_link_libraries(generate PRIVATE smollm)
target_compile_definitions(generate PRIVATE WEIGHTS="${smollm_WEIGHTS}")
