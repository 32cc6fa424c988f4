package export

import (
	"encoding/json"
	"testing"

	"github.com/reprise/reprise/episodes"
)

func TestAServersToolsFollowTheShells(t *testing.T) {
	const schema = `{"type":"object","properties":{"z":{"type":"integer"},"a":{}}}`
	record := episodes.Record{
		Steps:  []episodes.Step{{Tool: "add"}},
		Events: []episodes.Event{{Kind: "lifecycle", Target: "tools", Detail: `[{"name":"add","server":"kit","parameters":` + schema + `}]`}},
	}
	var got []struct {
		Type     string
		Function struct {
			Name       string
			Parameters json.RawMessage
		}
	}
	if err := json.Unmarshal(offered(&record, nil), &got); err != nil || len(got) != 4 || got[0].Function.Name != "bash" ||
		got[3].Type != "function" || got[3].Function.Name != "add" || string(got[3].Function.Parameters) != schema {
		t.Errorf("got %s, %v", got, err)
	}
}
