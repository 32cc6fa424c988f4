package runner

// WithoutPulls returns a Runner on the same backend that pulls no layers. Its Digest is the same, and its
// Prepare gives snapshots.ErrNotPulled for an environment that needs one. Close only the first Runner.
func (r *Runner) WithoutPulls() *Runner { return New(r.backend, r.store.WithoutPulls()) }
