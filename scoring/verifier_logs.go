package scoring

// Trajectory is what a policy did in one stage, without any secret of the run's.
type Trajectory struct {
	// ATIF is a document of the Agent Trajectory Interchange Format.
	ATIF []byte
	// Reply is the final message. It is empty if the policy did not end with one.
	Reply string
}
