package export

import (
	"fmt"

	"github.com/reprise/reprise/datasets/swebench"
	"github.com/reprise/reprise/episodes"
)

// prediction is a line of the file that SWE-bench's harness reads.
type prediction struct {
	InstanceID string `json:"instance_id"`
	Model      string `json:"model_name_or_path"`
	Patch      string `json:"model_patch"`
}

// predictions writes the patch that an episode was graded on. A policy that failed before it had one gets an
// empty patch. The harness would silently keep only the last line of an instance, so a second one is refused.
func (x *exporter) predictions(record *episodes.Record) error {
	row := &record.Episode
	artifact, kept := record.Artifact(swebench.PatchFile)
	switch {
	case row.Format != "swebench":
		return x.skip("were not of SWE-bench's tasks")
	case row.Verdict == episodes.Error && !kept:
		return x.skip("ended in error before they had a patch")
	case artifact.Redacted:
		return x.skip("had a secret in their patch, which is not kept")
	case x.predicted[row.TaskID]:
		return fmt.Errorf("%w: task %q has several episodes, and a predictions file has one for each: choose with --attempt, --policy, --variant or --dataset", ErrAmbiguous, row.TaskID)
	}
	var patch []byte
	if kept {
		var err error
		if patch, err = x.artifact(artifact.Digest); err != nil {
			return err
		}
	}
	x.predicted[row.TaskID] = true
	return x.write(record, prediction{row.TaskID, row.Policy, string(patch)})
}
