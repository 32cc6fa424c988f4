package runner

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"sync"
)

// download writes the body at a URL, for a Dockerfile's ADD. It goes through the build's proxy, as a RUN would.
func download(ctx context.Context, env Environment, address string, body io.Writer) error {
	network := env.BuildNetwork
	if network == nil {
		return errors.New("the build has no network")
	}
	var served sync.WaitGroup
	defer served.Wait()
	ctx, cancel := context.WithTimeout(ctx, env.BuildTimeout)
	defer cancel()
	roots, _ := x509.SystemCertPool() // A host may have none.
	roots = cmp.Or(roots, x509.NewCertPool())
	roots.AppendCertsFromPEM(network.CA)
	transport := &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: "proxy"}), TLSClientConfig: &tls.Config{RootCAs: roots},
		DisableCompression: true, DisableKeepAlives: true,
		DialContext: func(context.Context, string, string) (net.Conn, error) {
			ours, theirs := net.Pipe()
			served.Go(func() {
				defer func() { _ = theirs.Close() }()
				network.Serve(ctx, theirs)
			})
			return ours, nil
		},
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return err
	}
	response, err := (&http.Client{Transport: transport}).Do(request)
	if err != nil {
		return err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", address, response.Status)
	}
	_, err = io.Copy(body, response.Body)
	return err
}
