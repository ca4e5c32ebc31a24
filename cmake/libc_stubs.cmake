# Stand-ins for the C library at link time, which are never shipped or run. Each gives the linker a
# soname and, for glibc, the oldest symbol versions that we can use; a real glibc would give its newest.
# The toolchain file sets GPT2A_MUSL_SONAME, or else GPT2A_GLIBC_COND (the version of pthread_cond_*)
# and GPT2A_GLIBC_BASE (that of the rest).

set(libc_imports sched_yield)
set(pthread_imports
  pthread_create pthread_join
  pthread_mutex_init pthread_mutex_destroy pthread_mutex_lock pthread_mutex_unlock
  pthread_cond_init pthread_cond_destroy pthread_cond_wait pthread_cond_broadcast)

function(link_stub target soname)
  set(source ".text\n")
  foreach(symbol IN LISTS ARGN)
    string(APPEND source ".globl ${symbol}\n.type ${symbol}, %function\n${symbol}: ret\n")
  endforeach()
  file(CONFIGURE OUTPUT ${target}.S CONTENT "${source}")
  add_library(${target} SHARED ${CMAKE_CURRENT_BINARY_DIR}/${target}.S)
  target_link_options(${target} PRIVATE -Wl,-soname,${soname})
  target_link_libraries(gpt2asm PRIVATE ${target})
endfunction()

function(link_glibc_stub target soname)
  link_stub(${target} ${soname} ${ARGN})
  foreach(symbol IN LISTS ARGN)
    set(version ${GPT2A_GLIBC_BASE})
    if(symbol MATCHES "^pthread_cond_")
      set(version ${GPT2A_GLIBC_COND})
    endif()
    list(APPEND versions ${version})
    string(APPEND exports_${version} "${symbol}; ")
  endforeach()
  list(REMOVE_DUPLICATES versions)
  foreach(version IN LISTS versions)
    string(APPEND script "${version} { global: ${exports_${version}}};\n")
  endforeach()
  file(CONFIGURE OUTPUT ${target}.map CONTENT "${script}")
  target_link_options(${target} PRIVATE -Wl,--version-script=${CMAKE_CURRENT_BINARY_DIR}/${target}.map)
endfunction()

if(GPT2A_MUSL_SONAME)
  link_stub(musl_stub ${GPT2A_MUSL_SONAME} ${pthread_imports} ${libc_imports})
else()
  link_glibc_stub(pthread_stub libpthread.so.0 ${pthread_imports})
  link_glibc_stub(c_stub libc.so.6 ${libc_imports})
endif()
