package embedded

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"time"

	"go.temporal.io/server/common/rpc/encryption"
)

// certificates has every service present, and demand, one self-signed certificate.
type certificates struct{ config *tls.Config }

// newCertificates makes the certificate, and writes it with its key to a file for this user alone.
func newCertificates(path string) (certificates, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return certificates{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "reprise"},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(10, 0, 0),
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return certificates{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return certificates{}, err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(text)
	config := &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
		ServerName:   loopback,
		MinVersion:   tls.VersionTLS13,
	}
	return certificates{config}, os.WriteFile(path, text, 0o600)
}

func (c certificates) GetInternodeServerConfig() (*tls.Config, error) { return c.config, nil }
func (c certificates) GetInternodeClientConfig() (*tls.Config, error) { return c.config, nil }
func (c certificates) GetFrontendServerConfig() (*tls.Config, error)  { return c.config, nil }
func (c certificates) GetFrontendClientConfig() (*tls.Config, error)  { return c.config, nil }

func (certificates) GetRemoteClusterClientConfig(string) (*tls.Config, error) {
	return nil, errors.New("the embedded server has no remote clusters")
}

func (certificates) GetExpiringCerts(time.Duration) (expiring, expired encryption.CertExpirationMap, err error) {
	return nil, nil, nil
}
