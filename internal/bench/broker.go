package main

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const (
	brokerPolicy = `
destinations:
  api: {kind: x509, hosts: [127.0.0.1], port: %d, server_ca: %s}
  crm: {kind: jwt, hosts: [127.0.0.1], port: %d, server_ca: %s, audience: a}
  big: {kind: x509, hosts: [127.0.0.1], port: %d, server_ca: %s}
  db: {kind: x509, hosts: [127.0.0.1], protocol: postgres}
  host: {kind: ssh, hosts: [127.0.0.1]}
agents: {bot: {}}
grants: [{name: all, who: bot, what: [api, crm, big, db, host], how: {login: bot, ttl: 1h}}]
`
	// nginxProxy is nginx tuned for speed: it pools connections, logs nothing, and has a worker for each core.
	nginxProxy = `worker_processes auto; events {}
http {
  access_log off; keepalive_requests 1000000;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  upstream api { server %s; keepalive 256; keepalive_requests 1000000; }
  server {
    listen %s;
    location / {
      proxy_pass https://api; proxy_http_version 1.1; proxy_set_header Connection "";
      proxy_ssl_certificate cert.pem; proxy_ssl_certificate_key key.pem;
      proxy_ssl_verify on; proxy_ssl_trusted_certificate server-ca.pem; proxy_ssl_name localhost;
    }
  }
}`
	gibibyte = 1 << 30
)

// measureBroker compares the broker with nginx, each as an mTLS proxy in front of the same server.
func measureBroker(t TB) {
	d, dir := deploy(t, setup{fileKeys: true}, "destinations: {api: {kind: x509}}"), Dir(t)
	const answer = "keepalive_requests 1000000; default_type text/plain; return 200 ok;"
	api := StartNginx(t, "",
		"ssl_verify_client on; ssl_client_certificate "+Write(t, dir, "roots.pem", d.trust(t, "api"))+";"+answer)
	crm := StartNginx(t, "", answer)
	big, bigCert := startBigServer(t)
	mayfly(t, d.home, "policy", "apply", Write(t, dir, "policy.yaml", fmt.Sprintf(brokerPolicy, portOf(t, api.Address),
		api.CertFile, portOf(t, crm.Address), crm.CertFile, portOf(t, big), bigCert)))

	home := filepath.Join(dir, "agent")
	Must(client.EnrollHome(t.Context(), home, d.token(t)))(t)
	mayfly(t, home, "issue", "api", "--out", dir)
	peer, _ := Address(t)
	RunNginx(t, dir, fmt.Sprintf(nginxProxy, api.Address, peer)).AwaitListener(t, peer)
	broker, proxy := startBroker(t, home)
	time.Sleep(2 * time.Second)
	idle := memory(t, broker)

	direct := &tls.Dialer{
		Config: &tls.Config{
			MinVersion:   tls.VersionTLS13,
			RootCAs:      api.Roots,
			Certificates: []tls.Certificate{Must(tls.LoadX509KeyPair(dir+"/cert.pem", dir+"/key.pem"))(t)},
		},
	}
	plain := func(address string) func() (net.Conn, error) {
		return func() (net.Conn, error) { return new(net.Dialer).DialContext(t.Context(), "tcp", address) }
	}
	routes := []route{
		{"No proxy", "api", func() (net.Conn, error) { return direct.DialContext(t.Context(), "tcp", api.Address) }},
		{"nginx", "api", plain(peer)},
		{"The broker", "api", plain(proxy)},
		{"The broker, with a JWT", "crm", plain(proxy)},
	}
	alone, together := map[string][]result{}, map[string][]result{}
	for range *rounds {
		for _, w := range routes {
			alone[w.name] = append(alone[w.name], w.load(t, 1))
			together[w.name] = append(together[w.name], w.load(t, *callers))
		}
	}
	fmt.Println("\n| Through | One caller: p50 ms | Added | Many callers: per second | p99 ms | Rate to nginx's |\n" +
		"|---|--:|--:|--:|--:|--:|")
	for _, w := range routes {
		one, many := medians(alone[w.name]), medians(together[w.name])
		fmt.Printf("| %s | %.3f | %.3f | %.0f | %.1f | %.2fx |\n", w.name, one.p50,
			one.p50-medians(alone["No proxy"]).p50, many.rate, many.p99, many.rate/medians(together["nginx"]).rate)
	}

	atMost("The broker adds at p50", medians(alone["The broker"]).p50-medians(alone["No proxy"]).p50, 0.2, " ms")
	atLeast("The broker's rate to nginx's",
		medians(together["The broker"]).rate/medians(together["nginx"]).rate, 0.5, "x")
	atMost("The broker, idle", idle, 40, " MiB")

	fmt.Printf("\n| The broker | Takes | Its MiB |\n|---|--:|--:|\n| Idle | | %.0f |\n| After that load | | %.0f |\n",
		idle, memory(t, broker))
	var peaks []float64
	for _, size := range []int64{gibibyte / 10, gibibyte} {
		took, peak := passBody(t, home, size)
		peaks = append(peaks, peak)
		fmt.Printf("| %d MiB up, then down | %.1f s | %.0f at its peak |\n", size>>20, took.Seconds(), peak)
	}
	var runs []time.Duration
	for range 50 {
		cmd := Command("mayfly", "run", "--", "true")
		cmd.Env = append(os.Environ(), "MAYFLY_TOKEN="+d.token(t))
		began := time.Now()
		Must(Run(cmd))(t)
		runs = append(runs, time.Since(began))
	}
	p50, _ := percentiles(runs)
	fmt.Printf("| `run -- true`, enrolling | %.0f ms | |\n", p50)
	atMost("The broker's memory, at ten times the body", peaks[1]/peaks[0], 1.25, "x")
	atMost("`run -- true`", p50, 50, " ms")
}

func startBroker(t TB, home string) (*Process, string) {
	proxy, _ := Address(t)
	broker := Start(t, Command("mayfly", "broker", "--home", home, "--listen", proxy))
	broker.AwaitListener(t, proxy)
	return broker, proxy
}

func portOf(t TB, address string) int {
	_, port, _ := net.SplitHostPort(address)
	return Must(strconv.Atoi(port))(t)
}

// A route is a path by which requests reach the server: directly, or through one of the proxies.
type route struct {
	name, host string
	dial       func() (net.Conn, error)
}

// load runs a closed loop on each of the given number of connections. It uses no HTTP client,
// whose cost on the same cores would make all proxies look alike.
func (w route) load(t TB, connections int) result {
	request := []byte("GET http://" + w.host + "/ HTTP/1.1\r\nHost: " + w.host +
		"\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n")
	took := make([][]time.Duration, connections)
	var g errgroup.Group
	start := time.Now().Add(*period / 10) // Earlier requests only warm up.
	for i := range took {
		g.Go(func() error {
			conn, err := w.dial()
			if err != nil {
				return err
			}
			defer conn.Close()
			for replies, sent := bufio.NewReader(conn), time.Now(); sent.Sub(start) < *period; sent = time.Now() {
				if _, err := conn.Write(request); err != nil {
					return err
				}
				if err := readOK(replies); err != nil {
					return err
				}
				if sent.After(start) {
					took[i] = append(took[i], time.Since(sent))
				}
			}
			return nil
		})
	}
	Check(t, g.Wait())
	all := slices.Concat(took...)
	p50, p99 := percentiles(all)
	return result{rate: float64(len(all)) / period.Seconds(), p50: p50, p99: p99}
}

func readOK(r *bufio.Reader) error {
	line, err := r.ReadSlice('\n')
	if string(line) != "HTTP/1.1 200 OK\r\n" {
		return fmt.Errorf("the reply starts %q: %w", line, err)
	}
	for err == nil && len(line) > 2 {
		line, err = r.ReadSlice('\n')
	}
	if body, _ := r.Peek(2); string(body) != "ok" {
		return fmt.Errorf("the body is %q: %w", body, err)
	}
	_, err = r.Discard(2)
	return err
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// startBigServer starts a server that answers with as many bytes as it was sent.
func startBigServer(t TB) (address, certFile string) {
	cert := NewServerCert(t, Dir(t))
	s := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		_, _ = io.CopyN(w, zeros{}, n)
	}))
	s.TLS = &tls.Config{
		MinVersion: tls.VersionTLS13, Certificates: []tls.Certificate{cert.Pair}, ClientAuth: tls.RequireAnyClientCert,
	}
	s.StartTLS()
	t.Cleanup(s.Close)
	return s.Listener.Addr().String(), cert.CertFile
}

// passBody uses a new broker, so that the broker's peak memory is due to the body alone.
func passBody(t TB, home string, size int64) (took time.Duration, peak float64) {
	broker, proxy := startBroker(t, home)
	req := Must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+proxy,
		io.LimitReader(zeros{}, size)))(t)
	began := time.Now()
	req.Host = "big"
	resp, err := new(http.Transport).RoundTrip(req)
	Check(t, err)
	defer resp.Body.Close()
	Equal(t, "bytes that came back", Must(io.Copy(io.Discard, resp.Body))(t), size)
	return time.Since(began), Must(broker.MiB("VmHWM"))(t)
}
