package store

import "context"

// SpentJournal returns the keys of the journal's objects whose episodes are all in parts, as a flush
// that was killed leaves them, and counts the episodes that are in the journal alone. It verifies
// every part first, since Repair would rebuild a damaged one from those objects. It writes nothing.
func (s *Store) SpentJournal(ctx context.Context) (keys []string, unflushed int, err error) {
	for _, err := range s.Parts(ctx, 0, "episode_id") {
		if err != nil {
			return nil, 0, err
		}
	}
	waiting, err := s.journalVerdicts(ctx)
	if err != nil {
		return nil, 0, err
	}
	for id := range waiting {
		if !s.flushed.has(id) {
			unflushed++
		}
	}
	listed, err := s.listBatches(ctx, journalDir)
	parts, _ := s.flushed.state()
	spent, _ := s.splitFlushed(listed, parts)
	return keysOf(spent), unflushed, err
}
