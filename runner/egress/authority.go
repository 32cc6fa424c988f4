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
	"time"
)

// authority is what remains of a run's certificate authority. Its key is dropped as soon as it has
// signed for the hosts of secrets.
type authority struct {
	pem   []byte
	hosts map[string]*tls.Config
}

func newAuthority(secrets []Secret) (authority, error) {
	root, err := issue(&x509.Certificate{
		Subject: pkix.Name{CommonName: "Reprise run " + rand.Text()[:12]},
		IsCA:    true, MaxPathLenZero: true, KeyUsage: x509.KeyUsageCertSign,
	}, nil)
	if err != nil {
		return authority{}, err
	}
	a := authority{
		pem:   pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: root.Leaf.Raw}),
		hosts: map[string]*tls.Config{},
	}
	for _, secret := range secrets {
		template := &x509.Certificate{
			Subject:  pkix.Name{Organization: []string{"Reprise proxy"}},
			KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
		}
		if address := secret.host.address; address.IsValid() {
			template.IPAddresses = []net.IP{address.AsSlice()}
		} else {
			template.DNSNames = []string{secret.host.host}
		}
		leaf, err := issue(template, root)
		if err != nil {
			return authority{}, err
		}
		a.hosts[secret.host.host] = &tls.Config{Certificates: []tls.Certificate{*leaf}, NextProtos: []string{"http/1.1"}}
	}
	return a, nil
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
