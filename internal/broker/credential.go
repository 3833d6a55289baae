package broker

import (
	"context"
	"crypto"
	"crypto/tls"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A Request is what an agent proposes when it uses a destination: its reason, and values for the grant's parameters.
type Request struct {
	Why    string
	Params map[string]string
}

// A credential stays in this process. A verified server sees only the part that its protocol requires.
type credential struct {
	serial, login string
	generation    int32
	expires       time.Time
	route         *route // as it was when the credential was requested
	rationed      bool

	key       cacheKey
	singleUse bool
	claimed   atomic.Bool // It is set only for a single-use credential, by the one caller that it serves.

	// The destination's kind decides which of these three is set.
	token  string
	tls    *tls.Certificate
	signer ssh.Signer // Its public key is the SSH certificate.

	// Each X.509 certificate has its own pool, so that no request uses a connection that an older certificate opened.
	pool atomic.Pointer[routePool]
}

// fetch gets a new credential from the CA.
func (b *Broker) fetch(ctx context.Context, key cacheKey, proposed Request) (*credential, renew.Term, error) {
	r, err := b.route(ctx, key.destination)
	if err != nil {
		return nil, renew.Term{}, err
	}
	reply, private, err := b.issue(ctx, r, key, proposed)
	if err != nil {
		return nil, renew.Term{}, err
	}
	term := renew.TermOf(reply)
	cred := &credential{
		serial:     reply.GetSerial(),
		generation: reply.GetGeneration(),
		expires:    renew.Now().Add(term.Lifetime),
		route:      r,
		rationed:   term.Rationed,
		key:        key,
		singleUse:  reply.GetSingleUse(),
	}
	switch {
	case reply.GetJwt() != "":
		cred.token = reply.GetJwt()
	case reply.GetX509() != nil:
		cred.tls = &tls.Certificate{Certificate: reply.GetX509().GetChain(), PrivateKey: private}
	case reply.GetSsh() != nil:
		err = cred.setSSH(reply, private)
	default:
		err = ca.Errorf(ca.PolicyUnsupported, "this release cannot use the credential that the CA sent for %s", r.name).
			WithHint("upgrade this program to the CA's release")
	}
	if err != nil {
		return nil, term, err
	}
	b.log.InfoContext(ctx, "got a credential",
		"destination", r.name, "serial", cred.serial, "expires", reply.GetExpiresAt().AsTime())
	return cred, term, nil
}

// setSSH takes the signer and the login from the reply's SSH certificate.
func (c *credential) setSSH(reply *pb.IssueResponse, private crypto.Signer) error {
	cert, err := client.SSHCertificate(reply)
	if err != nil {
		return err
	}
	signer, err := ssh.NewSignerFromSigner(private)
	if err != nil {
		return err
	}
	c.login = strings.Join(cert.ValidPrincipals, ",")
	c.signer, err = ssh.NewCertSigner(cert, signer)
	return err
}
