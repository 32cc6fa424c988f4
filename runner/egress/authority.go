package egress

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"sync"
	"time"
)

// maxCertificates bounds those that an authority remembers, since a guest chooses the hosts.
const maxCertificates = 1000

// authority is a run's certificate authority. Its key is only ever in this process's memory.
type authority struct {
	pem  []byte
	root *tls.Certificate

	mu     sync.Mutex
	leaves map[string]*tls.Certificate
}

func newAuthority() (*authority, error) {
	root, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Reprise run " + rand.Text()[:12]},
		IsCA:    true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return nil, err
	}
	return &authority{
		pem:  pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}),
		root: root, leaves: map[string]*tls.Certificate{},
	}, nil
}

// certificate returns the one with which the proxy stands in for a target's host.
func (a *authority) certificate(t target) (*tls.Certificate, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if leaf := a.leaves[t.host]; leaf != nil {
		return leaf, nil
	}
	template := &x509.Certificate{
		Subject:  pkix.Name{Organization: []string{"Reprise proxy"}},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	if len(t.host) <= 64 { // The most that a common name may have. wget looks there for an address.
		template.Subject.CommonName = t.host
	}
	if t.address.IsValid() {
		template.IPAddresses = []net.IP{t.address.AsSlice()}
	} else {
		template.DNSNames = []string{t.host}
	}
	leaf, err := issue(template, a.root)
	if err != nil {
		return nil, err
	}
	if len(a.leaves) >= maxCertificates {
		clear(a.leaves)
	}
	a.leaves[t.host] = leaf
	return leaf, nil
}

// issue makes a key and its certificate, which is self-signed if there is no signer.
func issue(template *x509.Certificate, signer *tls.Certificate) (*tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template.BasicConstraintsValid = true
	template.NotBefore, template.NotAfter = time.Now().AddDate(0, 0, -1), time.Now().AddDate(1, 0, 0)
	if signer == nil {
		signer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return nil, err
	}
	leaf, err := x509.ParseCertificate(der)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key, Leaf: leaf}, err
}
