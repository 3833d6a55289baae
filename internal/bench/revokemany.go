package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

var certificates = flag.Int("certificates", 1_000_000, "how many valid certificates the agent has that `flood` revokes")

const (
	slowLinkRate = 5_000_000 / 8 // bytes a second
	fastGuards   = 9
	sessionEnds  = 100
	floodFor     = 20 * time.Second

	floodPolicy = `
destinations: {x509: {kind: x509}, ssh: {kind: ssh}}
agents: {bot: {rate_limit: 1000000/s}, honest: {rate_limit: 1000000/s}, plain: {}}
grants: [{name: all, who: [bot, honest, plain], what: [x509, ssh], how: {login: bot, ttl: 1h}}]
`
)

// A flood is a deployment in which one agent misbehaves.
type flood struct {
	*deployment

	key []byte // key is the public key in every certificate.
}

// measureFlood measures what one agent's many certificates and commands cost all the others.
func measureFlood(t TB) {
	for _, store := range []string{"SQLite", "PostgreSQL"} {
		Equal(t, "the status on "+store, Main(func(t TB) int {
			f := &flood{deployment: deploy(t, setup{fileKeys: true, postgres: store == "PostgreSQL"}, floodPolicy)}
			f.key = Must(pki.NewPublicKey(Must(pemkey.GenerateP256())(t).Public()))(t).DER()
			fmt.Printf("\nOn %s:\n\n", store)
			f.floodCommands(t)
			f.revokeMany(t)
			f.endSessions(t)
			return 0
		}), 0)
	}
}

func (f *flood) session(t TB, agent string) (c *client.Client, id string) {
	started := Must(f.operator.API.StartSession(t.Context(), &pb.StartSessionRequest{Agent: agent}))(t)
	c = Must(client.Enroll(t.Context(), started.GetToken()))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c, started.GetSession().GetId()
}

func (f *flood) issue(ctx context.Context, c *client.Client, destination string) (serial string, _ error) {
	reply, err := c.API.Issue(ctx, &pb.IssueRequest{
		Destination: destination, Key: &pb.IssueRequest_PublicKey{PublicKey: f.key},
	})
	return reply.GetSerial(), err
}

func (f *flood) guard(t TB, destination, name string, slow bool) *client.Client {
	added := Must(f.operator.API.AddGuard(t.Context(), &pb.AddGuardRequest{
		Destination: destination, Hosts: []string{name},
	}))(t)
	token := Must(ca.ParseToken(added.GetToken()))(t)
	if slow {
		token.Address = slowLink(t, token.Address)
	}
	c := Must(client.Enroll(t.Context(), token.Encode()))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// slowLink relays to a server of this benchmark, and carries its replies at slowLinkRate.
func slowLink(t TB, server string) string {
	listener := Must(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	relay := func(near net.Conn) {
		defer near.Close()
		far, err := new(net.Dialer).DialContext(t.Context(), "tcp", server)
		if err != nil {
			return
		}
		defer far.Close()
		go func() { _, _ = io.Copy(far, near) }()
		for buffer := make([]byte, 16<<10); err == nil; {
			var n int
			if n, err = far.Read(buffer); err == nil {
				time.Sleep(time.Duration(n) * time.Second / slowLinkRate)
				_, err = near.Write(buffer[:n])
			}
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			go relay(near)
		}
	}()
	return listener.Addr().String()
}

// honestCalls returns how long each certificate of another agent took while the function during was running.
func (f *flood) honestCalls(t TB, during func()) (took []time.Duration) {
	honest, _ := f.session(t, "honest")
	Must(f.issue(t.Context(), honest, "x509"))(t)
	var (
		done    atomic.Bool
		issuing errgroup.Group
	)
	issuing.Go(func() error {
		for !done.Load() {
			began := time.Now()
			if _, err := f.issue(t.Context(), honest, "x509"); err != nil {
				return err
			}
			took = append(took, time.Since(began))
		}
		return nil
	})
	during()
	done.Store(true)
	Check(t, issuing.Wait())
	return took
}

func (f *flood) revokeMany(t TB) {
	var (
		issuing errgroup.Group
		left    atomic.Int64
		last    sync.Map // destination → a serial
	)
	left.Store(int64(*certificates))
	destinations := []string{"x509", "ssh"}
	for range *callers {
		bot, _ := f.session(t, "bot")
		issuing.Go(func() error {
			for n := left.Add(-1); n >= 0; n = left.Add(-1) {
				serial, err := f.issue(t.Context(), bot, destinations[n%2])
				if err != nil {
					return err
				}
				last.Store(destinations[n%2], serial)
			}
			return nil
		})
	}
	Check(t, issuing.Wait())

	guards := map[string]*client.Guard{}
	for _, destination := range destinations {
		guards[destination] = Must(f.guard(t, destination, "slow", true).Guard(t.Context(), 0))(t)
	}
	var reached, returned time.Duration
	took := f.honestCalls(t, func() {
		var revoking errgroup.Group
		began := time.Now()
		revoking.Go(func() error {
			reply, err := f.operator.API.Revoke(t.Context(), &pb.RevokeRequest{
				Target: &pb.RevokeRequest_Agent{Agent: "bot"},
			})
			returned = time.Since(began)
			counted := 0
			for _, reach := range reply.GetDestinations() {
				counted += int(reach.GetCertificates())
			}
			if err == nil && counted != *certificates {
				err = fmt.Errorf("the revocation counted %d certificates", counted)
			}
			return err
		})
		for destination, serial := range last.Range {
			for !guards[destination.(string)].State().IsRevoked(serial.(string)) && time.Since(began) < Patience {
				time.Sleep(time.Millisecond)
			}
		}
		reached = time.Since(began)
		Check(t, revoking.Wait())
	})
	slowest := slices.Max(took)
	fmt.Printf("- Revoking %d certificates reached guards on a 5 Mbit/s link in %s and returned in "+
		"%s. Another agent's slowest call took %s.\n",
		*certificates, reached.Round(time.Millisecond), returned.Round(time.Millisecond),
		slowest.Round(time.Millisecond))
	atMost("From revoking many certificates to a guard on a slow link", reached.Seconds()*1e3, 1000, " ms")
	atMost("Another agent's slowest call meanwhile", slowest.Seconds()*1e3, 100, " ms")
}

func (f *flood) endSessions(t TB) {
	for i := range fastGuards {
		g := Must(f.guard(t, "x509", fmt.Sprint("fast", i), false).Guard(t.Context(), 0))(t)
		g.Middleware(nil) // With a middleware, the guard confirms each revocation.
	}
	var ids []string
	for range sessionEnds {
		c, id := f.session(t, "plain")
		Must(f.issue(t.Context(), c, "x509"))(t)
		ids = append(ids, id)
	}
	const gap = 50 * time.Millisecond
	quiet, _ := percentiles(f.honestCalls(t, func() { time.Sleep(sessionEnds * gap) }))
	p50, p99 := percentiles(f.honestCalls(t, func() {
		for _, id := range ids {
			Must(f.operator.API.EndSession(t.Context(), &pb.EndSessionRequest{Id: id}))(t)
			time.Sleep(gap)
		}
	}))
	fmt.Printf("- With %d more guards and a session ending every %s, "+
		"a certificate took %.1f ms (p99 %.1f), against %.1f with none ending.\n",
		fastGuards, gap, p50, p99, quiet)
}

func (f *flood) floodCommands(t TB) {
	bot, session := f.session(t, "plain")
	guard := f.guard(t, "ssh", "shell", false)
	req := &pb.StartCommandRequest{
		Serial: Must(strconv.ParseUint(Must(f.issue(t.Context(), bot, "ssh"))(t), 10, 64))(t),
		Asked:  []byte(strings.Repeat("x", protocol.MaxCommand)),
	}
	for began := time.Now(); time.Since(began) < floodFor; {
		if _, err := guard.API.StartCommand(t.Context(), req); ca.ReasonOf(err) != ca.RateLimited {
			Check(t, err)
		}
	}
	bytes := 0
	for list := (&pb.ListRecordsRequest{Session: session}); ; {
		page := Must(f.operator.API.ListRecords(t.Context(), list))(t)
		bytes += len(Must(json.Marshal(page.GetRecords()))(t))
		if list.PageToken = page.GetNextPageToken(); list.GetPageToken() == "" {
			break
		}
	}
	fmt.Printf("- %s of 64 KiB commands under one certificate, at the default rate limit, added %.2f MB of records.\n",
		floodFor, float64(bytes)/1e6)
}
