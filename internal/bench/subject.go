package main

import (
	"bytes"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net/url"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const (
	subjectName = "bot"
	subjectURI  = "spiffe://bench.example/agent/bot"
	// There must be enough keys that no server sees a key twice.
	subjectsPerSecond = 25_000
)

// A subject is the keys for one request: P-256 for X.509, and Ed25519 for SSH.
type subject struct {
	csr, x509Key, sshKeyDER []byte
	sshKey                  ssh.PublicKey
}

func newSubjects(t TB) []*subject {
	subjects := make([]*subject, warmUp+solo+int(subjectsPerSecond*period.Seconds()))
	template := &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: subjectName}, URIs: []*url.URL{Must(url.Parse(subjectURI))(t)},
	}
	for i := range subjects {
		p256, ed := Must(pemkey.GenerateP256())(t), Must(pemkey.GenerateEd25519())(t).Public()
		subjects[i] = &subject{
			csr:       Must(x509.CreateCertificateRequest(rand.Reader, template, p256))(t),
			x509Key:   Must(x509.MarshalPKIXPublicKey(p256.Public()))(t),
			sshKeyDER: Must(x509.MarshalPKIXPublicKey(ed))(t), sshKey: Must(ssh.NewPublicKey(ed))(t),
		}
	}
	return subjects
}

func (s *subject) verifyX509(roots *x509.CertPool, chain [][]byte) error {
	certs, err := x509.ParseCertificates(bytes.Join(chain, nil))
	if err != nil || len(certs) != 2 || !bytes.Equal(certs[0].RawSubjectPublicKeyInfo, s.x509Key) {
		return errors.Join(err, errors.New("the reply is not a chain for the key that was sent"))
	}
	issuers := x509.NewCertPool()
	issuers.AddCert(certs[1])
	_, err = certs[0].Verify(x509.VerifyOptions{
		Roots: roots, Intermediates: issuers, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return err
}

func (s *subject) verifySSH(root ssh.PublicKey, wire []byte) error {
	key, err := ssh.ParsePublicKey(wire)
	cert, ok := key.(*ssh.Certificate)
	if !ok || !bytes.Equal(cert.Key.Marshal(), s.sshKey.Marshal()) ||
		!bytes.Equal(cert.SignatureKey.Marshal(), root.Marshal()) {
		return errors.Join(err, errors.New("the reply is not the root's certificate for the key that was sent"))
	}
	return new(ssh.CertChecker).CheckCert(subjectName, cert)
}

func (s *subject) csrText() string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: s.csr}))
}
