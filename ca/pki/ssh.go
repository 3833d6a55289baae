package pki

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/protocol"
)

type sshProfile struct{}

func (sshProfile) Traits() Traits {
	return Traits{
		RootAlgorithm: Ed25519, Guarded: true,
		NeedsKey: true, HasLogin: true, HasOptions: true, ShortSerials: true,
	}
}

func (sshProfile) CertifyRoot(RootName, crypto.Signer, time.Time) ([]byte, error) { return nil, nil }

func (sshProfile) LoadRoot(name RootName, key crypto.PublicKey, _ []byte) (*Root, error) {
	public, err := ssh.NewPublicKey(key)
	if err != nil {
		return nil, err
	}
	line := bytes.TrimSpace(ssh.MarshalAuthorizedKey(public))
	return &Root{Text: fmt.Sprintf("%s mayfly:%s:%s:%d\n", line, name.Destination, name.Purpose, name.Generation)}, nil
}

func (sshProfile) TrustFile(roots []*Root) string { return strings.Join(texts(roots), "") }

// HostTrust returns lines for known_hosts.
func (sshProfile) HostTrust(servers Servers, hostRoots []*Root) string {
	var lines strings.Builder
	trust := func(marker, key string) {
		for _, host := range servers.Hosts {
			lines.WriteString(marker + knownHost(host, servers.Port) + " " + key)
		}
	}
	for _, root := range hostRoots {
		trust("@cert-authority ", root.Text)
	}
	for _, key := range servers.HostKeys {
		trust("", key)
	}
	return lines.String()
}

// knownHost leaves out a port that is unknown. OpenSSH then trusts an authority on any port of the host.
func knownHost(host string, port int) string {
	if port == 0 || port == 22 {
		return host
	}
	return "[" + host + "]:" + strconv.Itoa(port)
}

func (sshProfile) Sign(by Signer, leaf *Leaf) (*Signed, error) {
	// The policy has checked this too. Some versions of sshd take an empty list of principals to mean every user,
	// and a principal with a comma to mean two.
	if !protocol.ValidLogin(leaf.Login) {
		return nil, fmt.Errorf("%q is not a valid login", leaf.Login)
	}
	serial, err := strconv.ParseUint(leaf.Serial, 10, 64)
	if err != nil {
		return nil, err
	}
	cert := &ssh.Certificate{
		Serial:          serial,
		CertType:        ssh.UserCert,
		KeyId:           "agent=" + leaf.Agent + " session=" + leaf.Session + " destination=" + leaf.Destination,
		ValidPrincipals: []string{leaf.Login},
		Permissions:     permissions(leaf),
	}
	return signSSH(by, cert, leaf.Key, leaf.IssuedAt, leaf.ExpiresAt)
}

// SignHost sets no options, because OpenSSH refuses a host certificate that has any.
func (sshProfile) SignHost(by Signer, host *Host) (*Signed, error) {
	cert := &ssh.Certificate{
		Serial:          newSSHSerial(),
		CertType:        ssh.HostCert,
		KeyId:           "host=" + host.Names[0] + " destination=" + host.Destination,
		ValidPrincipals: host.Names,
	}
	return signSSH(by, cert, host.Key, host.IssuedAt, host.ExpiresAt)
}

// signSSH gives cert its key and its validity, and signs it.
func signSSH(by Signer, cert *ssh.Certificate, key PublicKey, now, expiresAt time.Time) (*Signed, error) {
	signer, err := ssh.NewSignerFromSigner(by.Key)
	if err != nil {
		return nil, err
	}
	if cert.Key, err = ssh.NewPublicKey(key.key); err != nil {
		return nil, err
	}
	cert.ValidAfter = uint64(now.Add(-Backdate).Unix()) //nolint:gosec // The time is after 1970.
	cert.ValidBefore = uint64(expiresAt.Unix())         //nolint:gosec // The time is after 1970.
	if err := cert.SignCert(rand.Reader, signer); err != nil {
		return nil, err
	}
	return &Signed{Serial: strconv.FormatUint(cert.Serial, 10), ExpiresAt: expiresAt, SSH: cert.Marshal()}, nil
}

func permissions(leaf *Leaf) ssh.Permissions {
	options := map[string]string{}
	if leaf.Command != "" {
		options["force-command"] = leaf.Command
	}
	if len(leaf.SourceAddress) > 0 {
		options["source-address"] = strings.Join(leaf.SourceAddress, ",")
	}
	extensions := map[string]string{}
	for _, name := range leaf.Extensions {
		extensions[name] = ""
	}
	return ssh.Permissions{CriticalOptions: options, Extensions: extensions}
}

// newSSHSerial is for a host certificate. It is never zero, which OpenSSH takes to mean no serial.
func newSSHSerial() uint64 {
	for {
		var b [8]byte
		_, _ = rand.Read(b[:]) // It never fails.
		if serial := binary.BigEndian.Uint64(b[:]); serial != 0 {
			return serial
		}
	}
}
