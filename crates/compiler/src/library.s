# What makes device code for the cpu back end a code object's library: the table of crates/grid/src/library.rs, and
# what stands for the functions that a program gets from elsewhere.

  .att_syntax

  .section hipshare_kernels, "aw", @progbits
  .balign 8
  .section hipshare_variables, "aw", @progbits
  .balign 8

  .weak __hipshare_image
  .hidden __hipshare_image

  .data
  .balign 8
  .globl __hipshare_library
  .type __hipshare_library, @object
__hipshare_library:
  .quad 1
.Lplace_shared:
  .quad 0
.Ldynamic_shared:
  .quad 0
  .quad __hipshare_image
  .quad __start_hipshare_kernels, __stop_hipshare_kernels
  .quad __start_hipshare_variables, __stop_hipshare_variables
  .size __hipshare_library, . - __hipshare_library

  .globl __dso_handle
__dso_handle:
  .quad 0

# How much shared memory the library has been given on this thread.
  .section .tbss, "awT", @nobits
  .balign 8
used:
  .zero 8

  .text
  .globl __hipsharePlaceShared
__hipsharePlaceShared:
  push %rdi
  push %rsi
  push %rdx
  leaq used@tlsld(%rip), %rdi
  call __tls_get_addr@PLT
  leaq used@dtpoff(%rax), %rcx
  pop %rdx
  pop %rsi
  pop %rdi
  jmp *.Lplace_shared(%rip)

  .globl __hipshareDynamicShared
__hipshareDynamicShared:
  jmp *.Ldynamic_shared(%rip)

# A GPU runs no destructor of a static variable, and one that the C library knew of would keep this library loaded.
  .globl __cxa_atexit, __cxa_thread_atexit
__cxa_atexit:
__cxa_thread_atexit:
  xor %eax, %eax
  ret

  .section .note.GNU-stack, "", @progbits
