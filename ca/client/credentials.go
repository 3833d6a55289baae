package client

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/crypto/ssh"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/renew"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	awaitEvery   = 500 * time.Millisecond
	fetchTimeout = 10 * time.Second
)

// An Option changes what is asked for.
type Option func(*pb.IssueRequest)

// WithTTL asks for a shorter lifetime than the grant's.
func WithTTL(ttl time.Duration) Option {
	return func(r *pb.IssueRequest) { r.Ttl = durationpb.New(ttl) }
}

// WithWhy says what the credential is for, to approvers and to the ledger.
func WithWhy(why string) Option { return func(r *pb.IssueRequest) { r.Why = why } }

// WithParams proposes values for the grant's parameters.
func WithParams(params map[string]string) Option {
	return func(r *pb.IssueRequest) { r.Params = params }
}

// Await collects the credential of a request that failed with [ca.ApprovalPending].
// It takes that error's Approval and the same arguments as [Client.Issue] had, and
// waits, through an outage too, until the request is decided or expires.
func (c *Client) Await(
	ctx context.Context, approval, destination string, key crypto.PublicKey, options ...Option,
) (*pb.IssueResponse, error) {
	// Every poll has the same attempt id, so that if a reply is lost, the next poll gets the same credential.
	attempt := rand.Text()
	options = append(slices.Clip(options), func(r *pb.IssueRequest) {
		r.Approval = approval
		r.Attempt = cmp.Or(r.GetAttempt(), attempt)
	})
	wait := awaitEvery
	for sleep.For(ctx, wait) {
		call, cancel := context.WithTimeout(ctx, fetchTimeout)
		reply, err := c.Issue(call, destination, key, options...)
		cancel()
		switch reason := ca.ReasonOf(err); {
		case reason == ca.ApprovalPending:
			wait = min(wait+wait/4, 4*awaitEvery) // Each poll counts towards the session's rate limit.
		case reason.Allows(ca.RetryLater):
			wait = min(2*wait, 10*awaitEvery)
		default:
			return reply, err
		}
	}
	return nil, ctx.Err()
}

// Issue asks once for a certificate of key or, with a nil key, for a JWT.
func (c *Client) Issue(
	ctx context.Context, destination string, key crypto.PublicKey, options ...Option,
) (*pb.IssueResponse, error) {
	req := &pb.IssueRequest{Destination: destination}
	if key != nil {
		der, err := x509.MarshalPKIXPublicKey(key)
		if err != nil {
			return nil, err
		}
		req.Key = &pb.IssueRequest_PublicKey{PublicKey: der}
	}
	for _, option := range options {
		option(req)
	}
	return c.API.Issue(ctx, req)
}

// A renewal asks for one credential after another. While it cannot tell whether the CA has granted a
// request, it repeats that attempt, so that an outage loses no quota and no approval.
type renewal struct {
	client      *Client
	destination string
	options     []Option

	attempt string // "" once the CA has answered
}

// issue asks the CA once. Unless r.attempt is "", the caller must pass the same key as before.
func (r *renewal) issue(ctx context.Context, key crypto.PublicKey) (*pb.IssueResponse, error) {
	r.attempt = cmp.Or(r.attempt, rand.Text())
	withAttempt := func(req *pb.IssueRequest) { req.Attempt = r.attempt }
	reply, err := r.client.Issue(ctx, r.destination, key, append(slices.Clip(r.options), withAttempt)...)
	if err == nil || ca.ReasonOf(err).Refusal() {
		r.attempt = ""
	}
	return reply, err
}

// TLSConfig returns a configuration that presents a certificate for an x509
// destination, with a new key each time. It checks servers against the system's
// roots unless you set RootCAs. Keep it for as long as you use the destination:
// each configuration fetches its own certificates.
//
// It presents the same certificate on every connection until that expires, even one that
// used a single approval or a quota. To use such a certificate once, call [Client.Issue].
func (c *Client) TLSConfig(destination string, options ...Option) *tls.Config {
	var key crypto.Signer
	next := &renewal{client: c, destination: destination, options: options}
	fetch := func(ctx context.Context) (*tls.Certificate, renew.Term, error) {
		if next.attempt == "" {
			var err error
			if key, err = pemkey.GenerateP256(); err != nil {
				return nil, renew.Term{}, err
			}
		}
		reply, err := next.issue(ctx, key.Public())
		if err != nil {
			return nil, renew.Term{}, err
		}
		chain := reply.GetX509().GetChain()
		if len(chain) == 0 {
			return nil, renew.Term{}, ca.Errorf(ca.BadRequest, "%s is not an x509 destination", destination).
				WithHint("use SSHSigner or TokenSource for it")
		}
		leaf, err := x509.ParseCertificate(chain[0])
		return &tls.Certificate{Certificate: chain, PrivateKey: key, Leaf: leaf}, renew.TermOf(reply), err
	}
	cache := &renew.Cache[tls.Certificate]{Life: c.life, Fetch: fetch}
	return &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetClientCertificate: func(info *tls.CertificateRequestInfo) (*tls.Certificate, error) {
			return cache.Get(contextOf(info))
		},
	}
}

// contextOf returns the handshake's context. A caller other than crypto/tls may have no handshake.
func contextOf(info *tls.CertificateRequestInfo) context.Context {
	if info == nil || info.Context() == nil {
		return context.Background()
	}
	return info.Context()
}

// TokenSource returns a function that gives a current JWT for a jwt destination.
// It gives the same token until that expires, even one that used a single approval or a
// quota. Where each action needs a token of its own, call [Client.Issue].
func (c *Client) TokenSource(destination string, options ...Option) func(context.Context) (string, error) {
	next := &renewal{client: c, destination: destination, options: options}
	cache := &renew.Cache[string]{Life: c.life, Fetch: func(ctx context.Context) (*string, renew.Term, error) {
		reply, err := next.issue(ctx, nil)
		return new(reply.GetJwt()), renew.TermOf(reply), err
	}}
	return func(ctx context.Context) (string, error) {
		token, err := cache.Get(ctx)
		if err != nil {
			return "", err
		}
		return *token, nil
	}
}

// An SSHSigner is an [ssh.Signer] whose public key is a current certificate.
type SSHSigner struct {
	// key stays the same, so a renewal between PublicKey and Sign does no harm.
	key  ssh.Signer
	cert *renew.Cache[ssh.Certificate]
}

// SSHSigner returns a signer for an ssh destination. Keep it for as long as you
// use the destination: each signer fetches its own certificates.
//
// It logs in with the same certificate until that expires, even one that used a single
// approval or a quota. To use such a certificate once, call [Client.Issue].
func (c *Client) SSHSigner(destination string, options ...Option) (*SSHSigner, error) {
	key, err := pemkey.GenerateEd25519()
	if err != nil {
		return nil, err
	}
	signer, err := ssh.NewSignerFromSigner(key)
	if err != nil {
		return nil, err
	}
	next := &renewal{client: c, destination: destination, options: options}
	fetch := func(ctx context.Context) (*ssh.Certificate, renew.Term, error) {
		reply, err := next.issue(ctx, key.Public())
		if err != nil {
			return nil, renew.Term{}, err
		}
		if reply.GetSsh() == nil {
			return nil, renew.Term{}, ca.Errorf(ca.BadRequest, "%s is not an ssh destination", destination).
				WithHint("use TLSConfig or TokenSource for it")
		}
		cert, err := SSHCertificate(reply)
		return cert, renew.TermOf(reply), err
	}
	return &SSHSigner{key: signer, cert: &renew.Cache[ssh.Certificate]{Life: c.life, Fetch: fetch}}, nil
}

// SSHCertificate parses the certificate of a reply for an ssh destination.
func SSHCertificate(reply *pb.IssueResponse) (*ssh.Certificate, error) {
	key, err := ssh.ParsePublicKey(reply.GetSsh().GetCertificate())
	if err != nil {
		return nil, err
	}
	cert, ok := key.(*ssh.Certificate)
	if !ok {
		return nil, errors.New("the CA sent a key in place of a certificate")
	}
	return cert, nil
}

// Auth returns the signer as a way to log in. Prefer it to [ssh.PublicKeys],
// which has no way to tell you that the CA refused.
func (s *SSHSigner) Auth() ssh.AuthMethod {
	return ssh.PublicKeysCallback(func() ([]ssh.Signer, error) {
		_, err := s.cert.Get(context.Background())
		return []ssh.Signer{s}, err
	})
}

// PublicKey returns a current certificate or, if the CA gives none, the bare
// key, which no server knows.
func (s *SSHSigner) PublicKey() ssh.PublicKey {
	if cert, err := s.cert.Get(context.Background()); err == nil {
		return cert
	}
	return s.key.PublicKey()
}

// Sign implements [ssh.Signer].
func (s *SSHSigner) Sign(random io.Reader, data []byte) (*ssh.Signature, error) {
	if _, err := s.cert.Get(context.Background()); err != nil {
		return nil, err
	}
	return s.key.Sign(random, data)
}
