package runner

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/reprise/reprise/datasets/taskfiles"
)

// maxBundleBytes is several times the size of a distribution's certificates, and fits a cell's private folder.
const maxBundleBytes = 2 << 20

var (
	// bundlePaths are where Debian and Alpine, Red Hat, and SUSE keep their certificates.
	bundlePaths = []string{
		"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "/etc/pki/tls/certs/ca-bundle.crt",
		"/var/lib/ca-certificates/ca-bundle.pem", "/etc/ssl/cert.pem",
	}
	// bundleVariables name a file of certificates. OpenSSL, Python, Go and uv read the first.
	bundleVariables = []string{
		"SSL_CERT_FILE", "CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO", "NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO",
		"CONDA_SSL_VERIFY", "MAMBA_SSL_VERIFY", "DENO_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE", "PERL_LWP_SSL_CA_FILE", "HEX_CACERTS_PATH",
		"npm_config_cafile", // A cafile in an npmrc makes npm ignore NODE_EXTRA_CA_CERTS.
	}
)

// trust adds the network's certificate, if it has one, to a copy of the image's bundle. It returns the
// environment variables that lead clients to the copy. All files go to the cell's private folder, so that
// no layer or checkpoint of the disk keeps them, and the image needs neither a bundle nor a shell.
func (c *Cell) trust(ctx context.Context, network *Network) (env []string, err error) {
	if network.CA == nil {
		return nil, nil
	}
	roots, err := c.readFirst(ctx, bundlePaths...)
	if err != nil {
		return nil, err
	}
	wgetrc, err := c.readFirst(ctx, "/etc/wgetrc")
	if err != nil {
		return nil, err
	}
	dir := privateDir(c.name)
	bundle := dir + "/ca.pem"
	// apt and Debian's wget use GnuTLS, which reads no variable.
	apt := fmt.Appendf(nil, "Acquire::https::CaInfo %q;\n", bundle)
	if network.Recording.Set != "" { // Which differences apt would ask for depends on the indexes that it has.
		apt = append(apt, "Acquire::Check-Valid-Until \"false\";\nAcquire::PDiffs \"false\";\n"...)
	}
	files := map[string][]byte{
		"ca.pem": slices.Concat(roots, []byte("\n"), network.CA), "apt.conf": apt, "wgetrc": fmt.Appendf(wgetrc, "\nca_certificate = %s\n", bundle),
	}
	if err := c.Put(ctx, dir, taskfiles.Flat(tar.Header{Mode: 0o644}, files)); err != nil {
		return nil, fmt.Errorf("installing the proxy's certificate: %w", err)
	}
	for _, name := range bundleVariables {
		env = append(env, name+"="+bundle)
	}
	return append(env, "APT_CONFIG="+dir+"/apt.conf", "SYSTEM_WGETRC="+dir+"/wgetrc"), nil
}

// keepingTrust returns a build step's environment with the variables that trust has set, in place of any that the
// Dockerfile gave those names. Only they lead to a bundle that has the proxy's certificate.
func (c *Cell) keepingTrust(env []string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Concat(env, slices.DeleteFunc(slices.Clone(c.env), func(pair string) bool {
		name, _, _ := strings.Cut(pair, "=")
		return !slices.Contains(bundleVariables, name)
	}))
}

// readFirst returns the first of the files that is a regular one of a usable size, or nil.
func (c *Cell) readFirst(ctx context.Context, names ...string) ([]byte, error) {
	for _, name := range names {
		data, err := c.ReadFile(ctx, name, maxBundleBytes)
		if errors.Is(err, ErrKilled) || errors.As(err, new(BrokenError)) || ctx.Err() != nil {
			return nil, errors.Join(err, ctx.Err())
		}
		if err == nil && len(data) > 0 {
			return data, nil
		}
	}
	return nil, nil
}
