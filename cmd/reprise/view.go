package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"time"

	"github.com/spf13/cobra"

	"github.com/reprise/reprise/internal/access"
	"github.com/reprise/reprise/launch"
	"github.com/reprise/reprise/results/export"
	"github.com/reprise/reprise/results/viewer"
)

func viewCommand(a *app) *cobra.Command {
	command := &cobra.Command{
		Use:   "view RUN...",
		Short: "Show runs in a browser, also while they are going",
		Long:  "Serve scores, charts and every episode's steps as web pages, until interrupted. The address goes to stdout.",
		Example: `  reprise view runs/first
  reprise view runs/before runs/after --listen 127.0.0.1:9000`,
		Args: arguments(1, math.MaxInt),
	}
	var hosts viewer.Hosts
	flags := command.Flags()
	address := flags.String("listen", "127.0.0.1:7878", "`address` to serve on; if the default is taken, a free port")
	flags.StringSliceVar(&hosts.Names, "host", nil, "host `name` to answer to beside localhost, as behind a proxy (repeatable)")
	tokenFile := flags.String("tokens", "", "`file` of the tokens that let other accounts read, as for serve")
	command.RunE = func(command *cobra.Command, args []string) error {
		name, _, err := net.SplitHostPort(*address)
		if err != nil {
			return launch.Refuse(fmt.Errorf("--listen takes HOST:PORT, such as 127.0.0.1:9000, not %q", *address))
		}
		var tokens access.Tokens
		if *tokenFile != "" {
			if tokens, err = access.ReadTokens(*tokenFile); err != nil {
				return launch.Refuse(err)
			}
		}
		pages, err := a.openViewer(command.Context(), args...)
		if err != nil {
			return err
		}
		listener, err := net.Listen("tcp", *address)
		if err != nil && !flags.Changed("listen") {
			listener, err = net.Listen("tcp", "127.0.0.1:0")
		}
		if err != nil {
			return err
		}
		bound := *listener.Addr().(*net.TCPAddr)
		hosts.Names, hosts.AnyAddress = append(hosts.Names, name), !bound.IP.IsLoopback()
		if tokens == nil && (hosts.AnyAddress || flags.Changed("host")) {
			var token string
			token, tokens = access.NewReadToken()
			a.console.println("From another host or account, give any user name and the password " + token)
		}
		if bound.IP.IsUnspecified() {
			bound.IP = net.IPv4(127, 0, 0, 1)
		}
		fmt.Printf("http://%s/\n", &bound)
		a.console.println("Open that address in a browser. Ctrl-C stops the viewer.")
		return servePages(command.Context(), listener, pages.Handler(hosts, tokens))
	}
	return command
}

// servePages serves until ctx ends, which is no failure.
func servePages(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

func (a *app) openViewer(ctx context.Context, names ...string) (*viewer.Viewer, error) {
	runs := make([]*export.Run, len(names))
	for i, name := range names {
		var err error
		if runs[i], err = a.storedRun(ctx, name); err != nil {
			return nil, err
		}
	}
	return viewer.Open(ctx, runs...)
}

// writeHTMLReport writes a run's summary to a file, or to stdout for "-".
func (a *app) writeHTMLReport(ctx context.Context, run, file string, ks []int) error {
	pages, err := a.openViewer(ctx, run)
	if err != nil {
		return err
	}
	return export.ToFile(file, func(w io.Writer) error { return pages.WriteSummary(w, ks) })
}
