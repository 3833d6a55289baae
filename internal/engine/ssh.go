package engine

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// signSSH makes the user certificate that p permits.
func (c *CA) signSSH(ctx context.Context, p *permit) (*Credential, error) {
	// Whatever the policy says: sshd has taken no principal for every user, and
	// one with a comma for two.
	if !protocol.ValidLogin(p.Login) {
		return nil, fmt.Errorf("grant %s has no valid login", p.Grant.Name)
	}
	serial, err := strconv.ParseUint(p.serial, 10, 64)
	if err != nil {
		return nil, err
	}
	cred := p.credential()
	cert := &ssh.Certificate{
		Serial:          serial,
		CertType:        ssh.UserCert,
		KeyId:           "agent=" + p.Session.Agent + " session=" + p.Session.ID + " destination=" + p.destination.Name,
		ValidPrincipals: []string{p.Login},
		Permissions:     p.permissions(),
	}
	return cred, c.signSSHWith(ctx, p.root, p.key, cert, cred)
}

// signSSHWith completes cert with the key and cred's validity, signs it, and
// puts it in cred.
func (c *CA) signSSHWith(ctx context.Context, r *loadedRoot, key pki.PublicKey, cert *ssh.Certificate, cred *Credential) (err error) {
	if cert.Key, err = ssh.NewPublicKey(key.Key()); err != nil {
		return err
	}
	rootKey, err := c.signer(ctx, r)
	if err != nil {
		return err
	}
	signer, err := ssh.NewSignerFromSigner(rootKey)
	if err != nil {
		return err
	}
	cert.ValidAfter = uint64(cred.IssuedAt.Add(-backdate).Unix()) //nolint:gosec // The time is after 1970.
	cert.ValidBefore = uint64(cred.ExpiresAt.Unix())              //nolint:gosec // Likewise.
	if err := cert.SignCert(rand.Reader, signer); err != nil {
		return err
	}
	cred.Serial, cred.SSH = strconv.FormatUint(cert.Serial, 10), cert.Marshal()
	return nil
}

func (p *permit) permissions() ssh.Permissions {
	options, extensions := map[string]string{}, map[string]string{}
	if p.Command != "" {
		options["force-command"] = p.Command
	}
	if len(p.Grant.SourceAddress) > 0 {
		options["source-address"] = strings.Join(p.Grant.SourceAddress, ",")
	}
	for _, name := range p.Grant.Extensions {
		extensions[name] = ""
	}
	return ssh.Permissions{CriticalOptions: options, Extensions: extensions}
}

// newSSHSerial is for a host certificate. It is never zero, which means none. The store
// refuses one that it has seen.
func newSSHSerial() uint64 {
	for {
		var b [8]byte
		_, _ = rand.Read(b[:]) // It never fails.
		if serial := binary.BigEndian.Uint64(b[:]); serial != 0 {
			return serial
		}
	}
}
