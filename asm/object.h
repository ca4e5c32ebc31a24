// What differs between ELF and Mach-O, for every instruction set: names, sections and notes.
#pragma once

#ifdef __APPLE__
#define IMPORT(name) _##name
#define L(name)      L##name
#else
#define IMPORT(name) name
#define L(name)      .L##name
        .section .note.GNU-stack, "", %progbits         // the stack need not be executable
#endif

// Define `name` here. With export=1 the world sees it as gpt2asm_<name>. The library's own files always
// use the bare name, which is hidden, so that no reference goes through a PLT or a GOT.
.macro define_symbol name, kind, export
#ifdef __APPLE__
    .if \export
        .globl  _gpt2asm_\name
_gpt2asm_\name:
    .endif
        .private_extern \name
#else
    .if \export
        .globl  gpt2asm_\name
        .type   gpt2asm_\name, %\kind
gpt2asm_\name:
    .endif
        .hidden \name
        .type   \name, %\kind
#endif
        .globl  \name
\name:
.endm

// Give profilers and debuggers the extent of `name`.
.macro end_symbol name
#ifndef __APPLE__
        .size   \name, . - \name
#endif
.endm

// Begin read-only data. With pointers=1 it may hold addresses, which the loader fills in.
.macro const name, export=0, pointers=0
#ifdef __APPLE__
    .if \pointers
        .section __DATA, __const
    .else
        .section __TEXT, __const
    .endif
#else
    .if \pointers
        .section .data.rel.ro, "aw"
    .else
        .section .rodata
    .endif
#endif
        .p2align 6
        define_symbol \name, object, \export
.endm

// Begin and end a function. Each instruction set's asm.h supplies its `landing_pad`.
.macro function name, export=0
    .macro endfunc
        .cfi_endproc
        end_symbol \name
        .purgem endfunc
    .endm
        .text
        .p2align 4
        define_symbol \name, function, \export
        .cfi_startproc
        landing_pad
.endm

// Declare that this object has landing pads. One object without the note turns them off for the library.
.macro feature_note property, features
#ifndef __APPLE__
        .section .note.gnu.property, "a"
        .p2align 3
        .long   4, 16, 5                // name size, descriptor size, NT_GNU_PROPERTY_TYPE_0
        .asciz  "GNU"
        .long   \property, 4, \features, 0
#endif
.endm
