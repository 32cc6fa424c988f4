package firecracker

import (
	"context"
	"net"
	"net/http"

	"github.com/firecracker-microvm/firecracker-go-sdk/client/models"
	"github.com/firecracker-microvm/firecracker-go-sdk/client/operations"
	"github.com/go-openapi/runtime"
	"github.com/go-openapi/runtime/client"
	"github.com/go-openapi/strfmt"
)

// api is the SDK's client for one monitor. It keeps its connection open from one call to the next.
type api struct {
	*operations.Client
	transport   *client.Runtime
	connections *http.Transport
}

func newAPI(socket string) *api {
	a := &api{connections: &http.Transport{
		DialContext:        func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx, socket) },
		DisableCompression: true,
	}}
	a.transport = client.New("localhost", "/", []string{"http"})
	a.transport.Transport, a.transport.Debug = a.connections, false
	a.Client = operations.New(a.transport, strfmt.Default)
	return a
}

func (a *api) close() { a.connections.CloseIdleConnections() }

func (a *api) ping(ctx context.Context) error {
	_, err := a.DescribeInstance(operations.NewDescribeInstanceParamsWithContext(ctx))
	return err
}

func (a *api) setState(ctx context.Context, state string) error {
	_, err := a.PatchVM(operations.NewPatchVMParamsWithContext(ctx).WithBody(&models.VM{State: &state}))
	return err
}

// load resumes the snapshot in the monitor's folder. The memory file is mapped, not read: clones
// share its pages until they write to them. The SDK's model of this request has no mem_backend.
func (a *api) load(ctx context.Context) error {
	body := map[string]any{
		"snapshot_path":     stateFile,
		"mem_backend":       map[string]string{"backend_type": "File", "backend_path": memoryFile},
		"track_dirty_pages": true,
		"resume_vm":         true,
	}
	_, err := a.transport.Submit(&runtime.ClientOperation{
		ID: "loadSnapshot", Method: http.MethodPut, PathPattern: "/snapshot/load", Context: ctx,
		ProducesMediaTypes: []string{runtime.JSONMime}, ConsumesMediaTypes: []string{runtime.JSONMime},
		Params: runtime.ClientRequestWriterFunc(func(r runtime.ClientRequest, _ strfmt.Registry) error { return r.SetBodyParam(body) }),
		Reader: &operations.LoadSnapshotReader{},
	})
	return err
}
