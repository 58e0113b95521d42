# Two models and a per-op export in one program. The test fills the folder SOURCES.
cmake_minimum_required(VERSION 3.21)
project(host LANGUAGES CXX)

execute_process(COMMAND ${SHADERLOOM} cmake OUTPUT_VARIABLE shaderloom_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(shaderloom REQUIRED)

shaderloom_add_model(cases SCRIPT "${SOURCES}/cpp_cases.py" OPTIONS --state "all of it")
shaderloom_add_model(fixed-model MODELS "blur=${SOURCES}/blur.onnx" "hops=${SOURCES}/hops.onnx" NAME fixed)
file(GENERATE OUTPUT weights.txt CONTENT
     "${cases_WEIGHTS}\n$<TARGET_PROPERTY:fixed-model,SHADERLOOM_WEIGHTS>\n")

add_executable(host host.cpp models.cpp "${SOURCES}/kernels/kernels.cpp" "${SOURCES}/kernels/kernels_spirv.cpp")
target_include_directories(host PRIVATE "${SOURCES}/kernels")
target_link_libraries(host PRIVATE cases fixed-model)
