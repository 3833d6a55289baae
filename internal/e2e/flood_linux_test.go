package e2e

import (
	"bytes"
	"context"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	reflectionpb "google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/protocol/rpcerror"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// With -v and these flags, the tests in this file also serve as a measurement.
var (
	floodSize   = flag.Int("flood.connections", 24, "how many connections each flood opens")
	floodServer = flag.String("flood.server", "mayfly", "the program that is flooded")
)

// A flooded deployment has a hostile session and an honest one. Every caller comes from 127.0.0.1.
type flooded struct {
	*deployment

	hostile, honest home
	https, metrics  string
}

func startFlooded(t *testing.T, config string, initFlags ...string) *flooded {
	t.Helper()
	f := &flooded{deployment: initFiles(t, initFlags...)}
	f.https = strings.TrimPrefix(f.url, "https://")
	f.metrics, _ = Address(t)
	f.configure(t, "metrics: "+f.metrics+"\n"+config)
	f.server = Start(t, Command(*floodServer, "serve", "--config", f.config()))
	awaitOutput(t, f.server, "msg=serving")
	f.apply(t, `
destinations: {api: {kind: x509}}
agents: {hostile: {rate_limit: 100000/s}, honest: {}}
grants: [{name: all, who: [hostile, honest], what: api}]`)
	f.hostile, _ = f.agent(t, "hostile")
	f.honest, _ = f.agent(t, "honest")
	return f
}

func (f *flooded) goroutines(t *testing.T) int {
	t.Helper()
	monitor := web{"http://" + f.metrics, &http.Transport{DisableKeepAlives: true}}
	page := monitor.do(t, http.MethodGet, "/metrics", nil, nil)
	return Must(strconv.Atoi(regexp.MustCompile(`(?m)^go_goroutines (\d+)`).FindStringSubmatch(page.body)[1]))(t)
}

// stillServes checks that the honest session and the operator get through on new connections to both listeners.
func (f *flooded) stillServes(t *testing.T) {
	t.Helper()
	t.Logf("the server has held %.0f MiB at most", Must(f.server.MiB("VmHWM"))(t))
	began := time.Now()
	revoked := f.run(t, "revoke", "--agent", "hostile")
	t.Logf("revoke exited with %d after %s", revoked.status, time.Since(began).Round(time.Millisecond))
	revoked.ok(t)
	f.honest.issue(t, "api")
	request := &pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "honest"}}
	f.web(t, f.identity()).call(t, "Revoke", request).is(t, http.StatusOK)
}

// A burst is many copies of one HTTP/2 request, which are sent without waiting for a reply.
type burst struct {
	path        string
	request     proto.Message // nil for a request whose body never comes
	count       int
	neverReads  bool // whether the flow control window stays at zero
	contentType string
}

// frames returns all that a client sends on the connection. The last frame is a ping.
func (b burst) frames(t *testing.T) []byte {
	t.Helper()
	out := bytes.NewBufferString(http2.ClientPreface)
	framer := http2.NewFramer(out, nil)
	if b.neverReads {
		Check(t, framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize}))
	} else {
		Check(t, framer.WriteSettings())
		Check(t, framer.WriteWindowUpdate(0, 1<<30))
	}
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	headers := [][2]string{
		{":method", "POST"}, {":scheme", "https"}, {":authority", "localhost"}, {":path", b.path},
		{"content-type", b.contentType},
	}
	for i := range b.count {
		block.Reset()
		for _, header := range headers {
			Check(t, encoder.WriteField(hpack.HeaderField{Name: header[0], Value: header[1]}))
		}
		id := uint32(2*i + 1)
		frame := http2.HeadersFrameParam{StreamID: id, BlockFragment: block.Bytes(), EndHeaders: true}
		Check(t, framer.WriteHeaders(frame))
		if b.request != nil {
			message := Must(proto.Marshal(b.request))(t)
			Check(t, framer.WriteData(id, true, append([]byte{0, 0, 0, 0, byte(len(message))}, message...)))
		}
	}
	Check(t, framer.WritePing(false, [8]byte{}))
	return out.Bytes()
}

// send opens connections one after another, sends the burst on each, and leaves them open.
// The server may close any of them.
func (b burst) send(t *testing.T, address string, config *tls.Config, connections int) {
	t.Helper()
	config.ServerName, config.NextProtos = "localhost", []string{"h2"}
	config.CurvePreferences = []tls.CurveID{tls.CurveP256}
	frames := b.frames(t)
	for range connections {
		conn := tls.Client(dialTCP(t, address), config)
		_ = conn.SetDeadline(time.Now().Add(Patience))
		_, err := conn.Write(frames)
		// The answer to the ping shows that the server has read every request.
		for framer := http2.NewFramer(nil, conn); err == nil; {
			var frame http2.Frame
			frame, err = framer.ReadFrame()
			if ping, ok := frame.(*http2.PingFrame); ok && ping.IsAck() {
				break
			}
		}
		_ = conn.SetDeadline(time.Time{})
		go func() { _, _ = io.Copy(io.Discard, conn) }()
	}
}

const grpcType, jsonType = "application/grpc", "application/json"

func TestAFloodOfStreamsIsBounded(t *testing.T) {
	t.Parallel()
	for name, flood := range map[string]struct {
		burst

		withKey bool
		most    int // streams that may stay, beyond a few for each connection
	}{
		"health watches": {
			burst: burst{path: healthpb.Health_Watch_FullMethodName, request: &healthpb.HealthCheckRequest{}},
		},
		"reflection": {burst: burst{path: reflectionpb.ServerReflection_ServerReflectionInfo_FullMethodName}},
		"session watches": {
			burst:   burst{path: pb.MayflyService_WatchSession_FullMethodName, request: &pb.WatchSessionRequest{}},
			withKey: true, most: 256,
		},
		"calls with no body":   {burst: burst{path: pb.MayflyService_Issue_FullMethodName}, most: 2048},
		"unread HTTPS replies": {burst: burst{path: "/v1/GetStatus", neverReads: true}, most: 2048},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startFlooded(t, "")
			address, config := f.address, f.tlsConfig(t)
			flood.count, flood.contentType = 256, grpcType
			if strings.HasPrefix(flood.path, "/v1/") {
				address, flood.contentType = f.https, "text/plain"
			}
			if flood.withKey {
				config = f.tlsConfig(t, f.hostile.identity())
			}
			before := f.goroutines(t)
			flood.send(t, address, config, *floodSize)
			// Each stream that stays has a goroutine. Those that are refused may take a moment to end.
			// The wait must stay shorter than the server's own timeouts, which would end the others too.
			allowed := flood.most + 16**floodSize
			added := f.goroutines(t) - before
			for wait := time.Now().Add(5 * time.Second); added > allowed && time.Now().Before(wait); {
				time.Sleep(100 * time.Millisecond)
				added = f.goroutines(t) - before
			}
			if added > allowed {
				t.Errorf("the flood holds %d goroutines, want at most %d", added, allowed)
			}
			f.stillServes(t)
		})
	}
}

func TestAFloodOfConnectionsLeavesRoom(t *testing.T) {
	t.Parallel()
	most := 4 * *floodSize
	config := fmt.Sprint("max_connections: ", most)

	t.Run("one session", func(t *testing.T) {
		t.Parallel()
		f := startFlooded(t, config)
		established := f.honest.client(t)
		watch := Must(established.API.WatchSession(t.Context(), &pb.WatchSessionRequest{}))(t)
		Must(watch.Recv())(t)
		call := burst{path: pb.MayflyService_GetStatus_FullMethodName, request: &pb.GetStatusRequest{}, count: 1}
		call.contentType = grpcType
		call.send(t, f.address, f.tlsConfig(t, f.hostile.identity()), most+20)
		burst{}.send(t, f.https, f.tlsConfig(t, f.hostile.identity()), most+20)
		f.stillServes(t)
		Must(watch.Recv())(t) // The oldest connection of all was kept.
	})

	t.Run("silent strangers", func(t *testing.T) {
		t.Parallel()
		f := startFlooded(t, config)
		for range most + 20 {
			dialTCP(t, f.address)
			dialTCP(t, f.https)
		}
		f.stillServes(t)
	})
}

// The stranger has more connections than the server takes, and replaces each one that is closed.
func TestAFloodOfHandshakesLeavesRoom(t *testing.T) {
	t.Parallel()
	most := 4 * *floodSize
	f := startFlooded(t, fmt.Sprint("max_connections: ", most))
	// Sending one ClientHello again and again costs the stranger nothing.
	near, far := net.Pipe()
	go func() {
		_ = tls.Client(near, &tls.Config{ServerName: "localhost", NextProtos: []string{"h2"}}).
			HandshakeContext(t.Context())
	}()
	hello := make([]byte, 16<<10)
	hello = hello[:Must(far.Read(hello))(t)]
	Check(t, far.Close())

	ctx, stop := context.WithTimeout(t.Context(), 2*Patience)
	var started, running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for range most + most/2 {
		started.Add(1)
		running.Go(func() {
			done := sync.OnceFunc(started.Done)
			defer done()
			for ctx.Err() == nil {
				conn, err := new(net.Dialer).DialContext(ctx, "tcp", f.address)
				if err != nil {
					return
				}
				forget := context.AfterFunc(ctx, func() { _ = conn.Close() })
				_, _ = conn.Write(hello)
				done()
				_, _ = io.Copy(io.Discard, conn)
				forget()
				_ = conn.Close()
			}
		})
	}
	started.Wait()
	f.stillServes(t)
}

// Each call with an unknown key is looked up in the store, which the operator needs too.
func TestAFloodOfUnknownKeysLeavesTheStoreToOthers(t *testing.T) {
	t.Parallel()
	f := startFlooded(t, "", "--store", StartStores(t, "").URL(t))
	stranger, _ := f.keygen(t)
	config := credentials.NewTLS(f.tlsConfig(t, stranger.identity()))
	var apis []pb.MayflyServiceClient
	for range *floodSize {
		conn := Must(grpc.NewClient(f.address, grpc.WithTransportCredentials(config)))(t)
		defer conn.Close()
		apis = append(apis, pb.NewMayflyServiceClient(conn))
		Must(healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{}))(t)
	}
	ctx, stop := context.WithTimeout(t.Context(), 2*Patience)
	var started, running sync.WaitGroup
	defer running.Wait()
	defer stop()
	for i := range 8 * len(apis) {
		started.Add(1)
		running.Go(func() {
			for done := sync.OnceFunc(started.Done); ; {
				_, err := apis[i/8].GetStatus(ctx, &pb.GetStatusRequest{})
				if done(); ctx.Err() != nil {
					return
				}
				if reasonOf(err) != ca.UnknownCaller {
					time.Sleep(time.Second) // The cores are for the server.
				}
			}
		})
	}
	started.Wait()
	f.stillServes(t)
}

// Honest agents behind one NAT all connect at once when a replica comes back.
func TestManySessionsMayShareAnAddress(t *testing.T) {
	t.Parallel()
	f := startFlooded(t, "")
	operator := f.client(t)
	tokens := make([]string, 4**floodSize)
	for i := range tokens {
		tokens[i] = Must(operator.API.StartSession(t.Context(), &pb.StartSessionRequest{Agent: "honest"}))(t).GetToken()
	}
	var sessions errgroup.Group
	began := time.Now()
	for _, token := range tokens {
		sessions.Go(func() error {
			c, err := client.Enroll(t.Context(), token)
			if err != nil {
				return err
			}
			t.Cleanup(func() { _ = c.Close() })
			watch, err := c.API.WatchSession(t.Context(), &pb.WatchSessionRequest{})
			if err == nil {
				_, err = watch.Recv()
			}
			return err
		})
	}
	Check(t, sessions.Wait())
	t.Logf("%d sessions enrolled and watched in %s", len(tokens), time.Since(began).Round(time.Millisecond))
	f.stillServes(t)
}

// gRPC keeps a reply in memory after its handler has returned, for as long as the client does not read it.
func TestUnreadRepliesCountAsCallsUnderWay(t *testing.T) {
	t.Parallel()
	f := startFlooded(t, "")
	flood := burst{path: healthpb.Health_Check_FullMethodName, request: &healthpb.HealthCheckRequest{}}
	flood.count, flood.neverReads, flood.contentType = 256, true, grpcType
	flood.send(t, f.address, f.tlsConfig(t), *floodSize)
	status := Must(f.client(t).API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t)
	atLeast(t, "calls that were shed", status.GetFailedCalls()[string(ca.Overloaded)], 1)
	f.stillServes(t)
}

func TestARequestWithTooManyEntriesIsRefusedUnread(t *testing.T) {
	t.Parallel()
	f := startFlooded(t, "")
	// The requests are encoded beforehand, so that the times are the server's.
	var wire []byte
	body := []byte(`{"destination":"api","params":{`)
	for i := range 400_000 {
		name := strconv.FormatInt(int64(36*36*36+i), 36)
		wire = append(append(wire, 6<<3|2, 6, 1<<3|2, 4), name...) // An entry of params, with a key of 4 bytes.
		body = append(body, `"`+name+`":"",`...)
	}
	body = append(body, `"-":""}}`...)
	encoded := &pb.IssueRequest{Destination: "api"}
	encoded.ProtoReflect().SetUnknown(wire)

	for who, files := range map[string][]string{"a session": {f.hostile.identity()}, "a stranger": nil} {
		api, https := pb.NewMayflyServiceClient(f.dial(t, files...)), f.web(t, files...)
		began := time.Now()
		_, err := api.Issue(t.Context(), encoded)
		between := time.Now()
		reply := https.do(t, http.MethodPost, "/v1/Issue", http.Header{"Content-Type": {jsonType}}, body)
		t.Logf("%s was answered in %s over gRPC, and in %s as JSON", who, between.Sub(began), time.Since(between))
		for _, answer := range []string{fmt.Sprint(reasonOf(err), rpcerror.FromStatus(err)), reply.body} {
			if !strings.Contains(answer, "BAD_REQUEST") || !strings.Contains(answer, "more than 10000 entries") {
				t.Errorf("%s got %s", who, answer)
			}
		}
	}

	watch := &pb.WatchSessionRequest{}
	watch.ProtoReflect().SetUnknown(wire)
	_, err := Must(f.hostile.client(t).API.WatchSession(t.Context(), watch))(t).Recv()
	FailsWith(t, err, ca.BadRequest, "more than 10000 entries")
}

func TestALowFileLimitIsReportedAndKept(t *testing.T) {
	t.Parallel()
	f := &flooded{deployment: initFiles(t)}
	program := Must(exec.LookPath(*floodServer))(t)
	f.server = Start(t, Command("sh", "-c", `ulimit -n 400 && exec "$0" serve --config "$1"`, program, f.config()))
	awaitOutput(t, f.server, "msg=serving")
	f.apply(t, simplePolicy(t))
	const warning = "may open 400 files, and max_connections is 20000"
	Contains(t, f.run(t, "status").ok(t), warning, "LimitNOFILE")
	Contains(t, f.server.Output(), warning)
	for range 400 {
		dialTCP(t, f.address)
		dialTCP(t, strings.TrimPrefix(f.url, "https://"))
	}
	f.run(t, "revoke", "--agent", "bot").ok(t)
	lacks(t, "the server's log", f.server.Output(), "too many open files")
}
