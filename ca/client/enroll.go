package client

import (
	"context"
	"crypto"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/pemkey"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	enrollTries = 3
	enrollPause = 300 * time.Millisecond
)

// Enroll spends an enrolment token and returns the session's client. The
// session's key exists only in this process.
func Enroll(ctx context.Context, token string) (*Client, error) {
	t, err := ca.ParseToken(token)
	if err != nil {
		return nil, err
	}
	key, err := pemkey.Generate(ca.P256)
	if err != nil {
		return nil, err
	}
	c, _, err := spend(ctx, t, key)
	return c, err
}

// EnrollHome spends an enrolment token and keeps the session's key in a home,
// for [Open] and the command line. Running it again with the same token succeeds.
func EnrollHome(ctx context.Context, dir, token string) (*pb.Session, error) {
	t, err := ca.ParseToken(token)
	if err != nil {
		return nil, err
	}
	h, err := home.Find(dir)
	if err != nil {
		return nil, err
	}
	var session *pb.Session
	err = h.Enroll(t, func(key crypto.Signer) error {
		c, enrolled, err := spend(ctx, t, key)
		if err != nil {
			return err
		}
		session = enrolled
		return c.Close()
	})
	return session, err
}

// spend tries more than once: if a reply was lost, only this key can still use the token.
func spend(ctx context.Context, t ca.Token, key crypto.Signer) (*Client, *pb.Session, error) {
	c, err := New(t.Address, t.Pins, key)
	if err != nil {
		return nil, nil, err
	}
	for try := 1; ; try++ {
		reply, err := c.API.Enroll(ctx, &pb.EnrollRequest{Token: t.Encode()})
		if err == nil {
			return c, reply.GetSession(), nil
		}
		if reason := ca.ReasonOf(err); try < enrollTries && (reason == ca.Unreachable || reason == ca.StoreUnavailable) {
			select {
			case <-time.After(enrollPause):
				continue
			case <-ctx.Done():
			}
		}
		_ = c.Close()
		return nil, nil, err
	}
}
