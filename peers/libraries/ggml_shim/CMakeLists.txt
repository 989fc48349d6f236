# Builds ggml for this processor, as llama.cpp does, into one library with the shim.
cmake_minimum_required(VERSION 3.18)
project(ggml_shim C CXX)

set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(BUILD_SHARED_LIBS OFF CACHE BOOL "")
set(GGML_NATIVE ON CACHE BOOL "")
set(GGML_LLAMAFILE ON CACHE BOOL "")
set(GGML_CPU_REPACK ON CACHE BOOL "")
set(GGML_METAL OFF CACHE BOOL "")
add_subdirectory(${GGML_SOURCE} ggml)

add_library(shim MODULE shim.c)
target_link_libraries(shim PRIVATE ggml-cpu ggml-base)
