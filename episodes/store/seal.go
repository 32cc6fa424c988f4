package store

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"

	"github.com/reprise/reprise/internal/textfile"
)

// Every object but a table starts with a line that gives its format version and the checksum of the rest.
const sealFormat = "reprise %d %08x"

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func seal(body []byte) []byte {
	data := make([]byte, 0, len(body)+32)
	return append(fmt.Appendf(data, sealFormat+"\n", objectVersion, crc32.Checksum(body, castagnoli)), body...)
}

func unseal(data []byte) ([]byte, error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	var version int
	var sum uint32
	if _, err := fmt.Sscanf(string(line[:min(len(line), 64)]), sealFormat, &version, &sum); err != nil {
		return nil, corrupt("its header is unreadable")
	}
	if err := checkVersion(version, objectVersion); err != nil {
		return nil, err
	}
	if sum != crc32.Checksum(body, castagnoli) {
		return nil, corrupt("its checksum does not match")
	}
	return body, nil
}

func (s *Store) readSealed(ctx context.Context, key string) ([]byte, error) {
	data, err := s.blobs.ReadFile(ctx, key)
	if err != nil {
		return nil, err
	}
	body, err := unseal(data)
	return body, s.named(key, err)
}

// readJSON decodes a sealed object into value, and returns its size.
func (s *Store) readJSON(ctx context.Context, key string, value any) (int, error) {
	body, err := s.readSealed(ctx, key)
	if err != nil {
		return 0, err
	}
	if err := json.Unmarshal(body, value); err != nil {
		return 0, s.named(key, corrupt("%v", err))
	}
	return len(body), nil
}

func (s *Store) createJSON(ctx context.Context, key string, value any) error {
	body, err := textfile.Marshal(value)
	if err != nil {
		return s.named(key, err)
	}
	return s.blobs.Create(ctx, key, seal(body))
}
