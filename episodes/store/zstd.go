package store

import (
	"sync"
	_ "unsafe" // For go:linkname.

	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/klauspost/compress/zstd"
)

// Arrow v15 builds a new zstd encoder, with tables for every core, for each page that it writes:
// gigabytes of garbage a flush on a large host. It has no way to register a codec but this one.
//
//go:linkname codecs github.com/apache/arrow/go/v15/parquet/compress.codecs
var codecs map[compress.Compression]compress.Codec

func init() { codecs[compress.Codecs.Zstd] = sharedZstd{codecs[compress.Codecs.Zstd]} }

// sharedZstd writes the pages of the default level with one encoder.
type sharedZstd struct{ compress.Codec }

var pageEncoder = sync.OnceValue(func() *zstd.Encoder {
	encoder, _ := zstd.NewWriter(nil, zstd.WithZeroFrames(true), zstd.WithEncoderConcurrency(1), zstd.WithWindowSize(1<<20))
	return encoder
})

func (z sharedZstd) EncodeLevel(dst, src []byte, level int) []byte {
	if level != compress.DefaultCompressionLevel {
		return z.Codec.EncodeLevel(dst, src, level)
	}
	return pageEncoder().EncodeAll(src, dst[:0])
}
