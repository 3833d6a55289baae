package e2e

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// memoryCap is in MiB. The race detector takes several times as much.
func memoryCap() int {
	build, _ := debug.ReadBuildInfo()
	if slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return 6 * 1024
	}
	return 1280
}

// underCaps tries a limit on a server of its own, which must then still serve.
func underCaps(t *testing.T, name, config string, try func(t *testing.T, d *deployment, bot home)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		d := initFiles(t)
		d.configure(t, config)
		bot, _ := d.serve(t).apply(t, simplePolicy(t)).agent(t, "bot")
		began := time.Now()
		try(t, d, bot)
		peak, took := int(Must(d.server.MiB("VmHWM"))(t)), time.Since(began)
		t.Logf("%d MiB at the peak, in %s", peak, took.Round(10*time.Millisecond))
		atMost(t, "MiB at the peak", peak, memoryCap())
		atMost(t, "the time taken", took, hangLimit)
		Eventually(t, "a credential", func() error { return issue(t, bot.client(t), "api") })
	})
}

func dialTCP(t *testing.T, address string) net.Conn {
	t.Helper()
	conn := Must(new(net.Dialer).DialContext(t.Context(), "tcp", address))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// hungUp reports whether the server closes conn within a time.
func hungUp(conn net.Conn, within time.Duration) bool {
	_ = conn.SetReadDeadline(time.Now().Add(within))
	_, err := io.Copy(io.Discard, conn)
	timeout, _ := err.(net.Error) //nolint:errorlint // It is not wrapped.
	return timeout == nil || !timeout.Timeout()
}

func TestEachLimitHolds(t *testing.T) {
	t.Parallel()
	underCaps(t, "message size", "", func(t *testing.T, d *deployment, bot home) {
		t.Helper()
		_, err := bot.client(t).API.Issue(t.Context(), &pb.IssueRequest{Why: strings.Repeat("x", 50<<20)})
		FailsWith(t, err, ca.BadRequest, "too large")
		d.web(t).do(t, http.MethodPost, "/v1/Issue", http.Header{"Content-Type": {"application/json"}},
			make([]byte, 8<<20)).is(t, http.StatusBadRequest)
	})

	underCaps(t, "policy", "", func(t *testing.T, d *deployment, _ home) {
		t.Helper()
		bomb := "a0: &a0 [x]\n"
		for i := range 20 {
			bomb += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
		}
		for want, source := range map[string]string{
			"larger than the limit": strings.Repeat("#", 4<<20+1), "aliases expanded": bomb,
			"nests deeper": strings.Repeat("[", 5000) + strings.Repeat("]", 5000),
		} {
			_, err := d.client(t).API.ApplyPolicy(t.Context(), &pb.ApplyPolicyRequest{Source: []byte(source)})
			FailsWith(t, err, ca.BadPolicy, want)
		}
	})

	underCaps(t, "connections and handshake time", "max_connections: 50", func(t *testing.T, d *deployment, bot home) {
		t.Helper()
		c := bot.client(t)
		Check(t, issue(t, c, "api"))
		first := dialTCP(t, d.address)
		for range 150 {
			dialTCP(t, d.address)
		}
		last := dialTCP(t, d.address)
		Equal(t, "the oldest silent one makes room", hungUp(first, Patience), true)
		Equal(t, "the newest is closed at once", hungUp(last, 100*time.Millisecond), false)
		Check(t, issue(t, c, "api"))
		Equal(t, "it is closed for having said nothing", hungUp(last, Patience), true)
	})

	underCaps(t, "streams", "", func(t *testing.T, d *deployment, bot home) {
		t.Helper()
		watchSession := func(conn *grpc.ClientConn) error {
			_, err := Must(pb.NewMayflyServiceClient(conn).
				WatchSession(t.Context(), &pb.WatchSessionRequest{}))(t).Recv()
			return err
		}
		full, other := d.dial(t, bot.identity()), d.dial(t, bot.identity())
		for range 256 {
			Check(t, watchSession(full))
		}
		FailsWith(t, rpcerror.FromStatus(watchSession(other)), ca.Overloaded, "256 streams")

		watchHealth := func() error {
			_, err := Must(healthpb.NewHealthClient(other).Watch(t.Context(), &healthpb.HealthCheckRequest{}))(t).Recv()
			return err
		}
		for range 4 {
			Check(t, watchHealth())
		}
		FailsWith(t, rpcerror.FromStatus(watchHealth()), ca.Overloaded, "4 health watches")

		health := healthpb.NewHealthClient(full)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := health.Check(ctx, &healthpb.HealthCheckRequest{})
		Equal(t, "one more", status.Code(err), codes.DeadlineExceeded)
	})

	underCaps(t, "requests that never end", "", func(t *testing.T, d *deployment, bot home) {
		t.Helper()
		silent := Must(d.dial(t).
			NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, pb.MayflyService_Issue_FullMethodName))(t)
		// 3 GiB are on offer.
		config, body := d.tlsConfig(t), make([]byte, 6<<20)
		var senders sync.WaitGroup
		for range 500 {
			tcp, _ := dialTCP(t, strings.TrimPrefix(d.url, "https://")).(*net.TCPConn)
			Check(t, tcp.SetWriteBuffer(64<<10)) // Or the kernel takes it all, and runs short for every other test.
			// Cheap handshakes, one at a time: this is a flood of bytes, and 500 at once would be one of CPU.
			conn := tls.Client(tcp, &tls.Config{
				RootCAs: config.RootCAs, ServerName: "localhost", CurvePreferences: []tls.CurveID{tls.CurveP256},
			})
			Check(t, conn.HandshakeContext(t.Context()))
			senders.Go(func() {
				_ = conn.SetDeadline(time.Now().Add(Patience))
				fmt.Fprintf(conn, "POST /v1/Issue HTTP/1.1\r\nHost: a\r\nContent-Type: application/json\r\n"+
					"Content-Length: %d\r\n\r\n", len(body)+1)
				_, _ = conn.Write(body)
			})
		}
		Check(t, issue(t, bot.client(t), "api"))
		senders.Wait()
		Equal(t, "the call that sent nothing", status.Code(silent.RecvMsg(&pb.IssueResponse{})), codes.Canceled)
	})

	underCaps(t, "unknown callers", "", func(t *testing.T, d *deployment, bot home) {
		t.Helper()
		stranger, _ := d.keygen(t)
		api, before := pb.NewMayflyServiceClient(d.dial(t, stranger.identity())), len(d.records(t))
		var limited *ca.Error
		for range 1000 {
			if _, err := api.GetStatus(t.Context(), &pb.GetStatusRequest{}); reasonOf(err) != ca.UnknownCaller {
				limited = rpcerror.FromStatus(err)
			}
		}
		FailsWith(t, limited, ca.RateLimited, "try again in 1s")
		Equal(t, "records", len(d.records(t)), before)
		bot.issue(t, "api") // From the same address.
	})

	underCaps(t, "a noisy session", "", func(t *testing.T, d *deployment, bot home) {
		t.Helper()
		policy := replaced(t, simplePolicy(t), "agents: {", "agents: {noisy: {}, ")
		policy = replaced(t, policy, "who: [bot]", "who: [bot, noisy]")
		noisy, _ := d.apply(t, policy).agent(t, "noisy")
		l, c := startLoad(t, noisy, 16, "api"), bot.client(t)
		l.await(t, 600)
		for range 50 {
			Check(t, issue(t, c, "api"))
		}
		l.stop()
		FailsWith(t, l.failures[0], ca.RateLimited)
		Equal(t, "it is told when to ask again", ca.AsError(l.failures[0]).RetryAfter, 1)
	})
}

func TestOverloadIsShedAtOnceAndSparesOperators(t *testing.T) {
	t.Parallel()
	stores := StartStores(t, "")
	url := stores.URL(t)
	d := initFiles(t, "--store", url).serve(t).apply(t, `
destinations: {crm: {kind: jwt, audience: a}}
agents: {bot: {rate_limit: 100000/s}}
grants: [{name: g, who: bot, what: crm}]`)
	bot, _ := d.agent(t, "bot")
	bot.issue(t, "crm")
	otherHome, _ := d.agent(t, "bot")
	other := otherHome.client(t)
	var apis []pb.MayflyServiceClient
	for range 20 {
		apis = append(apis, pb.NewMayflyServiceClient(d.dial(t, bot.identity())))
		Must(apis[len(apis)-1].GetStatus(t.Context(), &pb.GetStatusRequest{}))(t)
	}
	// While the head is locked, every call waits for its commit.
	_, schema, _ := strings.Cut(url, "search_path=")
	lock := Command("psql", "-XAt", "-h", stores.Dir, "-p", strconv.Itoa(stores.Port), "-U", "postgres")
	statements := Must(lock.StdinPipe())(t)
	fmt.Fprintf(statements, "BEGIN; SELECT 'locked' FROM %s.head FOR UPDATE;\n", schema)
	awaitOutput(t, Start(t, lock), "locked")
	const calls, taken = 20 * 250, 2048 // One key gets half of the calls under way.
	answers := make(chan error, calls)
	for i := range calls {
		go func() {
			// A refusal takes a commit, and no signing.
			_, err := apis[i%len(apis)].Issue(t.Context(), &pb.IssueRequest{Destination: "other"})
			answers <- err
		}()
	}
	shed := rpcerror.FromStatus(<-answers)
	FailsWith(t, shed, ca.Overloaded, "try again in 1s")
	Equal(t, "the hint for programs", shed.RetryAfter, 1)
	d.run(t, "session", "list").ok(t)
	Must(other.API.ListDestinations(t.Context(), &pb.ListDestinationsRequest{}))(t)
	Check(t, statements.Close())
	reasons := map[ca.Reason]int{}
	for range calls - 1 {
		reasons[reasonOf(<-answers)]++
	}
	answered := reasons[ca.NotGranted] + reasons[ca.StoreUnavailable]
	atLeast(t, fmt.Sprint("calls that were answered, among ", reasons), answered, taken)
	bot.issue(t, "crm")
}
