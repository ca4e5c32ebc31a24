cmake_minimum_required(VERSION 3.20...4.0)
if((CMAKE_HOST_WIN32 OR CMAKE_SYSTEM_NAME STREQUAL Windows) AND NOT GPT2A_LLVM)
  message(FATAL_ERROR "On Windows, gpt2asm needs an x86-64 Python and its wheel")
endif()
project(gpt2asm LANGUAGES ASM)

# On a Mac, the Python decides, since an Intel one may be running under Rosetta.
set(isa ${CMAKE_SYSTEM_PROCESSOR})
if(APPLE AND CMAKE_OSX_ARCHITECTURES)
  set(isa "${CMAKE_OSX_ARCHITECTURES}")
endif()
if(isa MATCHES ";")
  message(FATAL_ERROR "gpt2asm cannot be a universal binary: ask for one architecture")
elseif(isa STREQUAL aarch64)
  set(isa arm64)
endif()

file(GLOB common_sources CONFIGURE_DEPENDS asm/common/*.S) # a glob's result is sorted
file(GLOB isa_sources CONFIGURE_DEPENDS asm/${isa}/*.S asm/${isa}/amx/*.S)
if(NOT isa_sources)
  message(FATAL_ERROR "gpt2asm has no kernels for ${isa}")
endif()

# A source install may have an assembler that is too old for SME2, and then runs on NEON. Wheels always have it.
file(GLOB sme2_sources CONFIGURE_DEPENDS asm/${isa}/sme2/*.S)
if(sme2_sources AND NOT GPT2A_LLVM)
  if(APPLE)
    set(architecture -arch arm64)
  endif()
  execute_process(COMMAND ${CMAKE_ASM_COMPILER} ${architecture} -Iasm
                          -c asm/arm64/sme2/matmul.S -o ${PROJECT_BINARY_DIR}/sme2.o
                  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} RESULT_VARIABLE refused OUTPUT_QUIET ERROR_QUIET)
  if(refused)
    message(WARNING "This assembler does not know SME2, so the sme2 backend is left out")
    set(sme2_sources)
  endif()
endif()

# With ASM as the only language, CMake's own link rule can be empty and still succeed.
if(APPLE)
  set(shared "-dynamiclib -install_name @rpath/libgpt2asm.dylib")
else()
  set(shared "-shared -nostartfiles") # start files would bring in compiled C, and can turn BTI off
endif()
set(CMAKE_ASM_CREATE_SHARED_LIBRARY
    "<CMAKE_ASM_COMPILER> <LANGUAGE_COMPILE_FLAGS> ${shared} <LINK_FLAGS> -o <TARGET> <OBJECTS> <LINK_LIBRARIES>")
set(CMAKE_SKIP_RPATH ON) # installing must not edit the library, which on macOS is already signed

add_library(gpt2asm SHARED ${common_sources} ${isa_sources} ${sme2_sources})
target_include_directories(gpt2asm PRIVATE asm)

# Sources that are written for any vector width are assembled once for each: AVX2's and AVX-512's.
file(GLOB tiered_sources CONFIGURE_DEPENDS asm/${isa}/tiered/*.S)
if(tiered_sources)
  foreach(bytes 32 64)
    add_library(tier${bytes} OBJECT ${tiered_sources})
    target_include_directories(tier${bytes} PRIVATE asm)
    target_compile_definitions(tier${bytes} PRIVATE VECTOR=${bytes})
    target_sources(gpt2asm PRIVATE $<TARGET_OBJECTS:tier${bytes}>)
  endforeach()
endif()

if(WIN32)
  target_sources(gpt2asm PRIVATE asm/x86_64/windows/entry.S asm/x86_64/windows/threads.S)
  include(cmake/dll.cmake)
elseif(NOT APPLE)
  # glibc refuses a library that wants an executable stack, and a kernel with 64K pages
  # refuses segments that are aligned to less.
  target_link_options(gpt2asm PRIVATE -Wl,-z,defs,-z,now,-z,relro,-z,noexecstack,-z,max-page-size=65536)
  if(GPT2A_GLIBC_BASE OR GPT2A_MUSL_SONAME)
    include(cmake/libc_stubs.cmake)
    # lld writes its version and origin there, and a wheel's bytes must not depend on the host that built it.
    find_program(objcopy llvm-objcopy HINTS ${GPT2A_LLVM} REQUIRED)
    add_custom_command(TARGET gpt2asm POST_BUILD VERBATIM
                       COMMAND ${objcopy} --remove-section=.comment $<TARGET_FILE:gpt2asm>)
  else()
    target_link_libraries(gpt2asm PRIVATE pthread)
  endif()
endif()

install(FILES $<TARGET_FILE:gpt2asm> DESTINATION gpt2asm/_host)
