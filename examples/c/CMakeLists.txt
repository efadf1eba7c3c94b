cmake_minimum_required(VERSION 3.13)
project(run_model C)

# Outside this repository, set it to what `tvm.runtime.include_dir()` returns.
set(TVM_INCLUDE_DIR "${CMAKE_CURRENT_SOURCE_DIR}/../../include" CACHE PATH "Has tvm_relay.h")

add_executable(run_model run_model.c)
target_include_directories(run_model PRIVATE "${TVM_INCLUDE_DIR}")
target_link_libraries(run_model PRIVATE ${CMAKE_DL_LIBS})
