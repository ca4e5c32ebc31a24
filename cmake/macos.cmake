# What the toolchain files for macOS share. They set CMAKE_SYSTEM_PROCESSOR first.
set(CMAKE_SYSTEM_NAME Darwin)
set(triple ${CMAKE_SYSTEM_PROCESSOR}-apple-macos11)
include(${CMAKE_CURRENT_LIST_DIR}/llvm.cmake)

# CMake insists on this tool for Darwin, though the build never runs it.
find_program(CMAKE_INSTALL_NAME_TOOL llvm-install-name-tool HINTS ${GPT2A_LLVM} REQUIRED)
add_link_options(-Wl,-adhoc_codesign ${CMAKE_CURRENT_LIST_DIR}/../macos_sdk_stub/libSystem.tbd)
