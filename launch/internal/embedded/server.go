// Package embedded runs the real Temporal server inside this process, for as long as a command needs it.
package embedded

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/moby/sys/atomicwriter"
	"go.opentelemetry.io/otel/sdk/resource"
	"go.temporal.io/server/common/authorization"
	"go.temporal.io/server/common/cluster"
	"go.temporal.io/server/common/config"
	"go.temporal.io/server/common/dynamicconfig"
	"go.temporal.io/server/common/membership/static"
	"go.temporal.io/server/common/metrics"
	sqliteplugin "go.temporal.io/server/common/persistence/sql/sqlplugin/sqlite"
	"go.temporal.io/server/common/primitives"
	"go.temporal.io/server/common/testing/freeport"
	"go.temporal.io/server/schema/sqlite"
	server "go.temporal.io/server/temporal"
	"go.uber.org/fx"

	"github.com/reprise/reprise/internal/lease"
	"github.com/reprise/reprise/internal/temporal"
)

const (
	clusterName = "reprise"
	loopback    = "127.0.0.1"
	keyFile     = "key.pem"
	addressFile = "address"
	stopTimeout = 3 * time.Second
)

// services leaves out Temporal's system worker, which serves features that runs don't use.
var services = []primitives.ServiceName{primitives.FrontendService, primitives.HistoryService, primitives.MatchingService}

// ErrNotEmpty is returned by Serve for a folder that holds files.
var ErrNotEmpty = errors.New("the server needs a new or empty folder")

// Temporal describes its process for traces, which are off here, and would not start for a user who has no name.
func init() {
	server.ServiceTracingModule = fx.Options(server.ServiceTracingModule, fx.Replace(resource.Empty()))
}

// Server is a running Temporal server. Each of its ports demands a certificate that is made at the
// start and kept in a file that only this user can read.
type Server struct {
	// Access says how to connect.
	Access temporal.Server

	dir string
	// scratch holds the database, unless dir does.
	scratch *lease.Dir
	inner   server.Server
	log     *logger
}

// Start runs a server whose files are in dir, which it empties first: a run's store is the record of
// what was done, so an earlier database, sound or damaged, has nothing to add. The caller must keep
// other processes out of dir. If the server cannot go on, as on a full disk, it calls fail.
func Start(dir string, log *slog.Logger, fail func(error)) (*Server, error) {
	if err := os.RemoveAll(dir); err != nil {
		return nil, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	return start(dir, "", log, fail)
}

// Serve is Start for a server that other hosts reach as host, which is a name or an IP address. It
// listens on that address, or for a name on all. dir must be new or empty, and Stop empties it again.
func Serve(dir, host string, log *slog.Logger, fail func(error)) (*Server, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return nil, err
	}
	if len(entries) > 0 {
		return nil, fmt.Errorf("%s holds %s: %w", dir, entries[0].Name(), ErrNotEmpty)
	}
	if err := os.Chmod(dir, 0o700); err != nil {
		return nil, err
	}
	return start(dir, host, log, fail)
}

// start serves only this host if host is empty.
func start(dir, host string, log *slog.Logger, fail func(error)) (_ *Server, err error) {
	s := &Server{Access: access(dir, ""), dir: dir, log: &logger{out: log, dir: dir, fail: fail}}
	defer func() {
		if err != nil {
			s.removeFiles()
		}
	}()
	mutualTLS, err := newCertificate(s.Access.KeyFile, host)
	if err != nil {
		return nil, err
	}
	if host != "" || lease.Mark(dir) != "" { // SQLite is slow on a shared file system, and needs its locks.
		temp, err := lease.TempDir("reprise")
		if err != nil {
			return nil, err
		}
		if s.scratch, err = lease.New(temp, "temporal-", 0o700, os.RemoveAll); err != nil {
			return nil, err
		}
		s.log.dir = s.scratch.Path
	}
	database, err := createDatabase(s.log.dir)
	if err != nil {
		return nil, fmt.Errorf("creating Temporal's database in %s: %w", s.log.dir, err)
	}
	cfg, hosts := configure(database, host)
	cfg.Global.TLS = config.RootTLS{Internode: mutualTLS, Frontend: mutualTLS}
	s.Access.Address = net.JoinHostPort(cmp.Or(host, loopback), strconv.Itoa(cfg.Services[string(primitives.FrontendService)].RPC.GRPCPort))
	var names []string
	for _, service := range services {
		names = append(names, string(service))
	}
	s.inner, err = server.NewServer(
		server.WithConfig(cfg),
		server.ForServices(names),
		server.WithStaticHosts(hosts),
		server.WithLogger(s.log),
		server.WithAuthorizer(authorization.NewNoopAuthorizer()),
		server.WithCustomMetricsHandler(metrics.NoopMetricsHandler),
		server.WithDynamicConfigClient(tuning()),
	)
	if err == nil {
		err = s.inner.Start()
	}
	if err != nil {
		return nil, fmt.Errorf("starting Temporal: %w", err)
	}
	if err := atomicwriter.WriteFile(filepath.Join(dir, addressFile), []byte(s.Access.Address), 0o600); err != nil {
		s.stopServices()
		return nil, err
	}
	return s, nil
}

// Find says how to connect to the server that another process of this user has started in dir.
func Find(dir string) (temporal.Server, error) {
	address, err := os.ReadFile(filepath.Join(dir, addressFile))
	return access(dir, string(address)), err
}

func access(dir, address string) temporal.Server {
	key := filepath.Join(dir, keyFile)
	return temporal.Server{Address: address, CAFile: key, CertFile: key, KeyFile: key}
}

// Stop ends the server and removes its key and address. It does not wait long: nothing depends on a clean stop.
func (s *Server) Stop() {
	s.log.stopped.Store(true)
	s.removeFiles()
	s.stopServices()
}

func (s *Server) removeFiles() {
	_, _ = os.Remove(s.Access.KeyFile), os.Remove(filepath.Join(s.dir, addressFile))
	if s.scratch != nil {
		_ = s.scratch.Close()
	}
}

func (s *Server) stopServices() {
	ctx, cancel := context.WithTimeout(context.Background(), stopTimeout)
	go func() {
		defer cancel()
		_ = s.inner.Stop()
	}()
	<-ctx.Done()
}

func createDatabase(dir string) (*config.SQL, error) {
	// Temporal keeps one connection for each file name until the process ends, so names are not reused.
	path := filepath.Join(dir, rand.Text()[:8]+".sqlite")
	database := &config.SQL{
		PluginName:   sqliteplugin.PluginName,
		DatabaseName: (&url.URL{Path: path}).EscapedPath(),
		// No later process reads this database, so it need not survive a crash.
		ConnectAttributes: map[string]string{
			"mode": "rwc", "journal_mode": "memory", "synchronous": "off", "locking_mode": "exclusive",
		},
	}
	if err := sqlite.SetupSchema(database); err != nil {
		return nil, err
	}
	namespace, err := sqlite.NewNamespaceConfig(clusterName, temporal.DefaultNamespace, false, nil)
	if err != nil {
		return nil, err
	}
	return database, sqlite.CreateNamespaces(database, namespace)
}

func configure(database *config.SQL, host string) (*config.Config, map[primitives.ServiceName]static.Hosts) {
	cfg := &config.Config{Services: map[string]config.Service{}}
	// The system worker needs an address although it never starts.
	hosts := map[primitives.ServiceName]static.Hosts{primitives.WorkerService: static.SingleLocalHost(loopback + ":0")}
	for _, service := range services {
		// The port is left in TIME_WAIT, so the kernel gives it to nobody else before Temporal binds it.
		port := freeport.MustGetFreePort()
		bind, dial := loopback, loopback
		switch {
		case service != primitives.FrontendService || host == "":
		case net.ParseIP(host) != nil:
			bind, dial = host, host
		default: // A host's own name often stands for loopback there, and for another address elsewhere.
			bind = "0.0.0.0"
		}
		hosts[service] = static.SingleLocalHost(net.JoinHostPort(dial, strconv.Itoa(port)))
		cfg.Services[string(service)] = config.Service{RPC: config.RPC{GRPCPort: port, BindOnIP: bind}}
	}
	frontend := hosts[primitives.FrontendService].Self
	cfg.Global.Membership.BroadcastAddress = loopback
	cfg.PublicClient.HostPort = frontend
	cfg.DCRedirectionPolicy.Policy = "noop"
	cfg.Persistence = config.Persistence{
		DefaultStore: "sqlite", VisibilityStore: "sqlite", NumHistoryShards: 1,
		DataStores: map[string]config.DataStore{"sqlite": {SQL: database}},
	}
	cfg.ClusterMetadata = &cluster.Config{
		FailoverVersionIncrement: 10, MasterClusterName: clusterName, CurrentClusterName: clusterName,
		ClusterInformation: map[string]cluster.ClusterInformation{
			clusterName: {Enabled: true, InitialFailoverVersion: 1, RPCAddress: frontend},
		},
	}
	return cfg, hosts
}

// tuning fits the server to one process: one partition a queue, small caches and few goroutines.
func tuning() dynamicconfig.StaticClient {
	return dynamicconfig.StaticClient{
		dynamicconfig.MatchingNumTaskqueueReadPartitions.Key():      1,
		dynamicconfig.MatchingNumTaskqueueWritePartitions.Key():     1,
		dynamicconfig.HistoryCacheHostLevelMaxSize.Key():            128,
		dynamicconfig.EventsCacheMaxSizeBytes.Key():                 1 << 20,
		dynamicconfig.EventsHostLevelCacheMaxSizeBytes.Key():        1 << 20,
		dynamicconfig.TimerProcessorSchedulerWorkerCount.Key():      8,
		dynamicconfig.TransferProcessorSchedulerWorkerCount.Key():   8,
		dynamicconfig.VisibilityProcessorSchedulerWorkerCount.Key(): 2,
		dynamicconfig.EnableCancelWorkerPollsOnShutdown.Key():       true,
		// The default would report to Temporal's makers.
		dynamicconfig.EnableServerVersionCheck.Key(): false,
	}
}
