package cli

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// issued is what `issue` reports.
type issued struct {
	Destination string    `json:"destination"`
	Kind        pki.Kind  `json:"kind"`
	Serial      string    `json:"serial"`
	Login       string    `json:"login,omitempty"`
	Identity    string    `json:"identity,omitempty"`
	ExpiresAt   time.Time `json:"expires_at"`
	ShortenedBy string    `json:"shortened_by,omitempty"`
	Certificate string    `json:"certificate_file,omitempty"`
	Token       string    `json:"token_file,omitempty"`
	Key         string    `json:"key_file,omitempty"`
	HostTrust   string    `json:"host_trust_file,omitempty"`
}

func (a *app) writeCredential(dir, destination string, reply *pb.IssueResponse, public crypto.PublicKey, private crypto.Signer) error {
	result := issued{Destination: destination, Serial: reply.GetSerial(), ExpiresAt: reply.GetExpiresAt().AsTime(), ShortenedBy: reply.GetShortenedBy()}
	encode := result.x509Files
	if reply.GetSsh() != nil {
		encode = result.sshFiles
	} else if reply.GetJwt() != "" {
		encode = result.jwtFiles
	}
	cert, key, err := encode(reply, private)
	if err != nil {
		return err
	}
	if private == nil && key.Name != "" {
		key.Data = earlierKey(filepath.Join(dir, key.Name), result.Kind, public)
	}
	files := []atomicfile.File{cert}
	result.Certificate = filepath.Join(dir, cert.Name)
	if key.Data != nil {
		files, result.Key = append(files, key), filepath.Join(dir, key.Name)
	}
	if result.Kind == pki.JWT {
		result.Token, result.Certificate = result.Certificate, ""
	}
	if trust := reply.GetHostTrust(); trust != "" {
		name := map[pki.Kind]string{pki.X509: "server-ca.pem", pki.SSH: "known_hosts", pki.JWT: "token-server-ca.pem"}[result.Kind]
		files, result.HostTrust = append(files, atomicfile.File{Name: name, Data: []byte(trust), Perm: 0o644}), filepath.Join(dir, name)
	}
	warnings := atomicfile.AccessWarnings(dir, string(result.Kind), files...)
	movedAside, err := atomicfile.WriteSet(dir, string(result.Kind), files...)
	for _, path := range movedAside {
		a.notef("A file that Mayfly did not write was in the way, and is now %s.", path)
	}
	if err != nil {
		return fmt.Errorf("cannot write to --out: %w", err)
	}
	for _, warning := range warnings {
		a.notef("%s", warning)
	}

	expiry := show.Time(reply.GetExpiresAt()) + ", in " + duration.Format(result.ExpiresAt.Sub(reply.GetIssuedAt().AsTime().Truncate(time.Second)))
	if result.ShortenedBy != "" {
		expiry += ", which is all that the " + result.ShortenedBy + " allows"
	}
	err = a.result(result, table(
		[]string{"destination", destination + " (" + string(result.Kind) + ")"},
		[]string{"login", result.Login},
		[]string{"identity", result.Identity},
		[]string{"serial", result.Serial},
		[]string{"expires", expiry},
		[]string{"files", strings.TrimSpace(strings.Join([]string{result.Token + result.Certificate, result.Key, result.HostTrust}, " "))},
	))
	if err != nil {
		// The files have changed, so this run must not count as a failed one.
		a.notef("The files were written, but the result could not be printed: %v.", err)
	}
	return nil
}

func (r *issued) x509Files(reply *pb.IssueResponse, private crypto.Signer) (cert, key atomicfile.File, err error) {
	chain := reply.GetX509().GetChain()
	if len(chain) == 0 {
		return cert, key, errors.New("the CA sent a kind of credential that this mayfly does not know; upgrade it")
	}
	leaf, err := x509.ParseCertificate(chain[0])
	if err != nil {
		return cert, key, err
	}
	r.Kind, r.Login, r.Identity = pki.X509, leaf.Subject.CommonName, strings.Trim(fmt.Sprint(leaf.URIs), "[]")
	cert, key = atomicfile.File{Name: "cert.pem", Data: pemkey.Certificates(chain...), Perm: 0o644}, atomicfile.File{Name: "key.pem", Perm: 0o600}
	if private != nil {
		key.Data, err = pemkey.Encode(private)
	}
	return cert, key, err
}

func (r *issued) sshFiles(reply *pb.IssueResponse, private crypto.Signer) (cert, key atomicfile.File, err error) {
	parsed, err := client.SSHCertificate(reply)
	if err != nil {
		return cert, key, err
	}
	r.Kind, r.Login, r.Identity = pki.SSH, strings.Join(parsed.ValidPrincipals, ","), parsed.KeyId
	cert, key = atomicfile.File{Name: "id-cert.pub", Data: ssh.MarshalAuthorizedKey(parsed), Perm: 0o644}, atomicfile.File{Name: "id", Perm: 0o600}
	if private != nil {
		block, err := ssh.MarshalPrivateKey(private, r.Destination)
		if err != nil {
			return cert, key, err
		}
		key.Data = pem.EncodeToMemory(block)
	}
	return cert, key, nil
}

func (r *issued) jwtFiles(reply *pb.IssueResponse, _ crypto.Signer) (token, _ atomicfile.File, err error) {
	var claims jwt.Claims
	parsed, err := jwt.ParseSigned(reply.GetJwt(), []jose.SignatureAlgorithm{jose.ES256})
	if err == nil {
		err = parsed.UnsafeClaimsWithoutVerification(&claims) // It came from the pinned CA.
	}
	r.Kind, r.Identity = pki.JWT, claims.Subject
	return atomicfile.File{Name: "token", Data: []byte(reply.GetJwt()), Perm: 0o600}, atomicfile.File{}, err
}

// earlierKey returns the key that an earlier run wrote at path, if it is the
// one that was just certified and so must stay.
func earlierKey(path string, kind pki.Kind, public crypto.PublicKey) []byte {
	if !atomicfile.InSet(path, string(kind)) {
		return nil
	}
	text, _ := os.ReadFile(path)
	key, _ := ssh.ParseRawPrivateKey(text) // It reads PKCS #8 too.
	if signer, ok := key.(crypto.Signer); ok && pemkey.Same(signer.Public(), public) {
		return text
	}
	return nil
}
