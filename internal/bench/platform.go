package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"encoding/json"
	"path/filepath"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var webhookSecret = webhook.FormatSecret([]byte(rand.Text()))

// overJSON asks for X.509 certificates with a CSR over HTTP/1.1, which is how step-ca is called. All callers are one
// session.
func overJSON(bearer bool) func(TB) *target {
	return func(t TB) *target {
		d, home := deploy(t, setup{}, benchPolicy), Dir(t)
		Must(client.EnrollHome(t.Context(), home, d.token(t)))(t)
		agent := openHome(t, home)
		config := &tls.Config{
			RootCAs: Pool(t, Must(agent.API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t).GetCaRoots()),
		}
		if identity := filepath.Join(home, "identity.pem"); !bearer {
			config.Certificates = []tls.Certificate{Must(tls.LoadX509KeyPair(identity, identity))(t)}
		}
		roots := Pool(t, d.trust(t, "x509"))
		return &target{
			processes: d.processes,
			prepare: func(s *subject) any {
				p := post{body: Must(json.Marshal(object{"destination": "x509", "csr": s.csr}))(t)}
				if bearer {
					p.bearer = Must(agent.Bearer())(t)
				}
				return p
			},
			connect: func() call { return poster(t, d.url+"/v1/Issue", config) },
			verify: func(s *subject, reply any) error {
				var r pb.IssueResponse
				Check(t, protojson.Unmarshal(reply.([]byte), &r))
				d.recorded(t, r.GetSerial())
				return s.verifyX509(roots, r.GetX509().GetChain())
			},
		}
	}
}

func jwts(t TB) *target {
	d := deploy(t, setup{}, benchPolicy)
	var keys jose.JSONWebKeySet
	Check(t, json.Unmarshal([]byte(d.trust(t, "jwt")), &keys))
	return &target{
		processes: d.processes,
		prepare:   func(*subject) any { return &pb.IssueRequest{Destination: "jwt"} },
		connect:   d.connector(t),
		verify: func(_ *subject, reply any) error {
			var claims jwt.Claims
			err := Must(jwt.ParseSigned(reply.(*pb.IssueResponse).GetJwt(), []jose.SignatureAlgorithm{jose.ES256}))(t).
				Claims(&keys, &claims)
			d.recorded(t, claims.ID)
			return err
		},
	}
}

func webhooks(t TB) *target {
	d, secret := deploy(t, setup{fileKeys: true}, benchPolicy), Must(webhook.ParseSecret(webhookSecret))(t)
	body := []byte(`{"data": {"type": "session.status_idled", "id": "sesn_1"}, "more": "` +
		strings.Repeat("x", 954) + `"}`)
	return &target{
		processes: d.processes,
		prepare: func(*subject) any {
			w := Must(secret.Sign(rand.Text(), time.Now(), body))(t)
			return &pb.VerifyWebhookRequest{
				Environment: "bench", Id: w.ID, Timestamp: w.Timestamp, Signature: w.Signature, Body: w.Body,
			}
		},
		connect: func() call {
			c := openHome(t, d.home)
			return func(ctx context.Context, request any) (any, error) {
				return c.API.VerifyWebhook(ctx, request.(*pb.VerifyWebhookRequest))
			}
		},
		verify: func(_ *subject, reply any) error {
			Equal(t, "the event's subject", reply.(*pb.VerifyWebhookResponse).GetSubject(), "sesn_1")
			return nil
		},
	}
}

// emptyCalls calls the health service, which does no work, over mutual TLS.
func emptyCalls(t TB) *target {
	d := deploy(t, setup{fileKeys: true}, benchPolicy)
	status := Must(d.operator.API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t)
	identity := filepath.Join(d.home, "identity.pem")
	config := &tls.Config{
		RootCAs:      Pool(t, status.GetCaRoots()),
		Certificates: []tls.Certificate{Must(tls.LoadX509KeyPair(identity, identity))(t)},
	}
	return &target{
		processes: d.processes,
		prepare:   func(*subject) any { return nil },
		connect: func() call {
			health := healthpb.NewHealthClient(dialGRPC(t, status.GetAddress(), credentials.NewTLS(config)))
			return func(ctx context.Context, _ any) (any, error) {
				return health.Check(ctx, &healthpb.HealthCheckRequest{})
			}
		},
		verify: func(_ *subject, reply any) error {
			Equal(t, "health", reply.(*healthpb.HealthCheckResponse).GetStatus(), healthpb.HealthCheckResponse_SERVING)
			return nil
		},
	}
}

// dialGRPC sets fixed flow-control windows, as Mayfly's client does, which spares the server a ping for each call.
func dialGRPC(t TB, address string, transport credentials.TransportCredentials) *grpc.ClientConn {
	conn := Must(grpc.NewClient(address, grpc.WithTransportCredentials(transport),
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(1<<20)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}
