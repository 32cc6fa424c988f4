package embedded

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"

	"go.temporal.io/server/common/config"
)

// newCertificate makes a self-signed certificate, and writes it with its key to a file for this
// user alone. It returns the settings by which every service presents that certificate, and demands it.
// It is valid for loopback, and for host if that is set.
func newCertificate(path, host string) (config.GroupTLS, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return config.GroupTLS{}, err
	}
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: "reprise"},
		NotBefore:   time.Now().AddDate(0, 0, -1),
		NotAfter:    time.Now().AddDate(10, 0, 0),
		IPAddresses: []net.IP{net.ParseIP(loopback)},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
	}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = append(template.IPAddresses, ip)
	} else if host != "" {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return config.GroupTLS{}, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	if err != nil {
		return config.GroupTLS{}, err
	}
	text := append(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	return config.GroupTLS{
		Server: config.ServerTLS{CertFile: path, KeyFile: path, ClientCAFiles: []string{path}, RequireClientAuth: true},
		Client: config.ClientTLS{ServerName: loopback, RootCAFiles: []string{path}},
	}, os.WriteFile(path, text, 0o600)
}
