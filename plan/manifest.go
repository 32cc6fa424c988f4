package plan

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/runner/egress/downloads"
	"github.com/reprise/reprise/snapshots/hostfs"
)

// FormatVersion is the version of run.json, of launches and of the other objects of this package.
const FormatVersion = 7

const manifestKey = "run.json"

// Manifest is run.json. It never holds a secret.
type Manifest struct {
	FormatVersion int       `json:"format_version"`
	RunID         string    `json:"run_id"`
	CreatedAt     time.Time `json:"created_at"`
	Spec
	Episodes int    `json:"episodes"`
	Backend  string `json:"backend"`
	// Environments holds digests by Combination.EnvironmentKey.
	Environments map[string]string `json:"environments,omitempty"`
	// HostImage is what the run's sandboxes see of the image "host".
	HostImage hostfs.View `json:"host_image,omitzero"`
	// Downloads names the sets of recorded downloads, as they were when the run was last launched.
	Downloads []downloads.Summary `json:"downloads,omitempty"`
	Versions  map[string]string   `json:"versions"`
}

// NewManifest returns the manifest of a run that begins now, with a new id.
func NewManifest() Manifest {
	return Manifest{RunID: strings.ToLower(rand.Text()[:16]), CreatedAt: time.Now().UTC()}
}

// ClientPolicy is the one policy of a service's run: the actions come with requests.
const ClientPolicy = "client"

// RolloutPrefix and a rollout's id are where its own run lies in the service's.
const RolloutPrefix = "rollouts/"

// IsService reports whether the run records what a service has served.
func (m *Manifest) IsService() bool {
	return len(m.Policies) == 1 && m.Policies[0].Spec == ClientPolicy
}

// migrate fills in what a manifest of an earlier format implies.
func (m *Manifest) migrate() {
	if m.FormatVersion == 1 {
		m.HostImage = hostfs.View{Since: m.CreatedAt, Format1: true}
	}
	for i := range m.Datasets {
		m.Datasets[i].Legacy = m.Datasets[i].Legacy || m.FormatVersion < 3
	}
}

// ReadManifest reads a store's run.json. If it has none, the error is fs.ErrNotExist.
func ReadManifest(ctx context.Context, store blob.Store) (*Manifest, error) {
	m := &Manifest{}
	return m, readVersioned(ctx, store, manifestKey, m)
}

func readVersioned(ctx context.Context, store blob.Store, key string, into any) error {
	data, err := store.ReadFile(ctx, key)
	if err != nil {
		return err
	}
	var head struct {
		Version int `json:"format_version"`
	}
	if err := json.Unmarshal(data, &head); err != nil || head.Version < 1 {
		return fmt.Errorf("%s: %w, or is not from reprise", key, ErrCorrupt)
	}
	if head.Version > FormatVersion {
		return fmt.Errorf("%s has format version %d, and this reprise reads up to %d: %w; upgrade it",
			key, head.Version, FormatVersion, errors.ErrUnsupported)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s: %w: %v", key, ErrCorrupt, err)
	}
	if manifest, ok := into.(interface{ migrate() }); ok {
		manifest.migrate()
	}
	return nil
}

// writeJSON stores a value as JSON. write is a store's Create or Put.
func writeJSON(ctx context.Context, write func(context.Context, string, []byte) error, key string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return write(ctx, key, data)
}

// Write stores the manifest, with this program's versions. With fresh it claims the store, and fails
// if another run has.
func (m *Manifest) Write(ctx context.Context, store blob.Store, fresh bool) error {
	m.FormatVersion, m.Versions = FormatVersion, Versions()
	data, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	if !fresh {
		return store.Put(ctx, manifestKey, append(data, '\n'))
	}
	err = store.Create(ctx, manifestKey, append(data, '\n'))
	if errors.Is(err, fs.ErrExist) {
		if stored, _ := ReadManifest(ctx, store); stored.RunID == m.RunID {
			return nil
		}
		return errors.New("another run has just started there")
	}
	return err
}

// Resume makes the plan a continuation of an earlier run, or names what differs. The plan takes
// the earlier names, on which episode ids depend, since a file may have moved, and grades as it did.
func (p *Plan) Resume(earlier *Manifest) error {
	if found := earlier.differences(p.Spec); len(found) > 0 {
		return errors.New(strings.Join(found, "; "))
	}
	if p.Spec.KeepChecks != earlier.KeepChecks { // The tasks' recipes depend on it.
		for _, c := range p.Combinations {
			c.last.Store(nil)
			c.surveyed.Store(nil)
		}
	}
	p.Spec.KeepChecks, p.Spec.Partial = earlier.KeepChecks, p.Spec.Partial || earlier.Partial
	for id, pinned := range p.Spec.Agents {
		pinned.Archive = earlier.Agents[id].Archive
		p.Spec.Agents[id] = pinned
	}
	for i, d := range earlier.Datasets {
		p.Spec.Datasets[i].Name = d.Name
	}
	for i, entry := range earlier.Policies {
		p.Spec.Policies[i].Name = entry.Name
	}
	for i, variant := range earlier.Variants {
		p.Spec.Variants[i].Name = variant.Name
	}
	return nil
}

// SameEnvironments names the first environment whose digest is not the run's.
func (m *Manifest) SameEnvironments(now map[string]string) error {
	for _, key := range slices.Sorted(maps.Keys(now)) {
		if was, ok := m.Environments[key]; ok && was != now[key] {
			return fmt.Errorf("the environment of %s was %.19s and is now %.19s: its image differs "+
				"(the default image is this host's own files; --image pins one)", key, was, now[key])
		}
	}
	return nil
}

// release is set by the linker, for a build that Go cannot give a version.
var release string

// Versions returns the versions of reprise and of the main things that it is built from.
func Versions() map[string]string {
	versions := map[string]string{"reprise": cmp.Or(release, "(devel)"), "go": runtime.Version()}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return versions
	}
	if release == "" && info.Main.Version != "" {
		versions["reprise"] = info.Main.Version
	}
	names := map[string]string{
		"go.temporal.io/server":                             "temporal",
		"go.temporal.io/sdk":                                "temporal_sdk",
		"github.com/apache/arrow/go/v15":                    "arrow",
		"github.com/firecracker-microvm/firecracker-go-sdk": "firecracker_sdk",
	}
	for _, module := range info.Deps {
		if name, ok := names[module.Path]; ok {
			versions[name] = module.Version
		}
	}
	return versions
}
