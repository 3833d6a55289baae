package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	"github.com/mayfly-ca/mayfly/internal/server/api"
	"github.com/mayfly-ca/mayfly/internal/server/authn"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/store"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A release is a copy of the deployment in testdata/v1, and today's CA serving it.
// The CA's clock stands at the moment of saving, so that nothing has expired.
type release struct {
	dir, location string
	now           time.Time
	issuer        *Issuer // Its key stands in for that of the OIDC issuer.

	authority *engine.CA
	address   string
	stop      func()
}

// copyRelease copies the files, and uses the SQLite database.
func copyRelease(t *testing.T) *release {
	t.Helper()
	r := &release{dir: Dir(t), issuer: &Issuer{URL: "https://issuer.example"}}
	Check(t, os.CopyFS(r.dir, os.DirFS(top+"/testdata/v1")))
	r.location = filepath.Join(r.dir, "mayfly.db")
	// Git does not keep permissions.
	Check(t, os.Chmod(filepath.Join(r.dir, "keys"), 0o700))
	for _, pattern := range []string{"keys/*", "homes/*/*", "*.secret", "*.db"} {
		for _, file := range Must(filepath.Glob(filepath.Join(r.dir, pattern)))(t) {
			Check(t, os.Chmod(file, 0o600))
		}
	}
	r.now = Must(time.Parse(time.RFC3339, r.saved(t, "time")))(t)
	r.issuer.NewKey(t)
	Write(t, r.dir, "jwks.json", *r.issuer.JWKS.Load())
	return r
}

// usePostgres loads the dump into a new server, and uses that in place of SQLite.
func (r *release) usePostgres(t *testing.T) {
	t.Helper()
	server := NewPostgres(t)
	server.Start(t, "", "host all mayfly 127.0.0.1/32 trust", "mayfly")
	server.SQL(t, "CREATE DATABASE mayfly OWNER mayfly")
	r.location = fmt.Sprintf("postgres://mayfly@%s/mayfly", server.Address)
	dump := filepath.Join(r.dir, "postgres.sql")
	Must(Run(Command("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, r.location)))(t)
}

func (r *release) saved(t *testing.T, name string) string {
	t.Helper()
	return strings.TrimSpace(Read(t, r.dir, "saved", name))
}

// load parses a reply that was saved as JSON.
func (r *release) load(t *testing.T, name string, reply proto.Message) {
	t.Helper()
	Check(t, protojson.Unmarshal([]byte(r.saved(t, name+".json")), reply))
}

func (r *release) credential(t *testing.T, name string) *pb.IssueResponse {
	t.Helper()
	reply := &pb.IssueResponse{}
	r.load(t, name, reply)
	return reply
}

func (r *release) session(t *testing.T, home string) *pb.Session {
	t.Helper()
	reply := &pb.EnrollResponse{}
	r.load(t, home+".session", reply)
	return reply.GetSession()
}

func (r *release) clock() time.Time { return r.now }

// start opens the CA and serves its gRPC API.
func (r *release) start(t *testing.T) error {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	cfg := Must(config.Load(filepath.Join(r.dir, "mayfly.yaml")))(t)
	prod := Must(environment.Open(ctx, "prod", cfg.Environments["prod"], nil, nil))(t)
	corp := Must(authn.NewIssuer(ctx, cfg.Issuers[0]))(t)
	db := Must(store.Open(ctx, r.location))(t)
	folder := Must(filekeys.Open(cfg.KeyFolder))(t)
	authority, err := engine.Open(ctx, engine.Config{
		Store:          db,
		Shared:         store.IsPostgres(r.location),
		Keys:           folder,
		Witnesses:      folder,
		ParsePolicy:    policyfile.Stored,
		PolicyFeatures: policyfile.Features(),
		TrustDomain:    cfg.TrustDomain,
		Address:        cfg.Address,
		URL:            cfg.URL(),
		Operators:      cfg.Operators,
		Environments:   map[string]engine.Environment{"prod": prod.ForCA()},
		Now:            r.clock,
	})
	if err != nil {
		Check(t, db.Close())
		return err
	}
	server, _ := api.New(authority, api.Options{
		Policy:       cfg.PolicyOptions(),
		Tokens:       &authn.Verifier{Audiences: cfg.Addresses, Issuers: []*authn.Issuer{corp}},
		Environments: map[string]*environment.Environment{"prod": prod},
		Log:          slog.New(slog.DiscardHandler),
	})
	var running sync.WaitGroup
	running.Go(func() { authority.Run(ctx) })
	r.authority = authority
	listener := Must(new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0"))(t)
	r.address = listener.Addr().String()
	go func() { _ = server.Serve(api.NewListener(listener, 100)) }()
	r.stop = sync.OnceFunc(func() {
		cancel()
		server.Stop()
		running.Wait()
		Check(t, db.Close())
	})
	t.Cleanup(r.stop)
	return nil
}

// client returns the client of a home. Its connection checks the CA's certificate by the CA's clock.
func (r *release) client(t *testing.T, name string) *client.Client {
	t.Helper()
	dir := filepath.Join(r.dir, "homes", name)
	identity := filepath.Join(dir, "identity.pem")
	roots, _ := r.authority.Roots()
	transport := credentials.NewTLS(&tls.Config{
		Certificates: []tls.Certificate{Must(tls.LoadX509KeyPair(identity, identity))(t)},
		RootCAs:      Pool(t, roots),
		Time:         r.clock,
	})
	conn := Must(grpc.NewClient("passthrough:///"+r.address,
		grpc.WithTransportCredentials(transport), grpc.WithUnaryInterceptor(decodeRefusal)))(t)
	t.Cleanup(func() { _ = conn.Close() })
	c := home(dir).client(t)
	c.API = pb.NewMayflyServiceClient(conn)
	return c
}

func decodeRefusal(
	ctx context.Context, method string, req, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, req, reply, conn, options...)
	if err == nil {
		return nil
	}
	if refusal := rpcerror.FromStatus(err); refusal != nil {
		return refusal
	}
	return err
}

// issue asks as a home, for the saved public key unless the destination takes a JWT.
// Params are names and values in turn.
func (r *release) issue(t *testing.T, home, destination, attempt string, params ...string) (*pb.IssueResponse, error) {
	t.Helper()
	req := &pb.IssueRequest{Destination: destination, Attempt: attempt, Params: map[string]string{}}
	for i := 0; i < len(params); i += 2 {
		req.Params[params[i]] = params[i+1]
	}
	if destination != "crm" && destination != "bank" {
		req.Key = &pb.IssueRequest_PublicKey{PublicKey: []byte(Read(t, r.dir, "saved", "public.der"))}
	}
	return r.client(t, home).API.Issue(t.Context(), req)
}

// refuses checks the reason for which a request is refused, and returns the id of any approval that it names.
func (r *release) refuses(t *testing.T, reason ca.Reason, home, destination string, params ...string) string {
	t.Helper()
	_, err := r.issue(t, home, destination, "", params...)
	FailsWith(t, err, reason)
	return ca.AsError(err).Approval
}
