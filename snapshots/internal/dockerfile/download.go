package dockerfile

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"regexp"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"
)

// Download is a file that ADD fetches.
type Download struct {
	URL string
	// Name is the file's, in the root of the layer. SHA256 is in hex, and may be empty.
	Name, SHA256 string
}

var checksumPattern = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// add plans an ADD. Each URL becomes a stage that holds the one file, and a copy from there.
func (s *stagePlanner) add(c *instructions.AddCommand) error {
	local := c.SourcesAndDest
	local.SourcePaths = nil
	for _, source := range c.SourcePaths {
		if !strings.Contains(source, "://") && !strings.HasPrefix(source, "git@") {
			local.SourcePaths = append(local.SourcePaths, source)
			continue
		}
		download, err := parseDownload(source, c.Checksum)
		if err != nil {
			return err
		}
		from := &Stage{Parent: &Stage{Name: "scratch"}, Ops: []Op{{Where: s.at, Download: download}}}
		files := instructions.SourcesAndDest{SourcePaths: []string{download.Name}, DestPath: c.DestPath}
		if err := s.copy(files, "", &Copy{From: from, chown: c.Chown, chmod: c.Chmod}); err != nil {
			return err
		}
	}
	switch {
	case len(local.SourcePaths)+len(local.SourceContents) == 0:
		return nil
	case c.Checksum != "":
		return errors.New("--checksum is only for a URL")
	}
	return s.copy(local, "", &Copy{chown: c.Chown, chmod: c.Chmod, unpack: true})
}

func parseDownload(source, checksum string) (*Download, error) {
	address, err := url.Parse(source)
	if err != nil || address.Scheme != "http" && address.Scheme != "https" || strings.HasSuffix(address.Path, ".git") {
		return nil, fmt.Errorf("%s is not supported: only a file can be added from an http or https URL; clone a repository with RUN", source)
	}
	if checksum != "" && !checksumPattern.MatchString(checksum) {
		return nil, fmt.Errorf("--checksum=%s is not sha256: and 64 hex digits", checksum)
	}
	name := path.Base(path.Clean("/" + address.Path))
	if name == "/" {
		name = "__unnamed__" // As BuildKit calls it.
	}
	return &Download{URL: source, Name: name, SHA256: strings.TrimPrefix(checksum, "sha256:")}, nil
}
