// What differs between ELF, Mach-O and Windows' COFF, for every instruction set: names, sections and unwind data.
//
// Each format defines:
//   IMPORT(name)          how to call a function of the system
//   L(name)               a label that stays within its file
//   export_symbol         shows a name to the world
//   hide_symbol           keeps one within the library, so that no reference to it goes through a PLT or a GOT
//   end_symbol            gives profilers and debuggers a name's extent
//   constants_section     begins read-only data, which with pointers=1 may hold addresses that the loader fills in
#pragma once

#if defined(__APPLE__)
#define IMPORT(name) _##name
#define L(name)      L##name

.macro export_symbol name, kind
        .globl  _\name
_\name:
.endm

.macro hide_symbol name, kind
        .private_extern \name
.endm

.macro end_symbol name
.endm

.macro constants_section pointers
    .if \pointers
        .section __DATA, __const
    .else
        .section __TEXT, __const
    .endif
.endm

#elif defined(_WIN32)
#define IMPORT(name) name               // x86_64/windows/threads.S stands in for these
#define L(name)      .L##name

.macro export_symbol name, kind
        .globl  \name
\name:
        .pushsection .drectve, "yn"
        .ascii  " /export:\name"
        .popsection
.endm

.macro hide_symbol name, kind           // A DLL exports nothing unasked.
.endm

.macro end_symbol name
.endm

.macro constants_section pointers
        .section .rdata, "dr"
.endm

#else
#ifdef __x86_64__
#define IMPORT(name) name@PLT
#else
#define IMPORT(name) name
#endif
#define L(name)      .L##name

        .section .note.GNU-stack, "", %progbits         // the stack need not be executable

.macro export_symbol name, kind
        .globl  \name
        .type   \name, %\kind
\name:
.endm

.macro hide_symbol name, kind
        .hidden \name
        .type   \name, %\kind
.endm

.macro end_symbol name
        .size   \name, . - \name
.endm

.macro constants_section pointers
    .if \pointers
        .section .data.rel.ro, "aw"
    .else
        .section .rodata
    .endif
.endm
#endif

// Describe a function's frame, for debuggers and exceptions. Windows needs only the prologue, up to `unwind_ready`,
// and recognises an epilogue by its instructions. arm64 has only the DWARF form, which its asm.h writes itself.
#ifdef _WIN32
.macro unwind_begin name
        .seh_proc \name
.endm

.macro unwind_push register
        .seh_pushreg \register
.endm

.macro unwind_allocate bytes
        .seh_stackalloc \bytes
.endm

.macro unwind_ready
        .seh_endprologue
.endm

.macro unwind_release bytes, register
.endm

.macro unwind_end
        .seh_endproc
.endm
#else
.macro unwind_begin name
        .cfi_startproc
.endm

.macro unwind_push register
        .cfi_adjust_cfa_offset 8
        .cfi_rel_offset \register, 0
.endm

.macro unwind_allocate bytes
        .cfi_adjust_cfa_offset \bytes
.endm

.macro unwind_ready
.endm

.macro unwind_release bytes, register
        .cfi_adjust_cfa_offset -(\bytes)
    .ifnb \register
        .cfi_restore \register
    .endif
.endm

.macro unwind_end
        .cfi_endproc
.endm
#endif

// Define `name` here. With export=1 the world sees it as gpt2asm_<name>. The library's own files use the bare name.
.macro define_symbol name, kind, export
    .if \export
        export_symbol gpt2asm_\name, \kind
    .endif
        hide_symbol \name, \kind
        .globl  \name
\name:
.endm

// Begin read-only data.
.macro const name, export=0, pointers=0
        constants_section \pointers
        .p2align 6
        define_symbol \name, object, \export
.endm

// Begin and end a function. Each instruction set's asm.h supplies its `landing_pad`.
.macro function name, export=0
    .macro endfunc
        unwind_end
        end_symbol \name
        .purgem endfunc
    .endm
        .text
        .p2align 4
        define_symbol \name, function, \export
        unwind_begin \name
        landing_pad
.endm

// Declare that this object has landing pads. In ELF, one object without the note turns them off for the library.
.macro feature_note property, features
#ifdef __ELF__
        .section .note.gnu.property, "a"
        .p2align 3
        .long   4, 16, 5                // name size, descriptor size, NT_GNU_PROPERTY_TYPE_0
        .asciz  "GNU"
        .long   \property, 4, \features, 0
#endif
.endm
