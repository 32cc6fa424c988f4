package export

import (
	"encoding/json"

	"github.com/reprise/reprise/episodes"
)

func (x *exporter) atif(record *episodes.Record) error {
	trajectory, err := record.ATIF(
		func(stage string) ([]episodes.ChatMessage, error) { return x.taskPrompt(&record.Episode, stage) },
		func(opening []episodes.ChatMessage) json.RawMessage { return offered(record, opening) },
	)
	if err != nil {
		return err
	}
	return x.write(record, trajectory)
}
