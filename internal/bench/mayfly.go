package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A setup says how a deployment differs from the default, which is Vault and SQLite.
type setup struct{ fileKeys, postgres, slowDisk bool }

// A deployment is Mayfly as `mayfly init` sets it up.
type deployment struct {
	setup

	dir, home, url string
	operator       *client.Client
	processes      []*Process // The server comes first, and then the services that it uses.
}

func deploy(t TB, s setup, policy string) *deployment {
	address, _ := Address(t)
	https, _ := Address(t)
	d := &deployment{setup: s, dir: Dir(t), url: "https://" + https, processes: []*Process{nil}}
	d.home = filepath.Join(d.dir, "operator")
	args := []string{"init", d.dir, "--listen", address, "--https", https}
	if s.postgres {
		stores := StartStores(t, "fsync = on")
		args, d.processes = append(args, "--store", stores.URL(t)), append(d.processes, stores.Process)
	}
	if s.fileKeys {
		Must(Run(Command(Program(t, "mayfly"), args...)))(t)
	} else {
		v := StartVault(t, true)
		Must(Run(Command(Program(t, "mayfly"),
			append(args, "--vault", v.Address, "--vault-ca-cert", v.CACert, "--vault-namespace", "")...)))(t)
		v.Prepare(t, "mayfly", Read(t, d.dir, "vault-policy.hcl"))
		v.AppRole(t, "mayfly", d.dir, nil)
		d.processes = append(d.processes, v.Process)
	}
	Write(t, d.dir, "secret", webhookSecret)
	Write(t, d.dir, "mayfly.yaml", Read(t, d.dir, "mayfly.yaml")+"environments: {bench: {secrets: [{file: secret}]}}\n")
	d.serve(t)
	d.operator = openHome(t, d.home)
	Must(d.operator.API.ApplyPolicy(t.Context(), &pb.ApplyPolicyRequest{Source: []byte(policy)}))(t)
	return d
}

func (d *deployment) serve(t TB) {
	args := []string{Program(t, "mayfly"), "serve", "--config", filepath.Join(d.dir, "mayfly.yaml")}
	if *profiles != "" {
		args = append(args, "--cpu-profile",
			filepath.Join(*profiles, fmt.Sprintf("%s %d.pprof", running, time.Now().UnixMilli())))
	}
	if d.slowDisk {
		args = append([]string{
			Program(t, "strace"), "-Df", "--seccomp-bpf", "-o", os.DevNull,
			"-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:delay_exit=5000",
		}, args...)
	}
	server := Start(t, Command(args[0], args[1:]...))
	server.Await(t, func() error {
		if !strings.Contains(server.Output(), "msg=serving") {
			return errors.New("it is not serving")
		}
		return nil
	})
	d.processes[0] = server
}

func openHome(t TB, home string) *client.Client {
	c := Must(client.Open(home))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// mayfly runs a command to its end, as the caller with the given home.
func mayfly(t TB, home string, args ...string) string {
	return Must(Run(Command("mayfly", append(args, "--home", home)...)))(t)
}

func (d *deployment) token(t TB) string {
	return Must(d.operator.API.StartSession(t.Context(), &pb.StartSessionRequest{Agent: subjectName}))(t).GetToken()
}

func (d *deployment) trust(t TB, destination string) string {
	return Must(d.operator.API.GetTrust(t.Context(), &pb.GetTrustRequest{Destination: destination}))(t).GetRoots()
}

func (d *deployment) recorded(t TB, serial string) {
	Equal(t, "records of "+serial,
		len(Must(d.operator.API.ListRecords(t.Context(), &pb.ListRecordsRequest{Serial: serial}))(t).GetRecords()), 1)
}

// connector returns a function that connects as a new session each time.
func (d *deployment) connector(t TB) func() call {
	return func() call {
		c := d.agent(t)
		return func(ctx context.Context, request any) (any, error) {
			return c.API.Issue(ctx, request.(*pb.IssueRequest))
		}
	}
}

func (d *deployment) agent(t TB) *client.Client {
	c := Must(client.Enroll(t.Context(), d.token(t)))(t)
	t.Cleanup(func() { _ = c.Close() })
	return c
}

const benchPolicy = `
destinations: {x509: {kind: x509}, ssh: {kind: ssh}, jwt: {kind: jwt, audience: bench}}
agents: {bot: {rate_limit: 1000000/s}}
grants: [{name: all, who: [bot], what: [x509, ssh, jwt], how: {login: bot}}]
`

// A workload is the kind of certificate that a scenario asks for. Each caller is a session.
type workload struct {
	setup

	kind         string
	csr          bool
	destinations int // If there are several, each request picks one at random.
}

func (w workload) start(t TB) *target { return w.against(t, w.deploy(t)) }

func (w workload) deploy(t TB) *deployment {
	var names, entries []string
	for i := range max(w.destinations, 1) {
		names, entries = append(names, fmt.Sprint("d", i)), append(entries, fmt.Sprintf("d%d: {kind: %s}", i, w.kind))
	}
	return deploy(t, w.setup, fmt.Sprintf("destinations: {%s}\nagents: {bot: {rate_limit: 1000000/s}}\n"+
		"grants: [{name: all, who: bot, what: [%s], how: {login: bot}}]",
		strings.Join(entries, ", "), strings.Join(names, ", ")))
}

// against aims the workload at a deployment, whose destinations must be named d0, d1 and so on.
func (w workload) against(t TB, d *deployment) *target {
	asked := map[*subject]string{}
	return &target{
		processes: d.processes,
		prepare: func(s *subject) any {
			n := rand.IntN(max(w.destinations, 1)) //nolint:gosec // No secret.
			req := &pb.IssueRequest{
				Destination: fmt.Sprint("d", n), Key: &pb.IssueRequest_PublicKey{PublicKey: s.x509Key},
			}
			asked[s] = req.GetDestination()
			if w.csr {
				req.Key = &pb.IssueRequest_Csr{Csr: s.csr}
			} else if w.kind == "ssh" {
				req.Key = &pb.IssueRequest_PublicKey{PublicKey: s.sshKeyDER}
			}
			return req
		},
		connect: d.connector(t),
		verify: func(s *subject, reply any) error {
			r, roots := reply.(*pb.IssueResponse), d.trust(t, asked[s])
			d.recorded(t, r.GetSerial())
			if w.kind == "x509" {
				return s.verifyX509(Pool(t, roots), r.GetX509().GetChain())
			}
			return s.verifySSH(authorizedKey(t, roots), r.GetSsh().GetCertificate())
		},
	}
}

func authorizedKey(t TB, line string) ssh.PublicKey {
	key, _, _, _, err := ssh.ParseAuthorizedKey([]byte(line))
	Check(t, err)
	return key
}
