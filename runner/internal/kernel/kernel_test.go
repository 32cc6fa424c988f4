package kernel

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
	"pgregory.net/rapid"

	"github.com/reprise/reprise/internal/testenv"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func write(t *testing.T, path string, data []byte) string {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, data, 0o644); err != nil {
		t.Fatal(err)
	}
	return path
}

func compress(t *testing.T, format string, data []byte) []byte {
	var out bytes.Buffer
	var w io.WriteCloser
	switch format {
	case "gz":
		w = gzip.NewWriter(&out)
	case "zst":
		w = must(zstd.NewWriter(&out))
	case "lz4":
		legacy := lz4.NewWriter(&out)
		w = must(legacy, legacy.Apply(lz4.LegacyOption(true)))
	case "xz": // With the branch filter and the dictionary that the kernel's build uses.
		cmd := exec.Command(testenv.Tool(t, "xz"), "--check=crc32", "--x86", "--lzma2=dict=128MiB,mf=hc3")
		cmd.Stdin = bytes.NewReader(data)
		return must(cmd.Output())
	default:
		return data
	}
	must(w.Write(data))
	must(0, w.Close())
	return out.Bytes()
}

var vmlinux = append([]byte("\x7fELF"), bytes.Repeat([]byte("code\xe8\x10\x00\x00\x00"), 999)...)

func bzImage(t *testing.T, format, version string) []byte {
	payload := compress(t, format, vmlinux)
	if format != "gz" {
		payload = le.AppendUint32(payload, uint32(len(vmlinux)))
	}
	image := make([]byte, 3*sector+16)
	image[setupSectorsAt] = 2
	copy(image[headerMagicAt:], "HdrS")
	le.PutUint16(image[versionAt:], sector)
	copy(image[2*sector:], version+" (builder) #1")
	le.PutUint32(image[payloadOffsetAt:], 16)
	le.PutUint32(image[payloadLengthAt:], uint32(len(payload)))
	return slices.Concat(image, payload, []byte("the decompressor"))
}

// module returns an ELF file with only a .modinfo section.
func module(depends string) []byte {
	const names, headers = "\x00.modinfo\x00", 64 + 3*64
	info := "license=GPL\x00depends=" + depends + "\x00"
	header := elf.Header64{Version: 1, Shoff: 64, Shentsize: 64, Shnum: 3, Shstrndx: 1}
	copy(header.Ident[:], "\x7fELF\x02\x01\x01")
	sections := []elf.Section64{
		{},
		{Type: uint32(elf.SHT_STRTAB), Off: headers, Size: uint64(len(names))},
		{Type: uint32(elf.SHT_PROGBITS), Name: 1, Off: headers + uint64(len(names)), Size: uint64(len(info))},
	}
	return append(must(binary.Append(must(binary.Append(nil, le, header)), le, sections)), names+info...)
}

// install lays out a distribution's kernel under prefix, and returns its path.
func install(t *testing.T, prefix, version string) string {
	modules := filepath.Join(prefix, "lib/modules", version)
	write(t, filepath.Join(modules, builtinList), []byte("kernel/fs/ext4/ext4.ko\nkernel/drivers/virtio/virtio_ring.ko\n"))
	for name, depends := range map[string]string{
		"a/virtio.ko": "", "a/virtio-mmio.ko.gz": "virtio_ring,virtio", "b/virtio_blk.ko.zst": "virtio,virtio_ring",
		"c/vsock.ko": "", "c/vmw_vsock_virtio_transport.ko.xz": "vsock,virtio", "overlay.ko": "", "unwanted.ko": "",
	} {
		write(t, filepath.Join(modules, "kernel", name), compress(t, filepath.Ext(name)[1:], module(depends)))
	}
	return write(t, filepath.Join(prefix, "boot/vmlinuz-"+version), bzImage(t, "gz", version))
}

func TestEveryFormatUnpacksToTheKernel(t *testing.T) {
	arm := append(make([]byte, 56), "ARM\x64 and code"...)
	packed := compress(t, "zst", arm)
	zboot := append(le.AppendUint32(le.AppendUint32([]byte("MZ\x00\x00zimg"), 16), uint32(len(packed))), packed...)
	files := map[string][2][]byte{"vmlinux": {vmlinux, vmlinux}, "Image": {arm, arm}, "Image.gz": {compress(t, "gz", arm), arm}, "zboot": {zboot, arm}}
	for _, format := range []string{"gz", "lz4", "zst", "xz"} {
		files["bzImage."+format] = [2][]byte{bzImage(t, format, "6.1"), vmlinux}
	}
	for name, file := range files {
		dir := t.TempDir()
		k, out := must(Find(write(t, filepath.Join(dir, name), file[0]))), filepath.Join(dir, "cache/unpacked")
		if err := k.Unpack(out); err != nil || !bytes.Equal(must(os.ReadFile(out)), file[1]) {
			t.Errorf("%s: other bytes, or %v", name, err)
		}
		must(0, os.Remove(k.Path))
		if err := k.Unpack(out); err != nil {
			t.Errorf("%s was not cached: %v", name, err)
		}
	}
}

func TestDamagedKernelIsAnErrorAndNeverAPanic(t *testing.T) {
	sound := bzImage(t, "gz", "6.1")
	rapid.Check(t, func(t *rapid.T) {
		data := slices.Clone(sound)
		data[rapid.IntRange(setupSectorsAt, len(data)-1).Draw(t, "at")] = rapid.Byte().Draw(t, "byte")
		data = data[:len(data)-rapid.IntRange(0, len(data)).Draw(t, "cut")]
		bzImageVersion(data)
		if image, err := unpack(data); err == nil && !bytes.Equal(image, vmlinux) {
			t.Fatal("a damaged kernel was unpacked")
		}
	})
}

func TestModulesComeAfterWhatTheyNeedAndSurviveAnExport(t *testing.T) {
	k, dir := must(Find(install(t, t.TempDir(), "6.1.0-1"))), t.TempDir()
	for _, k := range []*Kernel{k, must(Find(filepath.Join(dir, must(k.Export(dir)))))} {
		files := must(k.Modules(GuestModules...))
		const want = "/virtio.ko /virtio_mmio.ko /virtio_blk.ko /vsock.ko /vmw_vsock_virtio_transport.ko /overlay.ko"
		if got := strings.Join(Paths(files), " "); got != want || !bytes.Equal(files[1].Data, module("virtio_ring,virtio")) {
			t.Errorf("got %s, want %s, uncompressed", got, want)
		}
	}
}

func TestDefaultIsTheNewestKernelThatWillDo(t *testing.T) {
	prefix := t.TempDir()
	for i, version := range []string{"6.9", "6.10", "6.11"} {
		must(0, os.Chtimes(install(t, prefix, version), time.Time{}, time.Unix(int64(i+1), 0)))
	}
	must(0, os.Remove(filepath.Join(prefix, "lib/modules/6.11/kernel/overlay.ko")))
	if k := must(newest(filepath.Join(prefix, "boot"))); filepath.Base(k.Path) != "vmlinuz-6.10" {
		t.Errorf("got %s", k.Path)
	}
}

func TestBadKernelsAreRefusedWithTheCure(t *testing.T) {
	dir := t.TempDir()
	failure := func(_ any, err error) error { return err }
	for want, err := range map[string]error{
		"is not a Linux kernel":         failure(Find(write(t, filepath.Join(dir, "empty"), nil))),
		"is a directory":                failure(Find(dir)),
		"no such file":                  failure(Find(filepath.Join(dir, "absent"))),
		"lib/modules/6.2: unpack":       failure(Find(write(t, filepath.Join(dir, "boot/vmlinuz-6.2"), bzImage(t, "gz", "6.2")))),
		"--kernel or REPRISE_KERNEL":    failure(newest(dir)),
		"kvm is neither built in nor a": failure(must(Find(install(t, t.TempDir(), "6.3"))).Modules("kvm")),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestInitrdReadsInCpio(t *testing.T) {
	cpio := exec.Command("cpio", "-i", "--quiet", "--to-stdout", "init", "a", "bc")
	if cpio.Err != nil {
		t.Skip(cpio.Err) // Every boot of a microVM checks it too.
	}
	cpio.Stdin = bytes.NewReader(Initrd([]byte("program"), []File{{"/a", []byte("1")}, {"/bc", []byte("2345")}}))
	if out, err := cpio.Output(); string(out) != "program12345" {
		t.Errorf("got %q, %v", out, err)
	}
}
