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
// enrolment token, an OIDC token does not say where the CA is or how to recognise it.
type Workload struct {
	Address string
	Pins    []string
	Token   string
}

// An enrollment is a request to enrol, with the CA's address and pins. Its token is an enrolment token or a workload's.
type enrollment struct {
	ca.Token

	request *pb.EnrollRequest
}

func parseEnrollment(token string) (enrollment, error) {
	t, err := ca.ParseToken(token)
	request := &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: t.Encode()}}
	return enrollment{Token: t, request: request}, err
}

func (w Workload) enrollment() enrollment {
	token := strings.TrimSpace(w.Token)
	return enrollment{
		Token:   ca.Token{Address: w.Address, Pins: w.Pins, Secret: token},
		request: &pb.EnrollRequest{Voucher: &pb.EnrollRequest_IdentityToken{IdentityToken: token}},
	}
}

// Enroll uses up an enrolment token and returns the session's client. The
// session's key exists only in this process.
func Enroll(ctx context.Context, token string) (*Client, error) {
	e, err := parseEnrollment(token)
	if err != nil {
		return nil, err
	}
	return e.enroll(ctx)
}

// EnrollHome uses up an enrolment token and keeps the new key in a home,
// for [Open] and the command line. Running it again with the same token succeeds.
func EnrollHome(ctx context.Context, dir, token string) (*pb.EnrollResponse, error) {
	e, err := parseEnrollment(token)
	if err != nil {
		return nil, err
	}
	return e.enrollHome(ctx, dir)
}

// Enroll is [Enroll] for a workload. A workload's run gets only one session, so a
// process that may be restarted should use a home.
func (w Workload) Enroll(ctx context.Context) (*Client, error) { return w.enrollment().enroll(ctx) }

// EnrollHome is [EnrollHome] for a workload. Running it again succeeds with any token of the same run.
func (w Workload) EnrollHome(ctx context.Context, dir string) (*pb.EnrollResponse, error) {
	if c, err := Open(dir); err == nil {
		defer c.Close()
		// If the home already has a session at this CA, its key is tried first: the session may be this run's.
		status, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{})
		hasSession := err == nil && status.GetSession() != nil && c.address == w.Address
		if hasSession {
			if reply, err := c.API.Enroll(ctx, w.enrollment().request); ca.ReasonOf(err) != ca.KeyInUse {
				return reply, err
			}
		}
	}
	return w.enrollment().enrollHome(ctx, dir)
}

func (e enrollment) enroll(ctx context.Context) (*Client, error) {
	key, err := pemkey.GenerateP256()
	if err != nil {
		return nil, err
	}
	c, _, err := e.enrollKey(ctx, key)
	return c, err
}

func (e enrollment) enrollHome(ctx context.Context, dir string) (reply *pb.EnrollResponse, _ error) {
	h, err := home.Find(dir)
	if err != nil {
		return nil, err
	}
	err = h.Enroll(e.Token, func(key crypto.Signer) error {
		c, enrolled, err := e.enrollKey(ctx, key)
		if err != nil {
			return err
		}
		reply = enrolled
		return c.Close()
	})
	return reply, err
}

// enrollKey makes the call, and returns the client of the key that is now enrolled.
func (e enrollment) enrollKey(ctx context.Context, key crypto.Signer) (*Client, *pb.EnrollResponse, error) {
	c, err := New(e.Address, e.Pins, key)
	if err != nil {
		return nil, nil, err
	}
	reply, err := c.API.Enroll(ctx, e.request)
	if err != nil {
		_ = c.Close()
		return nil, nil, err
	}
	return c, reply, nil
}
