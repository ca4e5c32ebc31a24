# Leaves out of llama-cpp-python's build what the benchmark never loads. Its own CMakeLists.txt forces
# the first of these on in the cache, so only a plain variable can turn it off.
set(LLAMA_BUILD_COMMON OFF)
set(LLAVA_BUILD OFF)
