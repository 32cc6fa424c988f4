package temporal

import (
	"context"
	"log/slog"
	"net"
	"sync/atomic"
	"testing"

	"go.temporal.io/api/workflowservice/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reprise/reprise/internal/testenv"
)

// slowStarter answers its first requests as a server does in the moment after it has begun to listen.
type slowStarter struct {
	workflowservice.UnimplementedWorkflowServiceServer
	asked atomic.Int32
}

func (s *slowStarter) GetSystemInfo(context.Context, *workflowservice.GetSystemInfoRequest) (*workflowservice.GetSystemInfoResponse, error) {
	if s.asked.Add(1) <= 2 {
		return nil, status.Error(codes.Unavailable, "Frontend is not healthy yet")
	}
	return &workflowservice.GetSystemInfoResponse{}, nil
}

func (*slowStarter) DescribeNamespace(context.Context, *workflowservice.DescribeNamespaceRequest) (*workflowservice.DescribeNamespaceResponse, error) {
	return &workflowservice.DescribeNamespaceResponse{}, nil
}

func TestDialWaitsForAServerThatIsStarting(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	server := grpc.NewServer()
	workflowservice.RegisterWorkflowServiceServer(server, new(slowStarter))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	c, err := Server{Address: listener.Addr().String()}.Dial(t.Context(), slog.Default())
	testenv.Must(t, err)
	c.Close()
}
