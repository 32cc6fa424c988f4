package bundle

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
)

// A launcher starts a dynamically linked program with the bundle's libraries, whatever C library the image has.
//
// "ld.so --library-path DIR PROGRAM" does that, and sets no variable that the program's children would
// inherit. But /proc/self/exe is then the bare loader, and Node and Bun programs start that file to
// run themselves again. So a launcher is a copy of the host's loader that supplies those arguments
// itself: one more segment holds them, and a few instructions that put them in front of the caller's.
//
// The segment starts with entryCode for the machine. A table of 64-bit words follows: the offset of
// the loader's own entry point, the number of arguments, and the offset of each, the last first. Offsets are
// from the table, and 0 stands for the caller's argv[0]. The code also corrects AT_ENTRY in the
// auxiliary vector, by which the loader knows that it was started as a program.
var entryCode = map[elf.Machine][]byte{
	elf.EM_X86_64:  amd64Entry,
	elf.EM_AARCH64: arm64Entry,
}

// segmentAlignment suits every page size of those machines.
const segmentAlignment = 64 << 10

// writeLauncher writes a launcher for argv, which holds the program's path and its first arguments.
func writeLauncher(path, loaderPath, libraries string, argv []string) error {
	loader, err := os.ReadFile(loaderPath)
	if err != nil {
		return fmt.Errorf("this host lacks its loader: %w", err)
	}
	if !bytes.Contains(loader, []byte("--inhibit-cache")) {
		return fmt.Errorf("its loader, %s, is not glibc's; use a glibc or a static build", loaderPath)
	}
	// The empty argument stands for the caller's argv[0].
	arguments := []string{"--inhibit-cache", "--library-path", libraries}
	if bytes.Contains(loader, []byte("--argv0")) { // glibc has it from 2.33.
		arguments = append(arguments, "--argv0", "")
	}
	arguments = append(arguments, argv...)
	if len(arguments)%2 != 0 { // The stack must stay aligned to 16 bytes.
		arguments = slices.Insert(arguments, 0, "--inhibit-cache")
	}
	launcher, err := withArguments(loader, arguments)
	if err != nil {
		return fmt.Errorf("%s: %w", loaderPath, err)
	}
	return os.WriteFile(path, launcher, 0o755)
}

// withArguments returns a copy of a loader that starts as if it had been given arguments before its caller's.
func withArguments(loader []byte, arguments []string) ([]byte, error) {
	order := binary.LittleEndian
	var header elf.Header64
	if _, err := binary.Decode(loader, order, &header); err != nil {
		return nil, err
	}
	code := entryCode[elf.Machine(header.Machine)]
	if code == nil || header.Phoff > uint64(len(loader)) {
		return nil, errors.New("it is not for x86-64 or arm64")
	}
	segments := make([]elf.Prog64, header.Phnum)
	if _, err := binary.Decode(loader[header.Phoff:], order, segments); err != nil {
		return nil, err
	}
	// The new segment takes the place of a note, which nothing needs in order to run.
	note := slices.IndexFunc(segments, func(s elf.Prog64) bool { return s.Type == uint32(elf.PT_NOTE) })
	if note < 0 {
		return nil, errors.New("it has no room for another segment")
	}
	segments = slices.Delete(segments, note, note+1)
	end := uint64(len(loader))
	for _, s := range segments {
		end = max(end, s.Vaddr+s.Memsz)
	}
	start := (end + segmentAlignment - 1) &^ (segmentAlignment - 1)
	added := slices.Concat(code, argumentTable(header.Entry-start-uint64(len(code)), arguments))
	segments = append(segments, elf.Prog64{
		Type: uint32(elf.PT_LOAD), Flags: uint32(elf.PF_R | elf.PF_X), Off: start, Vaddr: start, Paddr: start,
		Filesz: uint64(len(added)), Memsz: uint64(len(added)), Align: uint64(os.Getpagesize()),
	})
	header.Entry = start
	launcher := slices.Concat(loader, make([]byte, start-uint64(len(loader))), added)
	_, headerErr := binary.Encode(launcher, order, header)
	_, segmentsErr := binary.Encode(launcher[header.Phoff:], order, segments)
	return launcher, errors.Join(headerErr, segmentsErr)
}

func argumentTable(entry uint64, arguments []string) []byte {
	const wordSize = 8
	table := binary.LittleEndian.AppendUint64(nil, entry)
	table = binary.LittleEndian.AppendUint64(table, uint64(len(arguments)))
	var texts []byte
	for _, argument := range slices.Backward(arguments) {
		offset := 0
		if argument != "" {
			offset = wordSize*(2+len(arguments)) + len(texts)
			texts = append(append(texts, argument...), 0)
		}
		table = binary.LittleEndian.AppendUint64(table, uint64(offset))
	}
	return append(table, texts...)
}
