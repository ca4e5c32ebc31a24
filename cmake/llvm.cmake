# What every toolchain file shares: clang and lld for ${triple}, with no sysroot or SDK.
# They come from the folder GPT2A_LLVM, or else from PATH.
find_program(CMAKE_ASM_COMPILER clang HINTS ${GPT2A_LLVM} REQUIRED)
set(CMAKE_ASM_FLAGS_INIT "--target=${triple}")
add_link_options(-fuse-ld=lld -nostdlib) # an ASM-only project ignores CMAKE_SHARED_LINKER_FLAGS_INIT
