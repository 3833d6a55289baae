package e2e

import (
	"crypto/tls"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	_ "modernc.org/sqlite" // To break the database from outside.

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// tlsConfig trusts the CA, and presents a certificate and key from files if given.
func (d *deployment) tlsConfig(t *testing.T, files ...string) *tls.Config {
	t.Helper()
	config := &tls.Config{RootCAs: Pool(t, d.run(t, "trust", "--ca").ok(t))}
	if len(files) > 0 {
		config.Certificates = []tls.Certificate{Must(tls.LoadX509KeyPair(files[0], files[len(files)-1]))(t)}
	}
	return config
}

// dial connects as any gRPC program would.
func (d *deployment) dial(t *testing.T, files ...string) *grpc.ClientConn {
	t.Helper()
	conn := Must(grpc.NewClient(d.address,
		grpc.WithTransportCredentials(credentials.NewTLS(d.tlsConfig(t, files...)))))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// reasonOf returns that of an error which came straight from gRPC.
func reasonOf(err error) ca.Reason {
	if e := rpcerror.FromStatus(err); e != nil {
		return e.Reason
	}
	return ca.ReasonOf(err)
}

func (h home) identity() string { return filepath.Join(string(h), "identity.pem") }

func wantHealth(t *testing.T, d *deployment, want string) {
	t.Helper()
	reply := Must(healthpb.NewHealthClient(d.dial(t)).Check(t.Context(), &healthpb.HealthCheckRequest{}))(t)
	if got := reply.GetStatus().String(); got != want {
		t.Fatalf("health is %s, want %s", got, want)
	}
}

// keygen makes a home that knows the CA, and returns it with its public key.
func (d *deployment) keygen(t *testing.T) (home, string) {
	t.Helper()
	h, pins := home(Dir(t)), decode[struct{ Pins []string }](t, d.run(t, "trust", "--ca", "--json").ok(t)).Pins
	return h, strings.TrimSpace(h.run(t, "keygen", "--address", d.address, "--pin", strings.Join(pins, ",")).ok(t))
}

func TestEachMethodIsHeldToItsRoles(t *testing.T) {
	t.Parallel()
	d := initFiles(t)
	d.configure(t, "environments: {prod: {secrets: [{env: SECRET}]}}")
	d.serve(t, "SECRET="+secretA)
	plane, key := d.keygen(t)
	stranger, _ := d.keygen(t)
	approver, approverKey := d.keygen(t)
	d.apply(t, simplePolicy(t)+"control_planes: {worker: {key: "+key+", agents: [bot]}}\n"+
		"approvers: {finance: {key: "+approverKey+"}}")
	agent, _ := d.agent(t, "bot")
	credential := agent.issue(t, "api")

	for name, c := range map[string]struct {
		files []string
		may   string
	}{
		"operator": {
			[]string{d.identity()},
			"GetStatus StartSession ListSessions EndSession VerifyWebhook GetSession GetTrust ApplyPolicy " +
				"Explain ListRoutes CountRecords ListApprovals ListRecords GetCheckpoint PruneLedger Rotate " +
				"ListAuthorities Revoke AddGuard ListGuards RemoveGuard",
		},
		"guard": {
			[]string{d.guardHome(t, "api", "a.test").identity()},
			"GetStatus Acknowledge IssueHostCertificate StartCommand EndCommand",
		},
		"control plane":  {[]string{plane.identity()}, "GetStatus StartSession ListSessions EndSession VerifyWebhook"},
		"approver":       {[]string{approver.identity()}, "GetStatus ListApprovals Approve Deny"},
		"agent":          {[]string{agent.identity()}, "GetStatus ListDestinations Issue"},
		"unknown key":    {[]string{stranger.identity()}, ""},
		"no certificate": {[]string{}, ""},
		"a destination's certificate": {
			[]string{filepath.Join(credential, "cert.pem"), filepath.Join(credential, "key.pem")}, "",
		},
	} {
		conn, w := d.dial(t, c.files...), d.web(t, c.files...)
		for _, method := range pb.MayflyService_ServiceDesc.Methods {
			err := conn.Invoke(t.Context(), "/mayfly.v1.MayflyService/"+method.MethodName, &emptypb.Empty{},
				&emptypb.Empty{})
			e := rpcerror.FromStatus(err)
			if err != nil && (e == nil || e.Reason == ca.Internal) {
				t.Fatalf("%s, %s: an error with no reason of its own: %v", name, method.MethodName, err)
			}
			Equal(t, name+", "+method.MethodName+" as JSON", w.call(t, method.MethodName, &emptypb.Empty{}).reason(t),
				reasonOf(err))
			turnedAway := err != nil &&
				(status.Code(err) == codes.Unauthenticated || strings.Contains(e.Message, "may not call"))
			if may := slices.Contains(strings.Fields(c.may), method.MethodName); may == turnedAway {
				t.Errorf("%s, %s: got %v", name, method.MethodName, err)
			}
		}
		_, err := Must(pb.NewMayflyServiceClient(conn).
			Follow(t.Context(), &pb.FollowRequest{Incremental: true}))(t).Recv()
		Equal(t, name+" may follow", err == nil, name == "guard")
		_, err = Must(pb.NewMayflyServiceClient(conn).WatchSession(t.Context(), &pb.WatchSessionRequest{}))(t).Recv()
		Equal(t, name+" may watch", err == nil, name == "agent")
		_, err = Must(pb.NewMayflyServiceClient(conn).ExportLedger(t.Context(), &pb.ExportLedgerRequest{}))(t).Recv()
		Equal(t, name+" may export", err == nil, name == "operator")
		if err := conn.Invoke(t.Context(), "mayfly.v1.MayflyService/ListRecords", &emptypb.Empty{},
			&emptypb.Empty{}); err == nil && name != "operator" {
			t.Errorf("%s read the ledger by leaving out the leading slash", name)
		}
	}
	if !slices.ContainsFunc(d.records(t, "--agent", "bot", "--outcome", "refused"), func(r record) bool {
		return r.Details["method"] == "ApplyPolicy"
	}) {
		t.Error("the agent's try at ApplyPolicy is not in the ledger")
	}
	d.run(t, "status").exits(t, 0, "UNKNOWN_CALLER=")
}

func TestGrpcurlWorks(t *testing.T) {
	t.Parallel()
	grpcurl := Program(t, "grpcurl")
	d := initFiles(t).serve(t)
	roots := Write(t, Dir(t), "ca.pem", d.run(t, "trust", "--ca").ok(t))
	call := func(args ...string) string {
		return Must(Run(Command(grpcurl, append([]string{"-cacert", roots}, args...)...)))(t)
	}
	Contains(t, call(d.address, "list"), "mayfly.v1.MayflyService")
	Contains(t, call(d.address, "grpc.health.v1.Health/Check"), `"NOT_SERVING"`)
	d.apply(t, simplePolicy(t))
	Contains(t, call(d.address, "grpc.health.v1.Health/Check"), `"SERVING"`)
	Contains(t, call("-cert", d.identity(), "-key", d.identity(), "-d", `{"agent": "bot"}`, d.address,
		"mayfly.v1.MayflyService/StartSession"), "mftok_")
}

func TestOneOfAHundredEnrolmentsWins(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	token := d.run(t, "session", "start", "bot").ok(t)
	parsed := Must(ca.ParseToken(token))(t)

	clients, results, start := make([]*client.Client, 100), make([]error, 100), make(chan struct{})
	var wg sync.WaitGroup
	for i := range clients {
		clients[i] = Must(client.New(parsed.Address, parsed.Pins, Must(pemkey.GenerateP256())(t)))(t)
		defer clients[i].Close()
		FailsWith(t, issue(t, clients[i], "api"), ca.UnknownCaller) // Connected, so that they really race.
		wg.Go(func() {
			<-start
			_, results[i] = clients[i].API.Enroll(t.Context(), &pb.EnrollRequest{
				Voucher: &pb.EnrollRequest_Token{Token: token},
			})
		})
	}
	close(start)
	wg.Wait()

	winners := 0
	for i, err := range results {
		if err != nil {
			FailsWith(t, err, ca.TokenUsed)
			FailsWith(t, issue(t, clients[i], "api"), ca.UnknownCaller)
			continue
		}
		winners++
		Check(t, issue(t, clients[i], "api"))
		// As after a lost reply.
		Must(clients[i].API.Enroll(t.Context(), &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: token}}))(t)
	}
	if winners != 1 {
		t.Fatalf("%d winners", winners)
	}
}

func TestATokenGoesOnlyToThePinnedCA(t *testing.T) {
	t.Parallel()
	d, other := initFiles(t).serve(t).apply(t, simplePolicy(t)), initFiles(t).serve(t).apply(t, simplePolicy(t))
	token := Must(ca.ParseToken(d.run(t, "session", "start", "bot").ok(t)))(t)
	token.Address = other.address
	_, err := client.Enroll(t.Context(), token.Encode())
	FailsWith(t, err, ca.PinMismatch)
	if failed := other.run(t, "status").ok(t); strings.Contains(failed, "TOKEN_INVALID") {
		t.Fatalf("the other server got the secret:\n%s", failed)
	}

	// Showing the pinned root is not enough: anyone can.
	impostor := NewServerCert(t, Dir(t)).Pair
	conn := Must((&tls.Dialer{
		Config: &tls.Config{RootCAs: Pool(t, d.run(t, "trust", "--ca").ok(t)), NextProtos: []string{"h2"}},
	}).DialContext(t.Context(), "tcp", d.address))(t)
	impostor.Certificate = append(impostor.Certificate, conn.(*tls.Conn).ConnectionState().PeerCertificates[1].Raw)
	Check(t, conn.Close())
	server := grpc.NewServer(grpc.Creds(credentials.NewServerTLSFromCert(&impostor)))
	defer server.Stop()
	token.Address = serveOnLoopback(t, server)
	_, err = client.Enroll(t.Context(), token.Encode())
	FailsWith(t, err, ca.PinMismatch)
}

func TestAnEndedSessionIsRefusedOnItsOpenConnection(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	agent, id := d.agent(t, "bot")
	sibling, _ := d.agent(t, "bot")
	c := agent.client(t)
	Check(t, issue(t, c, "api"))

	d.run(t, "session", "end", id).ok(t)
	FailsWith(t, issue(t, c, "api"), ca.SessionEnded)
	_, err := c.API.ListDestinations(t.Context(), &pb.ListDestinationsRequest{})
	FailsWith(t, err, ca.SessionEnded)
	sibling.issue(t, "api")

	d.crash(t)
	agent.run(t, "issue", "api", "--out", Dir(t)).exits(t, 3, "SESSION_ENDED")
	sibling.issue(t, "api")
}

func TestNothingLeavesWhileTheDatabaseFailsWrites(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, simplePolicy(t))
	agent, _ := d.agent(t, "bot")
	db := Must(sql.Open("sqlite", filepath.Join(d.dir, "mayfly.db")+"?_pragma=busy_timeout(5000)"))(t)
	defer db.Close()
	Must(db.ExecContext(t.Context(),
		"CREATE TRIGGER broken BEFORE UPDATE ON head BEGIN SELECT RAISE(ROLLBACK, 'the disk is on fire'); END"))(t)

	out := filepath.Join(Dir(t), "out")
	for _, destination := range []string{"api", "host", "secret-db"} { // Nor does a refusal.
		r := agent.run(t, "issue", destination, "--out", out).exits(t, 1, "STORE_UNAVAILABLE")
		if strings.Contains(r.stderr, "fire") {
			t.Errorf("the agent was shown the private cause:\n%s", r.stderr)
		}
	}
	if _, err := os.Stat(out); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("--out was touched: %v", err)
	}
	d.run(t, "status").exits(t, 1, "the disk is on fire")
	wantHealth(t, d, "NOT_SERVING")

	Must(db.ExecContext(t.Context(), "DROP TRIGGER broken"))(t)
	agent.issue(t, "api")
	if n := len(d.records(t, "--outcome", "issued")); n != 1 {
		t.Fatalf("%d certificates in the ledger, want 1", n)
	}
}
