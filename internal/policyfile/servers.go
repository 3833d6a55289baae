package policyfile

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"path/filepath"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
)

const (
	maxServerCA  = 512 << 10
	maxServerCAs = 32 << 20 // This is for all the files that one policy names.
)

// Beside returns an [Options.ReadFile] that reads from the disk. A relative name starts at the policy file's folder.
func Beside(policyFile string) func(string) ([]byte, error) {
	return func(name string) ([]byte, error) {
		if !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(policyFile), name)
		}
		return textfile.ReadFile(name, maxServerCA)
	}
}

// Sent returns an [Options.ReadFile] that reads from the files that were sent with the policy.
// The CA never opens a path that a caller sends.
func Sent(files map[string]string) func(string) ([]byte, error) {
	return func(name string) ([]byte, error) {
		text, ok := files[name]
		if !ok {
			return nil, errors.New("it is not among the request's files")
		}
		return textfile.Read(strings.NewReader(text), "it", maxServerCA)
	}
}

// serverCA returns the certificates in the file that v names, and drops the rest of the file.
// A server's bundle may hold its private key, and agents are shown the result.
func (l *loader) serverCA(v yamlfile.Value) string {
	name := v.String()
	if _, seen := l.Files[name]; seen || name == "" {
		return l.Files[name]
	}
	if strings.Contains(name, "-----BEGIN") {
		v.Errorf("server_ca takes the name of a file; save the certificates beside the policy")
		return ""
	}
	rest, err := l.ReadFile(name)
	if err != nil {
		v.Errorf("cannot read server_ca %.80q: %v; name a PEM file, relative to the policy", name, err)
		return ""
	}
	l.bytesRead += len(rest)
	if l.bytesRead > maxServerCAs && !l.stored {
		v.Errorf("the policy's server_ca files are larger than %d MiB together; "+
			"have destinations share a file", maxServerCAs>>20)
		return ""
	}
	want := strings.Count(string(rest), "-----BEGIN CERTIFICATE-----")
	var certificates [][]byte
	for block, rest := pem.Decode(rest); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil && block.Type == "CERTIFICATE" {
			certificates = append(certificates, block.Bytes)
		}
	}
	if want == 0 || len(certificates) != want {
		v.Errorf("server_ca %.80q has no PEM certificate, or a damaged one; "+
			"copy it again, or convert it with `openssl x509 -inform der`", name)
	}
	l.Files[name] = string(pemkey.Certificates(certificates...))
	return l.Files[name]
}

// hostKeys reads lines of a .pub file, or of ssh-keyscan.
func hostKeys(list yamlfile.Value) (lines []string) {
	if list.Empty() {
		list.Errorf("host_keys is empty; list the servers' keys, or remove it")
	}
	for _, v := range list.List() {
		text := strings.TrimSpace(v.String())
		if key := plainHostKey(text); key != nil {
			lines = append(lines, string(ssh.MarshalAuthorizedKey(key)))
		} else if text != "" {
			v.Errorf("this is not one plain host key; " +
				"paste the line in the server's /etc/ssh/ssh_host_ed25519_key.pub")
		}
	}
	return lines
}

// plainHostKey returns nil unless the text is one line with one key. A certificate is refused, and so is a line that
// is marked as a certificate authority or as revoked.
func plainHostKey(text string) ssh.PublicKey {
	if strings.Contains(text, "\n") || strings.HasPrefix(text, "@") || strings.HasPrefix(text, "cert-authority") {
		return nil
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
	if _, isCertificate := key.(*ssh.Certificate); err != nil || isCertificate {
		return nil
	}
	return key
}
