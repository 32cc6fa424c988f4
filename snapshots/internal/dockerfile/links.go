package dockerfile

import (
	"context"

	"github.com/reprise/reprise/snapshots/internal/rootfs"
)

type linksKey struct{}

// WithLinks has the host's folders that are copied under ctx read as by rootfs.ScanFollowing.
func WithLinks(ctx context.Context, links map[string]string) context.Context {
	return context.WithValue(ctx, linksKey{}, links)
}

func scan(ctx context.Context, dir string, keep rootfs.Filter) (*rootfs.FS, error) {
	links, _ := ctx.Value(linksKey{}).(map[string]string)
	return rootfs.ScanFollowing(ctx, dir, links, keep)
}
