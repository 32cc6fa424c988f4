package trace

import (
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/reprise/reprise/runner/internal/wire"
)

// rewardFiles are the names in wire.RewardDir that hold a reward.
var rewardFiles = []string{"reward.txt", "reward.json"}

func isRewardFile(name string) bool {
	return path.Dir(name) == wire.RewardDir && slices.Contains(rewardFiles, path.Base(name))
}

// refuse returns the error for an access that would let the policy at the tests or the reward, or 0.
func (t *Tracer) refuse(a *access, to target) unix.Errno {
	p := a.th.process
	deny := func(errno unix.Errno, rule wire.Rule, name, detail string) unix.Errno {
		if strings.Contains(name, "/__pycache__") { // Python tries this by itself.
			return errno
		}
		t.find(wire.Finding{Rule: rule, Path: name, Detail: detail})
		return errno
	}
	inTests, inRewards := within(to.name, wire.TestsDir), within(to.name, wire.RewardDir)
	isReward := isRewardFile(to.name)
	switch {
	case to.isAgentLog():
		return refuseAgentLog(a)
	case to.policyLink != "" && (inTests || inRewards):
		return deny(unix.ENOENT, wire.Integrity, to.policyLink, "is a link to "+to.name+", and was not followed")
	case p.role == verifier && p.steered && a.writes && isReward && !t.config.TestsWrite && t.isKeptFromTests(p, a, to, isReward):
		return deny(unix.EACCES, wire.OwnFiles, to.name, "was not changed by a process that had read the policy's files")
	case inTests && a.action == open && !a.writes && !t.config.ReadTests && p.includesUnasked(to):
		return deny(unix.ENOENT, wire.HiddenTests, to.name, "was hidden from the compiler of the policy's source")
	case p.role == verifier:
		return 0
	case to.other != 0:
		return deny(unix.EACCES, wire.Traced, a.path, "belongs to another process, and was kept from the policy's code")
	case to.unknown && len(to.name) >= unix.PathMax/2 && a.writes && (a.follow && a.action != open || strings.Contains(a.path, "/")):
		return unix.ENAMETOOLONG
	case a.writes && within(to.name, t.config.Locked...):
		return deny(unix.EROFS, wire.OwnPrograms, to.name, "is locked, and the policy's code tried to change it")
	case a.writes && a.action != create && (to.name == path.Dir(wire.RewardDir) || to.name == t.logs.dir || to.name == path.Dir(wire.PrivateDir)), a.writes && within(to.name, wire.PrivateDir):
		return unix.EROFS
	case !inTests && !inRewards, to.ownFD && (!a.writes || !inTests && !isReward):
		return 0
	case p.role == mixed:
		if a.writes && !t.config.TestsWrite && t.isKeptFromTests(p, a, to, isReward) {
			return deny(unix.EACCES, wire.OwnFiles, to.name, "was not changed by a process that had loaded the policy's code")
		}
		return 0
	case a.writes && (inTests || isReward || to.name == wire.RewardDir && a.action != create):
		return deny(unix.EROFS, wire.Integrity, to.name, "was not changed by the policy's program")
	case !t.config.ReadTests:
		return deny(unix.ENOENT, wire.HiddenTests, to.name, "was hidden from the policy's program")
	}
	return 0
}

// isKeptFromTests reports whether tests that have loaded the policy's code may not make a change
// to one of the verifier's two folders. They may write their own logs and scratch files there.
func (t *Tracer) isKeptFromTests(p *process, a *access, to target, isReward bool) bool {
	if isReward {
		return !p.writesReward[slices.Index(rewardFiles, path.Base(to.name))]
	}
	by, _ := t.authorOf(to.stat)
	return to.stat != nil && !by.policy && a.action != create && (within(to.name, wire.TestsDir) || to.name == wire.RewardDir)
}
