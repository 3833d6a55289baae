package main

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A deployment is Mayfly as `mayfly init` sets it up.
type deployment struct {
	home, url string
	operator  *client.Client
	processes []*Process
}

func deploy(t TB, inVault bool, policy string) *deployment {
	program, dir := Program(t, "mayfly"), Dir(t)
	address, _ := Address(t)
	https, _ := Address(t)
	d := &deployment{home: filepath.Join(dir, "operator"), url: "https://" + https}
	if inVault {
		v := StartVault(t, true)
		Must(Run(Command(program, "init", dir, "--listen", address, "--https", https, "--vault", v.Address, "--vault-ca-cert", v.CACert, "--vault-namespace", "")))(t)
		v.Prepare(t, "mayfly", Read(t, dir, "vault-policy.hcl"))
		v.AppRole(t, "mayfly", dir, nil)
		d.processes = []*Process{v.Process}
	} else {
		Must(Run(Command(program, "init", dir, "--listen", address, "--https", https)))(t)
	}
	Write(t, dir, "secret", webhookSecret)
	Write(t, dir, "mayfly.yaml", Read(t, dir, "mayfly.yaml")+"environments: {bench: {secrets: [{file: secret}]}}\n")
	server := Start(t, Command(program, "serve", "--config", filepath.Join(dir, "mayfly.yaml")))
	server.Await(t, func() error {
		_, err := os.Stat(filepath.Join(d.home, "ca.json"))
		return err
	})
	d.processes = append([]*Process{server}, d.processes...)
	d.operator = Must(client.Open(d.home))(t)
	t.Cleanup(func() { _ = d.operator.Close() })
	Must(d.operator.API.ApplyPolicy(t.Context(), &pb.ApplyPolicyRequest{Source: []byte(policy)}))(t)
	return d
}

func (d *deployment) token(t TB) string {
	return Must(d.operator.API.StartSession(t.Context(), &pb.StartSessionRequest{Agent: subjectName}))(t).GetToken()
}

func (d *deployment) trust(t TB, destination string) string {
	return Must(d.operator.API.GetTrust(t.Context(), &pb.GetTrustRequest{Destination: destination}))(t).GetRoots()
}

func (d *deployment) recorded(t TB, serial string) {
	Equal(t, "records of "+serial, len(Must(d.operator.API.ListRecords(t.Context(), &pb.ListRecordsRequest{Serial: serial}))(t).GetRecords()), 1)
}

// issuer connects as a session of its own each time.
func (d *deployment) issuer(t TB) func() func(context.Context, any) (any, error) {
	return func() func(context.Context, any) (any, error) {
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

// mayfly issues for one destination, named for its kind. Each caller is a session.
func mayfly(inVault bool, kind string, fromCSR bool) func(TB) *target {
	return func(t TB) *target {
		d := deploy(t, inVault, benchPolicy)
		roots := d.trust(t, kind)
		return &target{
			processes: d.processes,
			prepare: func(s *subject) any {
				switch {
				case fromCSR:
					return &pb.IssueRequest{Destination: kind, Key: &pb.IssueRequest_Csr{Csr: s.csr}}
				case kind == "ssh":
					return &pb.IssueRequest{Destination: kind, Key: &pb.IssueRequest_PublicKey{PublicKey: s.sshKeyDER}}
				default:
					return &pb.IssueRequest{Destination: kind, Key: &pb.IssueRequest_PublicKey{PublicKey: s.x509Key}}
				}
			},
			connect: d.issuer(t),
			verify: func(s *subject, reply any) error {
				r := reply.(*pb.IssueResponse)
				d.recorded(t, r.GetSerial())
				if kind == "x509" {
					return s.verifyX509(Pool(t, roots), r.GetX509().GetChain())
				}
				root, _, _, _, err := ssh.ParseAuthorizedKey([]byte(roots))
				Check(t, err)
				return s.verifySSH(root, r.GetSsh().GetCertificate())
			},
		}
	}
}
