package episodes

import (
	"regexp"
	"slices"

	"github.com/reprise/reprise/scoring"
)

// offlineMessage matches what programs print when they try the network without the proxy. No event
// records such a try, since a sandbox has neither a route nor a name server.
var offlineMessage = regexp.MustCompile(`(?i)temporary failure (in name resolution|resolving)|network is unreachable|` +
	`could not resolve host|name or service not known|EAI_AGAIN|ENETUNREACH|UnknownHostException`)

// wentWithout returns the phases whose output says that they missed the network, of those that have all of
// it under Harbor because the task is silent about it.
func (ep *Episode) wentWithout(score scoring.Score) (denied []denial) {
	if ep.recipe.Act.Unstated && slices.ContainsFunc(ep.steps, func(s Step) bool { return offlineMessage.MatchString(s.Output) }) {
		denied = append(denied, denial{Phase: "agent", Host: "*"})
	}
	if ep.recipe.Verify.Unstated && offlineMessage.MatchString(score.Output) {
		denied = append(denied, denial{Phase: "verifier", Host: "*"})
	}
	return denied
}

// neededByVerifier returns what a verifier was denied that its task lets it reach. Without a reference,
// nothing can show that it would give a pass all the same.
func (r *Recipe) neededByVerifier(denied []denial) []denial {
	return slices.DeleteFunc(slices.Clone(denied), func(d denial) bool {
		return d.Phase != "verifier" || !r.Verify.Unstated && len(r.Verify.Hosts) == 0
	})
}
