//go:build fleet

package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"syscall"
	"testing"
	"time"

	"github.com/reprise/reprise/internal/blob"
	"github.com/reprise/reprise/internal/blob/blobtest"
)

// front puts the fleet's server behind TLS, a client certificate and an API key, and returns its
// address. It writes ca.pem and client.pem.
func (f *fleet) front(key string) string {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	f.must(err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	f.must(err)
	secret, err := x509.MarshalPKCS8PrivateKey(private)
	f.must(err)
	encode := func(kind string, der []byte) string {
		return string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}))
	}
	f.write("client.pem", encode("CERTIFICATE", certificate)+encode("PRIVATE KEY", secret))
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM([]byte(encode("CERTIFICATE", certificate)))

	transport := &http.Transport{Protocols: new(http.Protocols)}
	transport.Protocols.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "http", Host: f.address})
	proxy.Transport, proxy.ErrorLog = transport, log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+key {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.Config.ErrorLog = true, proxy.ErrorLog
	server.TLS = &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients}
	server.StartTLS()
	f.Cleanup(server.Close)
	f.write("ca.pem", encode("CERTIFICATE", server.Certificate().Raw))
	return server.Listener.Addr().String()
}

func fleetBehindTLSAndAKey(t *testing.T) {
	const key = "planted-key-0123456789"
	f := newFleet(t)
	f.env = append(f.env, "RIGHT="+key, "WRONG=another")
	f.writeTasks(5, 0)
	server := " --temporal " + f.front(key)
	ca, certificate := " --temporal-ca "+f.path("ca.pem"), " --temporal-cert "+f.path("client.pem")+" --temporal-key "+f.path("client.pem")
	const command, right = "run tasks.jsonl --policy oracle --out run", " --temporal-api-key-env RIGHT"
	f.run(1, command+server+certificate+right).says("cannot reach Temporal", "unknown authority")
	f.run(1, command+server+ca+right).says("cannot reach Temporal")
	f.run(1, command+server+ca+certificate+" --temporal-api-key-env WRONG").says("cannot reach Temporal", "401")

	f.flags = server + ca + certificate + right
	f.run(0, command+" --detach"+f.flags)
	other := f.elsewhere()
	if with, without := other.status("status"+f.flags, f.path("run")), other.status("status", f.path("run")); with.State != "running" || without.State != "unknown" {
		t.Errorf("with credentials: %+v; without: %+v", with, without)
	}
	f.worker("")
	f.run(0, command+f.flags)
	f.allPass("run", 5)
	f.lacks("run", key)
}

func fleetStore(t *testing.T, bucket *blobtest.Server) {
	f := newFleet(t)
	f.env = append(f.env, bucket.Env()...)
	f.writeTasks(10, 0.5)
	command := "run " + f.path("tasks.jsonl") + " --policy oracle --attempts 10 --out "

	// Without a server of their own, two hosts still take turns, and can stop each other.
	shared := bucket.Location("shared")
	first, other := f.start(command+shared+" --concurrency 1"), f.elsewhere()
	first.untilSaid(" episodes: ")
	other.run(2, command+shared).says("in use")
	if s := other.status("status", shared); s.State != "running" {
		t.Errorf("status: %+v", s)
	}
	other.status("cancel", shared)
	first.exits(1).says("cancelled")
	other.run(0, command+shared+" --concurrency 24").says("resuming")
	if n := len(f.outcomes(shared)); n != 100 {
		t.Errorf("%d episodes", n)
	}

	// An input is damaged before a worker reads it.
	damaged := command + bucket.Location("damaged") + f.flags
	run := f.start(damaged)
	run.untilSaid("waiting for a worker")
	objects, err := blob.Open(t.Context(), bucket.Location("damaged"))
	f.must(err)
	inputs, err := objects.List(t.Context(), "inputs/")
	f.must(err)
	f.must(objects.Put(t.Context(), inputs[0].Key, []byte(`{"question": "another", "answer": "dataset"}`)))
	// Until then the only worker has a store that is down.
	down := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) }))
	defer down.Close()
	cutOff := f.worker("", "AWS_ENDPOINT_URL="+down.URL)
	run.untilSaid(down.Listener.Addr().String() + " answered 503")
	f.must(cutOff.cmd.Process.Signal(syscall.SIGTERM))
	cutOff.exits(0)
	worker := f.worker("")
	run.exits(1).says(inputs[0].Key, "damaged")

	refused := command + bucket.Location("refused") + f.flags
	f.elsewhere("AWS_SECRET_ACCESS_KEY=wrong").run(1, refused).says(bucket.Address, "refused the credentials")
	f.run(1, command+"s3://absent/run"+f.flags).says(`no bucket "absent"`)
	bucket.Stop()
	f.run(1, refused).says("cannot reach " + bucket.Address)
	if n := worker.metric("reprise_episodes_total"); n != 0 {
		t.Errorf("%v episodes ran", n)
	}
}
