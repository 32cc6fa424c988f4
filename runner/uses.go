package runner

import "context"

// Use begins a piece of work that calls end once it has closed all its sandboxes. The images of the snapshots
// that it prepares under the returned context may then make room for others, and a later Prepare unpacks them again.
func (r *Runner) Use(ctx context.Context) (_ context.Context, end func()) { return r.store.Use(ctx) }
