package client

import (
	"context"
	"crypto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/pemkey"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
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

// EnrollHome spends an enrolment token and keeps the new key in a home,
// for [Open] and the command line. Running it again with the same token succeeds.
func EnrollHome(ctx context.Context, dir, token string) (*pb.EnrollResponse, error) {
	t, err := ca.ParseToken(token)
	if err != nil {
		return nil, err
	}
	h, err := home.Find(dir)
	if err != nil {
		return nil, err
	}
	var reply *pb.EnrollResponse
	err = h.Enroll(t, func(key crypto.Signer) error {
		c, enrolled, err := spend(ctx, t, key)
		if err != nil {
			return err
		}
		reply = enrolled
		return c.Close()
	})
	return reply, err
}

func spend(ctx context.Context, t ca.Token, key crypto.Signer) (*Client, *pb.EnrollResponse, error) {
	c, err := New(t.Address, t.Pins, key)
	if err != nil {
		return nil, nil, err
	}
	// If a reply is lost, only this key can still use the token.
	reply, err := persist(ctx, c.API.Enroll, &pb.EnrollRequest{Token: t.Encode()})
	if err != nil {
		_ = c.Close()
		return nil, nil, err
	}
	return c, reply, nil
}
