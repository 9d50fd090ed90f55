/* Links constants.bin into the server. A compiler would take minutes over it as an array. */
    .data
    .balign 8
    .globl kestrel_constants_bytes, kestrel_constants
kestrel_constants_bytes:
    .quad 1f - kestrel_constants
kestrel_constants:
    .incbin "constants.bin"
1:

#ifdef __ELF__
    .section .note.GNU-stack, "", %progbits
#endif
