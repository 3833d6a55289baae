// Package client gets credentials from a Mayfly CA.
//
// An agent calls [Enroll] with the token that it was started with, or [Open] on
// a home that `mayfly enroll` filled. [Client.TLSConfig], [Client.SSHSigner] and
// [Client.TokenSource] then fetch a credential on first use, and keep it fresh while it is used.
// Their keys never leave memory.
//
// Control planes and operators call [Open] and use [Client.API].
//
// A failed call returns a [*ca.Error]; switch on [ca.ReasonOf].
package client

import (
	"context"
	"crypto"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/protocol/bearer"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	connectTimeout = 5 * time.Second
	maxReply       = 64 << 20
)

// A Client is one caller's connection to a CA. It is safe for concurrent use.
type Client struct {
	// API is the whole service.
	API pb.MayflyServiceClient
	// IdentityToken, if it is set before the first call, returns the OIDC token
	// that each call is made with, in place of the client's key.
	IdentityToken func() (string, error)

	address  string
	key      crypto.Signer
	pins     atomic.Pointer[[]string]
	home     home.Dir // "" if it has none
	position position
	servers  []*server
	current  atomic.Int64    // the one that last served
	life     context.Context //nolint:containedctx // It ends renewals at Close.
	end      context.CancelFunc
}

// New returns a client that proves key to the CA at address, and talks to no
// server but one whose root has one of the pins. It connects on first use. For
// replicas, address is several with commas between: it picks one, and fails over.
func New(address string, pins []string, key crypto.Signer) (*Client, error) {
	return newClient(address, pins, key, false)
}

// newClient can name the key in each handshake, in the clear; see [pb.KeyHint].
func newClient(address string, pins []string, key crypto.Signer, nameKey bool) (*Client, error) {
	var protocols []string
	if nameKey {
		der, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			return nil, err
		}
		protocols = []string{pb.KeyHint + ca.Fingerprint(der)}
	}
	cert, err := home.Certificate(key)
	if err != nil {
		return nil, err
	}
	c := &Client{address: address, key: key}
	c.pins.Store(&pins)
	for one := range strings.SplitSeq(address, ",") {
		s := &server{address: one}
		if s.ClientConn, err = c.connect(s, cert, protocols); err != nil {
			return nil, err
		}
		c.servers = append(c.servers, s)
	}
	c.current.Store(rand.Int64N(int64(len(c.servers)))) //nolint:gosec // It only spreads the load.
	c.API = pb.NewMayflyServiceClient(failover{c})
	c.life, c.end = context.WithCancel(context.Background())
	return c, nil
}

func (c *Client) connect(s *server, cert []byte, protocols []string) (*grpc.ClientConn, error) {
	return grpc.NewClient("passthrough:///"+s.address,
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{
			MinVersion:         tls.VersionTLS13,
			NextProtos:         protocols,
			Certificates:       []tls.Certificate{{Certificate: [][]byte{cert}, PrivateKey: c.key}},
			InsecureSkipVerify: true, //nolint:gosec // VerifyConnection checks the chain against the pins instead.
			VerifyConnection: func(state tls.ConnectionState) error {
				err := c.verify(state)
				// A certificate that is only out of date speaks of a clock, not of a stranger.
				invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
				s.stranger.Store(err != nil && (!isInvalid || invalid.Reason != x509.Expired))
				return err
			},
		})),
		// Credentials last minutes, so a CA that is back must be found within a second or so.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: connectTimeout,
		}),
		// A server that has frozen in the middle of a call is given up.
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: connectTimeout}),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxReply)),
		grpc.WithStaticStreamWindowSize(1<<20),
		grpc.WithStaticConnWindowSize(1<<20),
	)
}

// Open returns the client of a home. An empty dir means $MAYFLY_HOME or else
// the default home, as on the command line.
func Open(dir string) (*Client, error) {
	h, err := home.Find(dir)
	if err != nil {
		return nil, err
	}
	key, err := h.Key()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s is not a Mayfly home; name one with --home or MAYFLY_HOME, or make one with `mayfly enroll` or `mayfly keygen`", h)
	} else if err != nil {
		return nil, err
	}
	server, err := h.Server()
	if err != nil {
		return nil, err
	}
	if server.Address == "" || len(server.Pins) == 0 {
		return nil, fmt.Errorf("the home %s does not know its CA yet; start `mayfly serve` if this is a new deployment's operator, or else run `mayfly keygen --address ADDRESS --pin PIN`", h)
	}
	mayBeOperator := server.Enrolment == ""
	c, err := newClient(server.Address, server.Pins, key, mayBeOperator)
	if err == nil {
		c.home = h
		c.position.latest = h.Position()
		c.position.saved = c.position.latest
	}
	return c, err
}

// Bearer returns a token by which a program that cannot present a certificate
// makes one call as this client, within a minute.
func (c *Client) Bearer() (string, error) {
	return bearer.Sign(c.key, c.servers[0].address, time.Now())
}

// Close ends the connection and all renewals.
func (c *Client) Close() (err error) {
	c.end()
	for _, s := range c.servers {
		err = errors.Join(err, s.Close())
	}
	return err
}

func (c *Client) authorize(ctx context.Context) (context.Context, error) {
	if c.IdentityToken == nil {
		return ctx, nil
	}
	token, err := c.IdentityToken()
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), err
}

// explain gives gRPC's own failures a reason too.
func (s *server) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if e := rpcerror.FromStatus(err); e != nil {
		return e
	}
	switch said := status.Convert(err); {
	case said.Code() == codes.Unavailable && s.stranger.Load():
		return ca.Errorf(ca.PinMismatch, "the server at %s is not the CA that this caller has pinned, and was sent nothing", s.address).
			WithHint("check the address; if the CA's root was replaced, get its pin from an operator's `mayfly status` and run `mayfly keygen --pin PIN` on this home").WithCause(err)
	case said.Code() == codes.DeadlineExceeded:
		return ca.Errorf(ca.Unreachable, "no answer from the CA at %s in time", s.address).
			WithHint("check the way there; if it runs, `mayfly status` shows whether its database is slow").WithCause(errors.Join(err, ctx.Err()))
	case said.Code() == codes.Unavailable, said.Code() == codes.Canceled:
		return ca.Errorf(ca.Unreachable, "no answer from the CA at %s: %s", s.address, said.Message()).
			WithHint("check that `mayfly serve` or `mayfly dev` runs there").WithCause(errors.Join(err, ctx.Err()))
	case said.Code() == codes.ResourceExhausted:
		return ca.Errorf(ca.BadRequest, "the request is too large: %s", said.Message()).WithHint("send less than 4 MiB").WithCause(err)
	default:
		return ca.Errorf(ca.Internal, "the call failed: %s", said.Message()).WithHint("check that all text is UTF-8, and that the CA is as new as this client").WithCause(err)
	}
}
