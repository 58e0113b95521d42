# Builds a model into a library. `shaderloom cmake` prints this file's folder, for find_package.
#
#   shaderloom_add_model(<target>
#     MODELS [METHOD=]<file.onnx>... | SCRIPT <file.py>
#     [NAME <namespace>] [OPTIONS <argument>...] [DEPENDS <file>...])
#
# It sets <target>_WEIGHTS, and the target's property SHADERLOOM_WEIGHTS, to the path of the weights.

if(CMAKE_VERSION VERSION_LESS 3.21)
  message(FATAL_ERROR "shaderloom needs CMake 3.21 or later")
endif()
cmake_policy(VERSION 3.21)

find_program(SHADERLOOM shaderloom REQUIRED)
find_package(Threads REQUIRED)

# What a program that includes shaderloom_gpu.hpp needs. It does not link to Vulkan's loader.
if(NOT TARGET shaderloom::executor)
  add_library(shaderloom::executor INTERFACE IMPORTED)
  target_compile_features(shaderloom::executor INTERFACE cxx_std_17)
  target_link_libraries(shaderloom::executor INTERFACE Threads::Threads ${CMAKE_DL_LIBS})
  if(TARGET Vulkan::Headers)
    target_link_libraries(shaderloom::executor INTERFACE Vulkan::Headers)
  else()
    find_path(Vulkan_INCLUDE_DIR vulkan/vulkan_core.h HINTS ENV VULKAN_SDK PATH_SUFFIXES include Include)
    if(NOT Vulkan_INCLUDE_DIR)
      message(FATAL_ERROR "shaderloom: Vulkan's headers were not found. Install the Vulkan SDK or "
                          "libvulkan-dev, or set Vulkan_INCLUDE_DIR.")
    endif()
    target_include_directories(shaderloom::executor INTERFACE "${Vulkan_INCLUDE_DIR}")
  endif()
endif()

function(shaderloom_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "NAME;SCRIPT" "MODELS;OPTIONS;DEPENDS")
  if(DEFINED arg_UNPARSED_ARGUMENTS OR (DEFINED arg_MODELS AND DEFINED arg_SCRIPT)
     OR NOT (DEFINED arg_MODELS OR DEFINED arg_SCRIPT))
    message(FATAL_ERROR "shaderloom_add_model(${target}): give either MODELS <file.onnx>... or "
                        "SCRIPT <file.py>, and then any of NAME, OPTIONS and DEPENDS")
  endif()
  set(name "${arg_NAME}")
  if(name STREQUAL "")
    string(MAKE_C_IDENTIFIER "${target}" name)
  endif()
  set(out "${CMAKE_CURRENT_BINARY_DIR}/${target}_export")

  set(sources "")
  if(DEFINED arg_SCRIPT)
    cmake_path(ABSOLUTE_PATH arg_SCRIPT OUTPUT_VARIABLE sources)
    set(command cmake --script "${sources}")
    list(TRANSFORM arg_OPTIONS PREPEND "--argument=")
  else()
    set(command compile --to cpp)
    foreach(model IN LISTS arg_MODELS)
      set(method "")
      if(model MATCHES "^([A-Za-z_][A-Za-z0-9_]*=)(.+)$")
        set(method "${CMAKE_MATCH_1}")
        set(model "${CMAKE_MATCH_2}")
      endif()
      cmake_path(ABSOLUTE_PATH model)
      list(APPEND command "${method}${model}")
      list(APPEND sources "${model}")
    endforeach()
  endif()

  # Each export touches the manifest. The other files keep their times unless they change, so an
  # edit that makes no difference to them compiles nothing.
  set(emitter "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/..")
  file(GLOB files "${emitter}/support/*.hpp" "${emitter}/models/*.hpp")
  list(TRANSFORM files REPLACE ".*/" "")
  list(APPEND files shaderloom_formats.hpp ${name}.hpp ${name}.cpp ${name}_spirv.cpp ${name}.safetensors)
  list(TRANSFORM files PREPEND "${out}/")
  add_custom_command(
    OUTPUT "${out}/manifest.json"
    BYPRODUCTS ${files}
    COMMAND "${SHADERLOOM}" ${command} -o "${out}" --name ${name} --depfile "${out}.d" ${arg_OPTIONS}
    DEPENDS ${sources} ${arg_DEPENDS}
    DEPFILE "${out}.d"
    WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
    COMMENT "Exporting ${target}"
    VERBATIM)
  add_custom_target(export_${target} DEPENDS "${out}/manifest.json")

  add_library(${target} STATIC "${out}/${name}.cpp" "${out}/${name}_spirv.cpp")
  add_dependencies(${target} export_${target})
  target_include_directories(${target} PUBLIC "${out}")
  target_link_libraries(${target} PUBLIC shaderloom::executor)
  set_target_properties(${target} PROPERTIES
    POSITION_INDEPENDENT_CODE ON SHADERLOOM_WEIGHTS "${out}/${name}.safetensors")
  if(MSVC)
    target_compile_options(${target} PRIVATE /bigobj)
  endif()
  set(${target}_WEIGHTS "${out}/${name}.safetensors" PARENT_SCOPE)
endfunction()
