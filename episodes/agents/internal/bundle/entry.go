package bundle

import "encoding/binary"

// The first instructions of a launcher. At a program's entry the stack holds argc, argv, a zero, the
// environment, a zero, and the pairs of the auxiliary vector. launcher.go describes the table.

var amd64Entry = []byte{
	0x48, 0x8d, 0x35, 0x4a, 0, 0, 0, // lea rsi, [table]
	0x48, 0x8b, 0x4e, 0x08, //          mov rcx, [rsi+8]        ; the number of arguments
	0x5b,             //                pop rbx                 ; argc
	0x5f,             //                pop rdi                 ; argv[0]
	0x48, 0x01, 0xcb, //                add rbx, rcx
	0x4c, 0x8d, 0x46, 0x10, //          lea r8, [rsi+16]
	// Push each argument.
	0x49, 0x8b, 0x00, //       mov rax, [r8]
	0x49, 0x83, 0xc0, 0x08, // add r8, 8
	0x48, 0x85, 0xc0, //       test rax, rax
	0x48, 0x8d, 0x04, 0x06, // lea rax, [rsi+rax]
	0x48, 0x0f, 0x44, 0xc7, // cmovz rax, rdi
	0x50,       //             push rax
	0xe2, 0xeb, //             loop back
	// Finish the stack, and point at the zero after argv.
	0x57,             //             push rdi
	0x53,             //             push rbx
	0x48, 0x03, 0x36, //             add rsi, [rsi]          ; the loader's entry point
	0x48, 0x8d, 0x44, 0xdc, 0x08, // lea rax, [rsp+rbx*8+8]
	// Skip the environment.
	0x48, 0x83, 0xc0, 0x08, // add rax, 8
	0x48, 0x83, 0x38, 0x00, // cmp qword [rax], 0
	0x75, 0xf6, //             jne back
	0x48, 0x83, 0xe8, 0x08, // sub rax, 8
	// Find AT_ENTRY, set it, and go there.
	0x48, 0x83, 0xc0, 0x10, // add rax, 16
	0x48, 0x83, 0x38, 0x09, // cmp qword [rax], AT_ENTRY
	0x75, 0xf6, //             jne back
	0x48, 0x89, 0x70, 0x08, // mov [rax+8], rsi
	0xff, 0xe6, //             jmp rsi
}

var arm64Entry, _ = binary.Append(nil, binary.LittleEndian, []uint32{
	0x10000301, // adr x1, table
	0xa9400c22, // ldp x2, x3, [x1]        ; the entry point's offset, and the number of arguments
	0xa94017e4, // ldp x4, x5, [sp]        ; argc and argv[0]
	0x910043e6, // add x6, sp, #16
	0x8b030084, // add x4, x4, x3
	0xcb236fff, // sub sp, sp, x3, lsl #3
	0x91004027, // add x7, x1, #16
	// Push each argument.
	0xf84084e8, // ldr x8, [x7], #8
	0xf100011f, // cmp x8, #0
	0x8b080028, // add x8, x1, x8
	0x9a8800a8, // csel x8, x5, x8, eq
	0xf81f8cc8, // str x8, [x6, #-8]!
	0xf1000463, // subs x3, x3, #1
	0x54ffff41, // b.ne back
	// Finish the stack, and point at the environment.
	0xa90017e4, // stp x4, x5, [sp]
	0x8b020022, // add x2, x1, x2
	0x8b040cc6, // add x6, x6, x4, lsl #3
	// Skip the environment.
	0xf84084c8, // ldr x8, [x6], #8
	0xb5ffffe8, // cbnz x8, back
	// Find AT_ENTRY, set it, and go there.
	0xf84104c8, // ldr x8, [x6], #16
	0xf100251f, // cmp x8, #AT_ENTRY
	0x54ffffc1, // b.ne back
	0xf81f80c2, // stur x2, [x6, #-8]
	0xd61f0040, // br x2
})
