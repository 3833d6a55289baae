package cli

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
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

// An issueResult is what `issue` reports.
type issueResult struct {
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

// A fileFormat is all that differs between the kinds of destination in the files that `issue` writes.
type fileFormat struct {
	credentialFile string // holds the certificate or the token
	credentialPerm fs.FileMode
	keyFile        string // holds the private key; "" if the credential certifies no key
	hostTrustFile  string // holds what a client verifies the destination's servers against

	// decode reads the credential in the CA's reply.
	decode func(*pb.IssueResponse) (decodedCredential, error)
	// encodeKey returns the contents of keyFile. It uses the comment if the format has room for one.
	encodeKey func(key crypto.Signer, comment string) ([]byte, error)
}

// A decodedCredential is the contents of a credential's file, and the names that the credential carries.
type decodedCredential struct {
	data     []byte
	login    string
	identity string
}

var fileFormats = map[pki.Kind]fileFormat{
	pki.X509: {
		credentialFile: "cert.pem",
		credentialPerm: 0o644,
		keyFile:        "key.pem",
		hostTrustFile:  "server-ca.pem",
		decode:         decodeX509,
		encodeKey:      encodePKCS8Key,
	},
	pki.SSH: { //nolint:gosec // These are the names of files.
		credentialFile: "id-cert.pub",
		credentialPerm: 0o644,
		keyFile:        "id",
		hostTrustFile:  "known_hosts",
		decode:         decodeSSH,
		encodeKey:      encodeOpenSSHKey,
	},
	pki.JWT: {
		credentialFile: "token",
		credentialPerm: 0o600,
		hostTrustFile:  "token-server-ca.pem",
		decode:         decodeJWT,
	},
}

var errUnknownCredential = errors.New("the CA sent a kind of credential that this mayfly does not know; upgrade it")

// formatOf returns the kind of the credential in the CA's reply, and the format of its files.
func formatOf(reply *pb.IssueResponse) (pki.Kind, fileFormat, error) {
	var kind pki.Kind
	switch reply.GetCredential().(type) {
	case *pb.IssueResponse_X509:
		kind = pki.X509
	case *pb.IssueResponse_Ssh:
		kind = pki.SSH
	case *pb.IssueResponse_Jwt:
		kind = pki.JWT
	}
	format, known := fileFormats[kind]
	if !known {
		return "", fileFormat{}, errUnknownCredential
	}
	return kind, format, nil
}

// A keyPair is the key to certify. Its private half is nil if the user gave only a CSR or a public key.
type keyPair struct {
	public  crypto.PublicKey
	private crypto.Signer
}

// writeCredential writes the files for the CA's reply to dir, and prints the result.
func (a *app) writeCredential(dir, destination string, reply *pb.IssueResponse, key keyPair) error {
	result, files, err := credentialFiles(dir, destination, reply, key)
	if err != nil {
		return err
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
	if err := a.result(result, issuedText(result, reply)); err != nil {
		// The files have changed, so this run must not count as a failed one.
		a.notef("The files were written, but the result could not be printed: %v.", err)
	}
	return nil
}

// credentialFiles returns the files to write to dir, and the result that describes them.
func credentialFiles(
	dir, destination string, reply *pb.IssueResponse, key keyPair,
) (*issueResult, []atomicfile.File, error) {
	kind, format, err := formatOf(reply)
	if err != nil {
		return nil, nil, err
	}
	credential, err := format.decode(reply)
	if err != nil {
		return nil, nil, err
	}
	result := &issueResult{
		Destination: destination,
		Kind:        kind,
		Serial:      reply.GetSerial(),
		Login:       credential.login,
		Identity:    credential.identity,
		ExpiresAt:   reply.GetExpiresAt().AsTime(),
		ShortenedBy: reply.GetShortenedBy(),
	}
	var files []atomicfile.File
	add := func(name string, data []byte, perm fs.FileMode) (path string) {
		files = append(files, atomicfile.File{Name: name, Data: data, Perm: perm})
		return filepath.Join(dir, name)
	}

	var keyData []byte
	if kind.Traits().NeedsKey {
		result.Certificate = add(format.credentialFile, credential.data, format.credentialPerm)
		if key.private == nil {
			keyData = earlierKey(filepath.Join(dir, format.keyFile), kind, key.public)
		} else if keyData, err = format.encodeKey(key.private, destination); err != nil {
			return nil, nil, err
		}
	} else {
		result.Token = add(format.credentialFile, credential.data, format.credentialPerm)
	}
	if keyData != nil {
		result.Key = add(format.keyFile, keyData, 0o600)
	}
	if trust := reply.GetHostTrust(); trust != "" {
		result.HostTrust = add(format.hostTrustFile, []byte(trust), 0o644)
	}
	return result, files, nil
}

func issuedText(result *issueResult, reply *pb.IssueResponse) string {
	lifetime := result.ExpiresAt.Sub(reply.GetIssuedAt().AsTime().Truncate(time.Second))
	expiry := show.Time(reply.GetExpiresAt()) + ", in " + duration.Format(lifetime)
	if result.ShortenedBy != "" {
		expiry += ", which is all that the " + result.ShortenedBy + " allows"
	}
	paths := []string{cmp.Or(result.Certificate, result.Token), result.Key, result.HostTrust}
	return table(
		[]string{"destination", result.Destination + " (" + string(result.Kind) + ")"},
		[]string{"login", result.Login},
		[]string{"identity", result.Identity},
		[]string{"serial", result.Serial},
		[]string{"expires", expiry},
		[]string{"files", strings.TrimSpace(strings.Join(paths, " "))},
	)
}

func decodeX509(reply *pb.IssueResponse) (decodedCredential, error) {
	chain := reply.GetX509().GetChain()
	if len(chain) == 0 {
		return decodedCredential{}, errors.New("the CA's reply has no certificate")
	}
	leaf, err := x509.ParseCertificate(chain[0])
	if err != nil {
		return decodedCredential{}, err
	}
	return decodedCredential{
		data:     pemkey.Certificates(chain...),
		login:    leaf.Subject.CommonName,
		identity: strings.Trim(fmt.Sprint(leaf.URIs), "[]"),
	}, nil
}

func decodeSSH(reply *pb.IssueResponse) (decodedCredential, error) {
	cert, err := client.SSHCertificate(reply)
	if err != nil {
		return decodedCredential{}, err
	}
	return decodedCredential{
		data:     ssh.MarshalAuthorizedKey(cert),
		login:    strings.Join(cert.ValidPrincipals, ","),
		identity: cert.KeyId,
	}, nil
}

func decodeJWT(reply *pb.IssueResponse) (decodedCredential, error) {
	token, err := jwt.ParseSigned(reply.GetJwt(), []jose.SignatureAlgorithm{jose.ES256})
	if err != nil {
		return decodedCredential{}, err
	}
	// The signature needs no check, because the token came straight from the pinned CA.
	var claims jwt.Claims
	if err := token.UnsafeClaimsWithoutVerification(&claims); err != nil {
		return decodedCredential{}, err
	}
	return decodedCredential{data: []byte(reply.GetJwt()), identity: claims.Subject}, nil
}

func encodePKCS8Key(key crypto.Signer, _ string) ([]byte, error) { return pemkey.Encode(key) }

func encodeOpenSSHKey(key crypto.Signer, comment string) ([]byte, error) {
	block, err := ssh.MarshalPrivateKey(key, comment)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(block), nil
}

// earlierKey returns the private key that an earlier run wrote at path, if the new certificate is for that key.
// The key's file must then be kept. Otherwise earlierKey returns nil.
func earlierKey(path string, kind pki.Kind, public crypto.PublicKey) []byte {
	if !atomicfile.InSet(path, string(kind)) {
		return nil
	}
	text, _ := os.ReadFile(path)
	key, _ := ssh.ParseRawPrivateKey(text) // This function reads PKCS #8 too.
	if signer, ok := key.(crypto.Signer); ok && pemkey.Same(signer.Public(), public) {
		return text
	}
	return nil
}
