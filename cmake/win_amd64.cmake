set(CMAKE_SYSTEM_NAME Windows)
set(CMAKE_SYSTEM_PROCESSOR x86_64)
set(triple x86_64-pc-windows-msvc)
include(${CMAKE_CURRENT_LIST_DIR}/llvm.cmake)
set(CMAKE_MSVC_RUNTIME_LIBRARY "") # The library has no C runtime.
