# Stand-ins for glibc at link time, which are never shipped or run. Each gives the linker a soname
# and the oldest symbol versions that we can use; a real glibc would give its newest.
# The toolchain file names them: GPT2A_GLIBC_COND for pthread_cond_*, GPT2A_GLIBC_BASE for the rest.

function(add_glibc_stub target soname)
  set(source ".text\n")
  foreach(symbol IN LISTS ARGN)
    set(version ${GPT2A_GLIBC_BASE})
    if(symbol MATCHES "^pthread_cond_")
      set(version ${GPT2A_GLIBC_COND})
    endif()
    list(APPEND versions ${version})
    string(APPEND exports_${version} "${symbol}; ")
    string(APPEND source ".globl ${symbol}\n.type ${symbol}, %function\n${symbol}: ret\n")
  endforeach()
  list(REMOVE_DUPLICATES versions)
  foreach(version IN LISTS versions)
    string(APPEND script "${version} { global: ${exports_${version}}};\n")
  endforeach()

  set(stem ${CMAKE_CURRENT_BINARY_DIR}/${target})
  file(CONFIGURE OUTPUT ${stem}.S CONTENT "${source}")
  file(CONFIGURE OUTPUT ${stem}.map CONTENT "${script}")
  add_library(${target} SHARED ${stem}.S)
  target_link_options(${target} PRIVATE -Wl,-soname,${soname} -Wl,--version-script=${stem}.map)
endfunction()

add_glibc_stub(c_stub libc.so.6 sched_yield)
add_glibc_stub(pthread_stub libpthread.so.0
  pthread_create pthread_join
  pthread_mutex_init pthread_mutex_destroy pthread_mutex_lock pthread_mutex_unlock
  pthread_cond_init pthread_cond_destroy pthread_cond_wait pthread_cond_broadcast)
