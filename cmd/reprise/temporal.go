package main

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/launch"
)

var hostName = regexp.MustCompile(`^\w[\w.-]*$`)

func temporalCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "temporal FOLDER",
		Short: "Run a private Temporal server for the workers of one job",
		Long: `Run a Temporal server on a free port until SIGTERM or Ctrl-C. It keeps nothing from one start to the next.

FOLDER must be new or empty. When the server is ready, FOLDER/address holds its address. It answers only
clients that have FOLDER/key.pem, which no other user can read: give that file as --temporal-ca,
--temporal-cert and --temporal-key.`,
		Example: "  reprise temporal /shared/job-17",
		Args:    arguments(1, 1),
	}
	own, _ := os.Hostname()
	host := command.Flags().String("advertise", own, "`name` by which other hosts reach this one, or the only IP address to listen on")
	command.RunE = func(command *cobra.Command, args []string) error {
		if ip := net.ParseIP(*host); ip.IsUnspecified() || ip == nil && !hostName.MatchString(*host) {
			return launch.Refuse(fmt.Errorf("--advertise %q is not the name or IP address of a host; give no port", *host))
		}
		dir, err := filepath.Abs(args[0])
		if err != nil {
			return err
		}
		return launch.ServeTemporal(command.Context(), dir, *host, a.log)
	}
	return command
}
