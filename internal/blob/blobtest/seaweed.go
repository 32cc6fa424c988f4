// Package blobtest runs a real S3 server, SeaweedFS, on loopback for tests.
package blobtest

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/reprise/reprise/internal/testenv"
)

const (
	bucket    = "reprise"
	accessKey = "test-access"
	secretKey = "test-secret"
	region    = "us-east-1"
)

// Server is an S3 server with one bucket. It ends with the test that started it.
type Server struct {
	// Address is the S3 endpoint's host:port.
	Address string

	t    testing.TB
	dir  string
	args []string
	cmd  *exec.Cmd
}

// Start runs a server and points this process's AWS_* variables at it.
func Start(t testing.TB) *Server {
	t.Helper()
	s := &Server{t: t, dir: t.TempDir()}
	config := filepath.Join(s.dir, "s3.json")
	identities := fmt.Sprintf(`{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
		"credentials": [{"accessKey": %q, "secretKey": %q}]}]}`, accessKey, secretKey)
	testenv.Must(t, os.WriteFile(config, []byte(identities), 0o600))
	s.args = []string{
		testenv.Tool(t, "weed"), "server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1",
		"-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256",
		"-volume.max=64", "-volume.minFreeSpace=16MiB", "-s3", "-s3.config=" + config, "-s3.port.iceberg=0",
	}
	ports := freePorts(t, 8)
	for i, part := range []string{"s3", "master", "volume", "filer"} {
		s.args = append(s.args, fmt.Sprintf("-%s.port=%d", part, ports[2*i]), fmt.Sprintf("-%s.port.grpc=%d", part, ports[2*i+1]))
	}
	s.Address = fmt.Sprintf("127.0.0.1:%d", ports[0])
	for _, setting := range s.Env() {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	t.Cleanup(func() {
		s.Stop()
		// SeaweedFS keeps a socket in /tmp for each of its ports.
		for _, port := range ports {
			sockets, _ := filepath.Glob(fmt.Sprintf("/tmp/seaweedfs-*-%d.sock", port))
			for _, socket := range sockets {
				_ = os.Remove(socket)
			}
		}
	})
	s.Resume()
	return s
}

// Location returns the s3:// address of a prefix in the server's bucket.
func (s *Server) Location(prefix string) string { return "s3://" + bucket + "/" + prefix }

// Env returns the variables that lead a process to this server and to no other.
func (s *Server) Env() []string {
	return []string{
		"AWS_ENDPOINT_URL=http://" + s.Address, "AWS_ENDPOINT_URL_S3=", "AWS_REGION=" + region,
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + secretKey, "AWS_SESSION_TOKEN=",
		"AWS_SHARED_CREDENTIALS_FILE=" + filepath.Join(s.dir, "no-credentials"), "AWS_CONFIG_FILE=" + filepath.Join(s.dir, "no-config"),
		"AWS_PROFILE=", "REPRISE_S3_INSTANCE_ROLE=",
	}
}

// Stop kills the server and keeps its data.
func (s *Server) Stop() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill()
		_ = s.cmd.Wait()
		s.cmd = nil
	}
}

// Resume starts a stopped server on the same ports, and waits until it takes writes.
func (s *Server) Resume() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "weed.log"))
	testenv.Must(s.t, err)
	defer func() { _ = log.Close() }()
	cmd := exec.Command(s.args[0], s.args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = s.dir, log, log
	cmd.Env = []string{"HOME=" + s.dir, "TMPDIR=" + s.dir}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testenv.Must(s.t, cmd.Start())
	s.cmd = cmd
	for deadline := time.Now().Add(3 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		if err = s.ready(); err == nil {
			return
		}
		if time.Now().After(deadline) {
			text, _ := os.ReadFile(log.Name())
			s.t.Fatalf("SeaweedFS did not start: %v\n%s", err, text[max(0, len(text)-4000):])
		}
	}
}

func (s *Server) ready() error {
	ctx, cancel := context.WithTimeout(context.Background(), 15*time.Second)
	defer cancel()
	client, err := minio.New(s.Address, &minio.Options{
		Creds: credentials.NewStaticV4(accessKey, secretKey, ""), Region: region, MaxRetries: 1,
	})
	if err != nil {
		return err
	}
	_ = client.MakeBucket(ctx, bucket, minio.MakeBucketOptions{}) // It is there after a Stop.
	_, err = client.PutObject(ctx, bucket, ".ready", strings.NewReader("ready"), 5, minio.PutObjectOptions{})
	return err
}

func freePorts(t testing.TB, n int) []int {
	t.Helper()
	var ports []int
	for range n {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		testenv.Must(t, err)
		defer func() { _ = listener.Close() }()
		ports = append(ports, listener.Addr().(*net.TCPAddr).Port)
	}
	return ports
}
