// Package client gets credentials from a Mayfly CA.
//
// An agent calls [Enroll] with the token that it was started with, or [Open] on
// a home that `mayfly enroll` filled. [Client.TLSConfig], [Client.SSHSigner] and
// [Client.TokenSource] then fetch a credential on first use, and keep it fresh while it is used.
// Their keys never leave memory.
//
// Control planes and operators call [Open] and use [Client.API]. A destination's server calls [Client.Guard].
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
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/protocol/bearer"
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
	home     home.Dir // "" if the client has no home
	position position
	servers  []*server
	current  atomic.Int64    // the index of the server that last answered
	life     context.Context //nolint:containedctx // It ends renewals at Close.
	end      context.CancelFunc
}

// New returns a client that authenticates with key to the CA at address. It talks only to a server
// whose root matches one of the pins, and connects on first use. For replicas, give several addresses
// separated by commas: the client picks one, and fails over to the others.
func New(address string, pins []string, key crypto.Signer) (*Client, error) {
	return newClient(address, pins, key, false)
}

// newClient is [New]. With sendKeyHint, each handshake has the key's fingerprint in the clear; see [pb.KeyHint].
func newClient(address string, pins []string, key crypto.Signer, sendKeyHint bool) (*Client, error) {
	var protocols []string
	if sendKeyHint {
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
				// A certificate that is only out of date points to a wrong clock, not to a wrong server.
				invalid, isInvalid := errors.AsType[x509.CertificateInvalidError](err)
				outOfDate := isInvalid && invalid.Reason == x509.Expired
				s.pinMismatch.Store(err != nil && !outOfDate)
				return err
			},
		})),
		// Credentials last minutes, so a CA that is back must be found within a second or so.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff: backoff.Config{
				BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second,
			},
			MinConnectTimeout: connectTimeout,
		}),
		// Keepalives end a call whose server has frozen.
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
		return nil, fmt.Errorf("%s is not a Mayfly home; name one with --home or MAYFLY_HOME, "+
			"or make one with `mayfly enroll` or `mayfly keygen`", h)
	} else if err != nil {
		return nil, err
	}
	server, err := h.Server()
	if err != nil {
		return nil, err
	}
	if server.Address == "" || len(server.Pins) == 0 {
		return nil, fmt.Errorf("the home %s does not know its CA yet; "+
			"start `mayfly serve` if this is a new deployment's operator, "+
			"or else run `mayfly keygen --address ADDRESS --pin PIN`", h)
	}
	mayBeOperator := server.Enrolment == ""
	c, err := newClient(server.Address, server.Pins, key, mayBeOperator)
	if err != nil {
		return nil, err
	}
	c.home = h
	c.position.latest = h.Position()
	c.position.saved = c.position.latest
	return c, nil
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

// authorize adds the OIDC token, if the client has one, to the metadata of a call.
func (c *Client) authorize(ctx context.Context) (context.Context, error) {
	if c.IdentityToken == nil {
		return ctx, nil
	}
	token, err := c.IdentityToken()
	return metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token), err
}
