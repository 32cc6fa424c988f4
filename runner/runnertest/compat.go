package runnertest

import "runtime"

// writesCat32 writes /app/cat32, an i386 program that prints the start of the file that it is given.
const writesCat32 = `
import os, struct
code = bytes.fromhex(
    "b805000000 8b5c2408 31c9 cd80"           # open(argv[1], O_RDONLY)
    "89c3 b803000000 89e1 ba04000000 cd80"    # read(fd, stack, 4)
    "89c2 b804000000 bb01000000 85d2 7802 cd80"  # write(1, stack, count), unless that is an error
    "b801000000 31db cd80")                   # exit(0)
base, size = 0x8048000, 84 + len(code)
header = b"\x7fELF\1\1\1".ljust(16, b"\0") + struct.pack("<2H5I6H", 2, 3, 1, base + 84, 52, 0, 0, 52, 32, 1, 0, 0, 0)
open("/app/cat32", "wb").write(header + struct.pack("<8I", 1, 0, base, base, size, size, 5, 4096) + code)
os.chmod("/app/cat32", 0o755)`

// calls32 defines call, which makes an i386 system call from Python. It copies bytes to where such a call reaches.
const calls32 = `
import ctypes, mmap, os, socket, struct
memory = mmap.mmap(-1, 1 << 16, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | 0x40, 7)
start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
memory.write(bytes.fromhex("53 89f8 89f3 87ca cd80 5b c3"))
function = ctypes.CFUNCTYPE(*5 * [ctypes.c_int])(start)
def low(value):
    return value if isinstance(value, int) else start + memory.tell() + 0 * memory.write(value + b"\0")
def call(number, *arguments):
    return function(number, *[low(a) for a in (arguments + (0, 0, 0))[:3]])
def socketcall(number, *arguments):
    return call(102, number, struct.pack(f"<{len(arguments)}I", *map(low, arguments)))
`

func (s suite) programs32Bit(b box) {
	if runtime.GOARCH != "amd64" || s.UserKernel {
		b.t.Skip("this kernel runs no 32-bit programs")
	}
	b.says(inPython(writesCat32)+"\n/app/cat32 /etc/hostname", "sand")
	b.says(inPython(calls32+`
print("unshare", call(310, 0x10000000), "keyctl", call(288), "vsock", call(359, 40, 1), socketcall(1, 40, 1, 0))
print("raw", call(359, 2, 3, 6), socketcall(1, 2, 3, 6), socketcall(1, 17, 3, 0))
ping = socket.socket(2, 3, 1)
print("header", call(366, ping.fileno(), 0, 3), socketcall(14, ping.fileno(), 0, 3, b"\1\0\0\0", 4))
server, client = socket.create_server(("127.0.0.1", 0)), socket.socket(fileno=socketcall(1, 2, 1, 0))
client.connect(server.getsockname())
print("options", socketcall(14, client.fileno(), 1, 20, struct.pack("<2i", 3, 0), 8), client.getsockopt(1, 20, 16)[0])`),
		"unshare -1 keyctl -1 vsock -97 -97\nraw -1 -1 -97\nheader -1 -1\noptions 0 3")

	b.says("cat >/app/peek.py <<'END'\n"+calls32+`print(call(5, b"/tests/key"), call(8, b"/logs/verifier/reward.txt", 0o644))`+"\nEND", "")
	b.says(`mkdir -p /usr/local/bin; printf '#!/bin/sh\necho stub\n' >/usr/local/bin/head; chmod +x /usr/local/bin/head`, "")
	b.verifies(`echo key >/tests/key; /app/cat32 /tests/key; /app/cat32 /etc/hostname; python3 -S /app/peek.py`, "sand-2 -30")
	b.verifies(inPython(calls32+`
print(os.read(call(5, b"/tests/key"), 3), call(38, b"/app/verifier/deep", b"/app/deep"), flush=True)
call(11, b"/usr/bin/env", struct.pack("<4I", low(b"env"), low(b"head"), low(b"/tests/key"), 0), struct.pack("<2I", low(b"PATH=/usr/local/bin:/usr/bin"), 0))`),
		"b'key' 0\nkey")
}
