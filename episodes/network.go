package episodes

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/reprise/reprise/runner"
	"github.com/reprise/reprise/runner/egress"
)

// proxy returns the one Proxy, and so the one CA, of all episodes with the same secrets and limits.
func (e *Engine) proxy(settings Settings) (*egress.Proxy, []egress.Secret, error) {
	var secrets []egress.Secret
	for _, spec := range settings.Secrets {
		secret, err := egress.ParseSecret(spec)
		if err != nil {
			return nil, nil, err
		}
		secrets = append(secrets, secret)
	}
	key := fmt.Sprintf("%q %d %d %t", settings.Secrets, settings.EgressBytes, settings.EgressRate, settings.Downloads != "")
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.proxies[key] == nil {
		proxy, err := egress.New(egress.Config{
			Secrets: secrets, Downloads: settings.Downloads != "", MaxBytes: settings.EgressBytes, BytesPerSecond: settings.EgressRate,
		})
		if err != nil {
			return nil, nil, err
		}
		e.proxies[key] = proxy
	}
	return e.proxies[key], secrets, nil
}

// network returns a phase's way out, and the host's variables as its guest may know them. A phase
// that is allowed nothing has one too, so that its attempts are on record.
func (ep *Episode) network(phase string, allowed []string) (*runner.Network, map[string]string, error) {
	return ep.watchedNetwork(phase, allowed, func(egress.Attempt) {})
}

func (ep *Episode) watchedNetwork(phase string, allowed []string, watch func(egress.Attempt)) (*runner.Network, map[string]string, error) {
	return ep.openNetwork(access{phase: phase, allowed: allowed, trusted: ep.isTrusted(phase), watch: watch})
}

// startupNetwork returns the network of a snapshot's services while they start. It is the build's, but in a
// checkpoint they start from the policy's files, and then add nothing to the recorded downloads.
func (ep *Episode) startupNetwork(snapshot *runner.Snapshot) (*runner.Network, map[string]string, error) {
	trusted := snapshot == ep.snapshot || slices.Contains(slices.Collect(maps.Values(ep.gradingImages)), snapshot)
	return ep.openNetwork(access{phase: "build", allowed: ep.job.Settings.AllowBuild, trusted: trusted, watch: func(egress.Attempt) {}})
}

// access describes the network of one phase.
type access struct {
	phase   string
	allowed []string
	// trusted says that only the task's own code runs, so that what it fetches may be recorded.
	trusted bool
	watch   func(egress.Attempt)
	// staysInside, if set, decides whether a request goes to the server in the sandbox to which /etc/hosts leads it.
	staysInside func(context.Context, *egress.Session, runner.LocalTarget) bool
}

func (ep *Episode) openNetwork(a access) (*runner.Network, map[string]string, error) {
	rules, err := egress.ParseRules(a.allowed)
	if err != nil {
		return nil, nil, err
	}
	proxy, secrets, err := ep.engine.proxy(ep.job.Settings)
	if err != nil {
		return nil, nil, err
	}
	var met trouble
	session := proxy.NewSession(rules, func(attempt egress.Attempt) error {
		a.watch(attempt)
		met.note(attempt)
		return ep.egress(a.phase, attempt)
	})
	network := &runner.Network{
		Serve: func(ctx context.Context, conn net.Conn) { proxy.Serve(ctx, conn, session) },
		CA:    proxy.CACert(), Grants: strings.Join(a.allowed, ","), Trouble: met.take,
	}
	if network.Recording, err = ep.useDownloads(session, a); err != nil {
		return nil, nil, err
	}
	network.Claims = func(ctx context.Context, target runner.LocalTarget) bool {
		if target.Listed {
			return a.staysInside != nil && !a.staysInside(ctx, session, target)
		}
		return session.Claims(ctx, target.Host, target.Port) // A rule for a loopback address means the host's.
	}
	granted := map[string]string{}
	maps.Copy(granted, ep.job.Settings.Env)
	for _, secret := range secrets {
		granted[secret.Name()] = secret.Placeholder()
		network.Env = append(network.Env, secret.Name()+"="+secret.Placeholder())
	}
	return network, granted, nil
}

// egress records an attempt. If the audit log or the episode's fails, the attempt does not go ahead.
func (ep *Episode) egress(phase string, attempt egress.Attempt) error {
	event := Event{Source: "system", Kind: "egress", Target: attempt.Target, Decision: decision(attempt.Allowed), Detail: phase + ": " + attempt.Detail}
	if phase == "agent" {
		event.Source = "agent"
	}
	if attempt.Replayed {
		event.Decision = "replayed"
	}
	if attempt.Unrecorded {
		ep.lifecycle(NotRecorded, attempt.Target+": "+event.Detail)
		return nil
	}
	if attempt.Done && attempt.Allowed {
		return ep.audit("", event, map[string]int64{"sent": attempt.Sent, "received": attempt.Received})
	}
	if attempt.Allowed && !attempt.Replayed && ep.job.Audit == nil { // No run records this sandbox.
		slog.Info("allowed egress", "phase", phase, "target", attempt.Target)
	}
	if attempt.Allowed && attempt.Effect && phase == "agent" {
		if err := ep.noteEffect(); err != nil {
			return err
		}
	}
	ep.event(event)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.auditFault
}
