# Links the Windows library with lld-link, against an import library that is made from a list of names.
find_program(dlltool llvm-dlltool HINTS ${GPT2A_LLVM} REQUIRED)
find_program(lld_link lld-link HINTS ${GPT2A_LLVM} REQUIRED)
set(definitions ${PROJECT_SOURCE_DIR}/windows_sdk_stub/kernel32.def)
add_custom_command(TARGET gpt2asm PRE_LINK VERBATIM
                   COMMAND ${dlltool} -m i386:x86-64 -d ${definitions} -l kernel32.lib)
set_target_properties(gpt2asm PROPERTIES PREFIX lib LINK_DEPENDS ${definitions})

# /Brepro puts a hash in place of the time. The inspection needs the symbols, which /debug:symtab keeps.
set(CMAKE_ASM_CREATE_SHARED_LIBRARY
    "\"${lld_link}\" /dll /noentry /nodefaultlib /dynamicbase /highentropyva /nxcompat /Brepro /debug:symtab \
/out:<TARGET> /implib:<TARGET_IMPLIB> <OBJECTS> kernel32.lib")
