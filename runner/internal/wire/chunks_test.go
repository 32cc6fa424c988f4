package wire

import (
	"bytes"
	"errors"
	"io"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"
)

func TestChunksArriveWholeOrFail(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := rapid.SliceOf(rapid.SliceOf(rapid.Byte())).Draw(t, "pieces")
		var stream bytes.Buffer
		session := Pipe(nil, &stream)
		for _, piece := range pieces {
			_, _ = session.Write(piece)
		}
		_ = session.Close()
		cut := stream.Bytes()[:rapid.IntRange(0, stream.Len()-1).Draw(t, "cut")]
		if _, err := io.ReadAll(Chunks(bytes.NewReader(cut))); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a cut stream gave %v", err)
		}
		stream.WriteString("next")
		got, err := io.ReadAll(Chunks(iotest.HalfReader(&stream)))
		if err != nil || !bytes.Equal(got, bytes.Join(pieces, nil)) || stream.String() != "next" {
			t.Fatalf("got %q and %v, and %q is left", got, err, &stream)
		}
	})
}

func TestAnOversizedMessageIsRefusedUnread(t *testing.T) {
	var stream bytes.Buffer
	if err := Send(&stream, Response{Error: "more than ten bytes"}); err != nil {
		t.Fatal(err)
	}
	size := stream.Len()
	if err := Receive(&stream, new(Response), 10); !errors.Is(err, ErrTooLarge) || stream.Len() != size-4 {
		t.Errorf("got %v after %d bytes", err, size-stream.Len())
	}
}
