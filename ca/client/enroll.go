package client

import (
	"context"
	"crypto"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/home"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A Workload is a pod or a CI run, with the token of its OIDC issuer. Unlike an
// enrolment token, that does not say where the CA is or how to recognise it.
type Workload struct {
	Address string
	Pins    []string
	Token   string
}

// A voucher is either sort of token.
type voucher struct {
	ca.Token

	request *pb.EnrollRequest
}

func parseVoucher(token string) (voucher, error) {
	t, err := ca.ParseToken(token)
	return voucher{t, &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: t.Encode()}}}, err
}

func (w Workload) voucher() voucher {
	token := strings.TrimSpace(w.Token)
	return voucher{ca.Token{Address: w.Address, Pins: w.Pins, Secret: token}, &pb.EnrollRequest{Voucher: &pb.EnrollRequest_IdentityToken{IdentityToken: token}}}
}

// Enroll spends an enrolment token and returns the session's client. The
// session's key exists only in this process.
func Enroll(ctx context.Context, token string) (*Client, error) {
	v, err := parseVoucher(token)
	if err != nil {
		return nil, err
	}
	return v.enroll(ctx)
}

// EnrollHome spends an enrolment token and keeps the new key in a home,
// for [Open] and the command line. Running it again with the same token succeeds.
func EnrollHome(ctx context.Context, dir, token string) (*pb.EnrollResponse, error) {
	v, err := parseVoucher(token)
	if err != nil {
		return nil, err
	}
	return v.enrollHome(ctx, dir)
}

// Enroll is [Enroll] for a workload. Its run gets no second session, so a
// process that may be restarted should use a home.
func (w Workload) Enroll(ctx context.Context) (*Client, error) { return w.voucher().enroll(ctx) }

// EnrollHome is [EnrollHome] for a workload. Running it again succeeds with any token of the same run.
func (w Workload) EnrollHome(ctx context.Context, dir string) (*pb.EnrollResponse, error) {
	if c, err := Open(dir); err == nil {
		defer c.Close()
		if status, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{}); err == nil && status.GetSession() != nil && c.address == w.Address {
			if reply, err := c.API.Enroll(ctx, w.voucher().request); ca.ReasonOf(err) != ca.KeyInUse {
				return reply, err
			}
		}
	}
	return w.voucher().enrollHome(ctx, dir)
}

func (v voucher) enroll(ctx context.Context) (*Client, error) {
	key, err := pemkey.GenerateP256()
	if err != nil {
		return nil, err
	}
	c, _, err := v.spend(ctx, key)
	return c, err
}

func (v voucher) enrollHome(ctx context.Context, dir string) (reply *pb.EnrollResponse, _ error) {
	h, err := home.Find(dir)
	if err != nil {
		return nil, err
	}
	err = h.Enroll(v.Token, func(key crypto.Signer) error {
		c, enrolled, err := v.spend(ctx, key)
		if err != nil {
			return err
		}
		reply = enrolled
		return c.Close()
	})
	return reply, err
}

func (v voucher) spend(ctx context.Context, key crypto.Signer) (*Client, *pb.EnrollResponse, error) {
	c, err := New(v.Address, v.Pins, key)
	if err != nil {
		return nil, nil, err
	}
	reply, err := c.API.Enroll(ctx, v.request)
	if err != nil {
		_ = c.Close()
		return nil, nil, err
	}
	return c, reply, nil
}
