package scoring

import (
	"context"
	"fmt"

	"github.com/reprise/reprise/runner"
)

// Trajectory is what a policy did in one stage, without any secret of the run's.
type Trajectory struct {
	// ATIF is a document of the Agent Trajectory Interchange Format.
	ATIF []byte
	// Reply is the final message. It is empty if the policy did not end with one.
	Reply string
	// OfSolution says that nothing acted but the task's own solution, whose output is then the Reply.
	OfSolution bool
}

// putAgentLogs has the verifier find the trajectory and the reply in /logs/agent. The former has Harbor's name.
func (t Trajectory) putAgentLogs(ctx context.Context, cell *runner.Cell) error {
	if err := cell.PutAgentLogs(ctx, map[string][]byte{"trajectory.json": t.ATIF, "reply.txt": []byte(t.Reply)}); err != nil {
		return fmt.Errorf("giving the verifier the trajectory (%d bytes): %w", len(t.ATIF), err)
	}
	return nil
}
