package episodes

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/reprise/reprise/internal/blob"
)

// redactEntry takes out of an entry what must not be stored. If that changes its turn or its steps,
// the episode could not go on from it, so they are also kept encrypted, with a key that never leaves
// this host's cache. The log is deleted when the episode has a score.
func (ep *Episode) redactEntry(exact entry) (entry, error) {
	if ep.job.Redactor == nil {
		return exact, nil
	}
	e, s := exact, scrubber{redactor: ep.job.Redactor, changed: ep.log.redacted}
	e.Results = s.steps(e.Results)
	e.Steps = s.steps(e.Steps)
	if e.Turn != nil {
		e.Turn = s.turn(*e.Turn)
	}
	e.Redacted, ep.log.redacted = s.changed, s.changed
	e.Events = s.events(e.Events)
	if !e.Redacted {
		return e, nil
	}
	sealer, err := ep.engine.sealer()
	if err != nil {
		return e, fmt.Errorf("the key for redacted logs: %w", err)
	}
	plain, err := json.Marshal(entry{Steps: exact.Steps, Results: exact.Results, Turn: exact.Turn}.pack(&ep.log.sealedPrompts))
	e.Sealed = sealer.Seal(nil, nil, plain, nil)
	return e, err
}

// unseal puts back an entry's true turn and steps, and reports whether this host could.
func (ep *Episode) unseal(e *entry) bool {
	sealer, err := ep.engine.sealer()
	if err != nil {
		return false
	}
	var exact entry
	plain, err := sealer.Open(nil, nil, e.Sealed, nil)
	if err != nil || json.Unmarshal(plain, &exact) != nil || exact.unpack(&ep.log.sealedPrompts) != nil {
		return false
	}
	e.Steps, e.Results, e.Turn = exact.Steps, exact.Results, exact.Turn
	return true
}

// openSealer reads the key in a cache's folder, and first makes it if there is none.
func openSealer(dir string) (cipher.AEAD, error) {
	const name = "log.key"
	folder, err := blob.Open(context.Background(), dir)
	if err != nil {
		return nil, err
	}
	// The first process to create it wins, and the others read its key.
	if err := folder.Create(context.Background(), name, []byte(rand.Text())); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	secret, err := folder.ReadFile(context.Background(), name)
	if err != nil {
		return nil, err
	}
	key := sha256.Sum256(secret)
	block, _ := aes.NewCipher(key[:]) // The key has a valid size.
	return cipher.NewGCMWithRandomNonce(block)
}
