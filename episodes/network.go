package episodes

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"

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
	key := fmt.Sprintf("%q %d %d", settings.Secrets, settings.EgressBytes, settings.EgressRate)
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.proxies[key] == nil {
		proxy, err := egress.New(egress.Config{Secrets: secrets, MaxBytes: settings.EgressBytes, BytesPerSecond: settings.EgressRate})
		if err != nil {
			return nil, nil, err
		}
		e.proxies[key] = proxy
	}
	return e.proxies[key], secrets, nil
}

// network returns a phase's way out, and the host's variables as its guest may know them. A phase
// that is allowed nothing has one too, so that its attempts are on record.
func (ep *episode) network(phase string, allowed []string) (*runner.Network, map[string]string, error) {
	return ep.watchedNetwork(phase, allowed, func(egress.Attempt) {})
}

func (ep *episode) watchedNetwork(phase string, allowed []string, watch func(egress.Attempt)) (*runner.Network, map[string]string, error) {
	rules, err := egress.ParseRules(allowed)
	if err != nil {
		return nil, nil, err
	}
	proxy, secrets, err := ep.engine.proxy(ep.job.Settings)
	if err != nil {
		return nil, nil, err
	}
	session := proxy.NewSession(rules, func(attempt egress.Attempt) error {
		watch(attempt)
		return ep.egress(phase, attempt)
	})
	network := &runner.Network{
		Serve: func(ctx context.Context, conn net.Conn) { proxy.Serve(ctx, conn, session) },
		CA:    proxy.CACert(),
	}
	if rules.Covers("127.0.0.1") { // The host's loopback is meant, so only a name leads to the guest's.
		direct := "localhost"
		if slices.ContainsFunc(allowed, func(rule string) bool { return strings.HasPrefix(rule, "localhost") }) {
			direct = "sandbox"
		}
		network.Env = []string{"no_proxy=" + direct, "NO_PROXY=" + direct}
	}
	granted := map[string]string{}
	maps.Copy(granted, ep.job.Settings.Env)
	for _, secret := range secrets {
		granted[secret.Name()] = secret.Placeholder()
		network.Env = append(network.Env, secret.Name()+"="+secret.Placeholder())
	}
	return network, granted, nil
}

// build returns an environment's snapshot. If that fails, the error names what the build was denied.
func (ep *episode) build(ctx context.Context, env runner.Environment) (snapshot *runner.Snapshot, err error) {
	var mu sync.Mutex
	denied := map[string]bool{}
	if env.Dockerfile != "" || len(env.Setup) > 0 {
		env.BuildNetwork, _, err = ep.watchedNetwork("build", ep.job.Settings.AllowBuild, func(attempt egress.Attempt) {
			mu.Lock()
			defer mu.Unlock()
			if !attempt.Allowed && len(denied) < 10 {
				denied[attempt.Target] = true
			}
		})
		if err != nil {
			return nil, err
		}
	}
	if snapshot, err = ep.engine.runner.Prepare(ctx, env); err != nil && len(denied) > 0 {
		err = fmt.Errorf("%w (the build was denied %s: see --allow-build)", err, strings.Join(slices.Sorted(maps.Keys(denied)), ", "))
	}
	return snapshot, err
}

// egress records an attempt. If the audit log fails, the attempt does not go ahead.
func (ep *episode) egress(phase string, attempt egress.Attempt) error {
	event := Event{Source: "system", Kind: "egress", Target: attempt.Target, Decision: decision(attempt.Allowed), Detail: phase + ": " + attempt.Detail}
	if phase == "agent" {
		event.Source = "agent"
	}
	if attempt.Done && attempt.Allowed {
		return ep.audit("", event, map[string]int64{"sent": attempt.Sent, "received": attempt.Received})
	}
	if attempt.Allowed && ep.job.Audit == nil { // No run records this sandbox.
		slog.Info("allowed egress", "phase", phase, "target", attempt.Target)
	}
	if attempt.Allowed && phase == "agent" {
		ep.markUnrepeatable()
	}
	ep.event(event)
	ep.mu.Lock()
	defer ep.mu.Unlock()
	return ep.auditFault
}
