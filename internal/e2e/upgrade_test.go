package e2e

import (
	"bytes"
	"crypto/x509"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"google.golang.org/grpc/metadata"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/keys/filekeys"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/store"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// These tests open what the first release stored. If one fails, fix the code or add a migration: the data never
// changes. They also hold the formats that are only hashes or joined strings, such as an approval's terms, a
// receipt's id, an origin and a nonce's scope, since a saved row is found only if today's code computes the same text.

func TestWhatTheFirstReleaseStoredStillHolds(t *testing.T) {
	t.Parallel()
	for _, engine := range []string{"SQLite", "PostgreSQL"} {
		t.Run(engine, func(t *testing.T) {
			t.Parallel()
			r := copyRelease(t)
			if engine == "PostgreSQL" {
				r.usePostgres(t)
			}
			// The first start migrates the store, and the second opens the result.
			Check(t, r.start(t))
			r.stop()
			Check(t, r.start(t))

			t.Run("homes and tokens", r.testCallers)
			t.Run("roots and credentials", r.testCredentials)
			t.Run("refusals", r.testRefusals)
			t.Run("receipts", r.testReceipts)
			t.Run("pins, quotas and the trail", r.testTrail)
			t.Run("approvals", r.testApprovals)
			t.Run("origins", r.testOrigins)
			t.Run("nonces", r.testNonces)
			t.Run("blocks and revocations", r.testBlocks)
			t.Run("new revocations", r.testRevoking)
			t.Run("the ledger", r.testLedger)
		})
	}
}

func (r *release) testCallers(t *testing.T) {
	for name, role := range map[string]string{
		"operator": "operator", "worker": "control-plane", "finance": "approver", "bot": "agent", "guard-api": "guard",
	} {
		status := Must(r.client(t, name).API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t)
		Equal(t, "the role of "+name, status.GetRole(), role)
		pinned := decode[struct{ Pins []string }](t, Read(t, r.dir, "homes", name, "ca.json")).Pins
		_, pins := r.authority.Roots()
		equalSlices(t, "the pins of "+name, pinned, pins)
	}
	r.refuses(t, ca.SessionEnded, "ended", "api")
	if _, err := r.client(t, "guard-removed").API.GetStatus(t.Context(), &pb.GetStatusRequest{}); err == nil {
		t.Error("the key of a removed guard works")
	}

	enrol := &pb.EnrollRequest{Voucher: &pb.EnrollRequest_Token{Token: r.saved(t, "unused.token")}}
	session := Must(r.newClient(t, "new").API.Enroll(t.Context(), enrol))(t).GetSession()
	Equal(t, "the agent of the saved token", session.GetAgent(), "bot")
	_, err := r.newClient(t, "another").API.Enroll(t.Context(), enrol)
	FailsWith(t, err, ca.TokenUsed)
}

// newClient makes a home whose key the CA does not know.
func (r *release) newClient(t *testing.T, name string) *client.Client {
	t.Helper()
	_, pins := r.authority.Roots()
	home(filepath.Join(r.dir, "homes", name)).run(t, "keygen", "--address", r.address, "--pin", pins[0]).ok(t)
	return r.client(t, name)
}

func (r *release) testCredentials(t *testing.T) {
	operator, roots := r.client(t, "operator"), map[string]string{}
	for _, name := range []string{"api", "host", "crm"} {
		saved := &pb.GetTrustResponse{}
		r.load(t, name+".trust", saved)
		trust := Must(operator.API.GetTrust(t.Context(), &pb.GetTrustRequest{Destination: name}))(t)
		Equal(t, "the roots of "+name, trust.GetRoots(), saved.GetRoots())
		Equal(t, "the roots for the servers of "+name, trust.GetHostTrust(), saved.GetHostTrust())
		roots[name] = trust.GetRoots()
	}
	Equal(t, "the roots of a staged rotation", strings.Count(roots["host"], "\n"), 2)

	// The same roots accept a saved credential and a new one.
	for _, reply := range []*pb.IssueResponse{r.credential(t, "bot.api"), Must(r.issue(t, "bot", "api", ""))(t)} {
		chain := Must(x509.ParseCertificates(bytes.Join(reply.GetX509().GetChain(), nil)))(t)
		intermediates := x509.NewCertPool()
		intermediates.AddCert(chain[1])
		Must(chain[0].Verify(x509.VerifyOptions{
			Roots: Pool(t, roots["api"]), Intermediates: intermediates, CurrentTime: r.now,
			KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		}))(t)
	}
	saved := Must(client.SSHCertificate(r.credential(t, "bot.host")))(t)
	fresh := Must(client.SSHCertificate(Must(r.issue(t, "bot", "host", ""))(t)))(t)
	Equal(t, "the SSH root", string(fresh.SignatureKey.Marshal()), string(saved.SignatureKey.Marshal()))
	var claims jwt.Claims
	token := Must(jwt.ParseSigned(r.credential(t, "bot.crm").GetJwt(), []jose.SignatureAlgorithm{jose.ES256}))(t)
	Check(t, token.Claims(decode[jose.JSONWebKeySet](t, roots["crm"]), &claims))
	Check(t, claims.Validate(jwt.Expected{Time: r.now, AnyAudience: jwt.Audience{"https://crm.acme.example"}}))
}

func (r *release) approval(t *testing.T, name string) *pb.Approval {
	t.Helper()
	req := &pb.ListApprovalsRequest{All: true, Id: r.saved(t, name+".approval")}
	list := Must(r.client(t, "finance").API.ListApprovals(t.Context(), req))(t).GetApprovals()
	Equal(t, "approvals with the id of "+name, len(list), 1)
	return list[0]
}

func (r *release) testRefusals(t *testing.T) {
	shown := r.approval(t, "pending")
	Equal(t, "refusals that the approver is told of", shown.GetRefused(), 2)
	Equal(t, "the first that is shown", shown.GetRefusals()[0].GetDetails()["field"], "amount")

	// A refused value has the same keyed hash as before.
	r.refuses(t, ca.ParamRefused, "bot", "crm", "order", "A-1", "amount", "999999")
	filter := &pb.ListRecordsRequest{Destination: "crm", Outcome: "refused"}
	records := Must(r.client(t, "operator").API.ListRecords(t.Context(), filter))(t).GetRecords()
	Equal(t, "refusals for crm", len(records), 2)
	Equal(t, "the length of the saved hash", len(records[1].GetDetails()["value.hash"]), 32)
	Equal(t, "the hash", records[0].GetDetails()["value.hash"], records[1].GetDetails()["value.hash"])
}

func (r *release) testReceipts(t *testing.T) {
	for destination, params := range map[string][]string{
		"report": nil, "crm": {"order", "A-1", "amount", "100"}, "bank": {"amount", "5"},
	} {
		again := Must(r.issue(t, "bot", destination, "first", params...))(t)
		Equal(t, "the serial for "+destination, again.GetSerial(), r.credential(t, "bot."+destination).GetSerial())
	}
}

func (r *release) testTrail(t *testing.T) {
	r.refuses(t, ca.QuotaSpent, "bot", "report")
	r.refuses(t, ca.ParamRefused, "bot", "crm", "order", "B-2", "amount", "100")
	Must(r.issue(t, "bot", "crm", "", "order", "A-1", "amount", "100"))(t)
	r.refuses(t, ca.QuotaSpent, "bot", "crm", "order", "A-1", "amount", "100")
	// The grant requires api, which only the first of these sessions had.
	Must(r.issue(t, "platform", "report", ""))(t)
	r.refuses(t, ca.OutOfOrder, "oidc-started", "report")
}

func (r *release) testApprovals(t *testing.T) {
	pending := r.saved(t, "pending.approval")
	Equal(t, "the request that waits", r.refuses(t, ca.ApprovalPending, "bot", "bank", "amount", "1"), pending)
	// Whoever started a session is still known, by the name of a key and by an OIDC subject.
	_, err := r.client(t, "admin-approver").API.Approve(t.Context(), &pb.ApproveRequest{Id: pending})
	FailsWith(t, err, ca.Forbidden, "started this session")
	approveAs := func(subject string) error {
		token := r.issuer.Token(t, Claims{"sub": subject, "groups": "leads"})
		ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer "+token)
		_, err := r.client(t, "worker").API.Approve(ctx, &pb.ApproveRequest{Id: r.saved(t, "oidc-started.approval")})
		return err
	}
	FailsWith(t, approveAs("u1"), ca.Forbidden, "started this session")
	Check(t, approveAs("u2"))
	Must(r.client(t, "finance").API.Approve(t.Context(), &pb.ApproveRequest{Id: pending}))(t)
	Must(r.issue(t, "bot", "bank", "", "amount", "1"))(t)

	Equal(t, "the state of an approval", r.approval(t, "approved").GetState(), "approved")
	Must(r.issue(t, "bot", "bank", "", "amount", "2"))(t)
	r.refuses(t, ca.ApprovalPending, "bot", "bank", "amount", "2")
	for range 2 {
		Must(r.issue(t, "bot", "bank", "", "amount", "3"))(t) // This was approved for a period.
	}
	r.refuses(t, ca.ApprovalDenied, "bot", "bank", "amount", "4")
	r.refuses(t, ca.ApprovalPending, "bot", "bank", "amount", "5") // This approval was used.
	// The terms of this one have a login, a command, extensions and source addresses.
	Must(r.issue(t, "bot", "deploy", "", "branch", "release/1.2"))(t)
}

func (r *release) testOrigins(t *testing.T) {
	start := func(id string) (*pb.StartSessionResponse, error) {
		req := &pb.StartSessionRequest{Agent: "bot", Environment: "prod", PlatformSession: id}
		return r.client(t, "worker").API.StartSession(t.Context(), req)
	}
	again := Must(start("sesn_live"))(t).GetSession()
	Equal(t, "the platform's session", again.GetId(), r.session(t, "platform").GetId())
	_, err := start("sesn_deleted")
	FailsWith(t, err, ca.SessionEnded)

	token := r.issuer.Token(t, Claims{"sub": "ci", "run_id": 74, "attempt": `a "b"`})
	enrol := &pb.EnrollRequest{Voucher: &pb.EnrollRequest_IdentityToken{IdentityToken: token}}
	_, err = r.newClient(t, "same-run").API.Enroll(t.Context(), enrol)
	FailsWith(t, err, ca.TokenUsed)
	again = Must(r.client(t, "workload").API.Enroll(t.Context(), enrol))(t).GetSession()
	Equal(t, "the workload's session", again.GetId(), r.session(t, "workload").GetId())
}

func (r *release) testNonces(t *testing.T) {
	worker, secret := r.client(t, "worker"), strings.TrimSpace(Read(t, r.dir, "webhook.secret"))
	for id, want := range map[string]ca.Reason{r.saved(t, "webhook.id"): ca.WebhookReplayed, "new": ""} {
		d := deliver(t, secret, "prod", id, r.now, "{}")
		_, err := worker.API.VerifyWebhook(t.Context(), d)
		Equal(t, "the control plane's delivery "+id, ca.ReasonOf(err), want)
		direct := engine.Delivery{ID: id, Timestamp: d.GetTimestamp(), Signature: d.GetSignature(), Body: d.GetBody()}
		Equal(t, "the endpoint's delivery "+id, ca.ReasonOf(r.authority.ReceiveWebhook(t.Context(), "prod", direct)),
			want)
	}

	// The API checks a bearer token's dates by the system's clock, so the saved one is given to the CA itself.
	var claims jwt.Claims
	bearer := Must(jwt.ParseSigned(r.saved(t, "used.bearer"), []jose.SignatureAlgorithm{jose.ES256}))(t)
	Check(t, bearer.UnsafeClaimsWithoutVerification(&claims))
	key := Must(pki.NewPublicKey(bearer.Headers[0].JSONWebKey.Key))(t)
	proof := engine.Proof{Key: key.Fingerprint(), Nonce: claims.ID, ExpiresAt: claims.Expiry.Time()}
	FailsWith(t, r.authority.As(t.Context(), proof, func(*engine.Caller) error { return nil }), ca.BearerReplayed)
}

// awaitRevoked waits until the guards refuse these saved certificates, and then checks that they refuse no other.
func (r *release) awaitRevoked(t *testing.T, want ...string) {
	t.Helper()
	all := []string{
		"bot.api", "bot.host", "other-bot.api", "other-bot.host", "platform.api",
		"blocked-bot.api", "ended.api", "revoked.api", "revoked.host",
	}
	guards := map[string]*client.Guard{
		".api":  Must(r.client(t, "guard-api").Guard(t.Context(), 0))(t),
		".host": Must(r.client(t, "guard-host").Guard(t.Context(), 0))(t),
	}
	Eventually(t, "the guards' lists", func() error {
		for _, name := range all {
			revoked := guards[filepath.Ext(name)].State().IsRevoked(r.credential(t, name).GetSerial())
			if revoked != slices.Contains(want, name) {
				return fmt.Errorf("IsRevoked is %t for %s", revoked, name)
			}
		}
		return nil
	})
}

var revokedInRelease = []string{"blocked-bot.api", "ended.api", "revoked.api", "revoked.host"}

func (r *release) testBlocks(t *testing.T) {
	r.awaitRevoked(t, revokedInRelease...)
	r.refuses(t, ca.Revoked, "blocked-bot", "api")
	r.refuses(t, ca.Revoked, "bot", "closed")

	lift := &pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "blocked-bot"}, Lift: true}
	Must(r.client(t, "operator").API.Revoke(t.Context(), lift))(t)
	fresh := Must(r.issue(t, "blocked-bot", "api", ""))(t)
	guard := Must(r.client(t, "guard-api").Guard(t.Context(), 0))(t)
	Equal(t, "a certificate from after the lift is revoked", guard.State().IsRevoked(fresh.GetSerial()), false)
	r.awaitRevoked(t, revokedInRelease...)
}

func (r *release) testRevoking(t *testing.T) {
	want := slices.Clone(revokedInRelease)
	revoke := func(req *pb.RevokeRequest, certificates ...string) []*pb.Reach {
		reply := Must(r.client(t, "operator").API.Revoke(t.Context(), req))(t)
		want = append(want, certificates...)
		r.awaitRevoked(t, want...)
		return reply.GetDestinations()
	}
	revoke(&pb.RevokeRequest{Target: &pb.RevokeRequest_Agent{Agent: "other-bot"}}, "other-bot.api", "other-bot.host")

	bySession := &pb.RevokeRequest{Target: &pb.RevokeRequest_Session{Session: r.session(t, "bot").GetId()}}
	var commands int32
	for _, destination := range revoke(bySession, "bot.api", "bot.host") {
		commands += destination.GetCommands()
	}
	Equal(t, "commands that were running", commands, 1)

	serial := r.credential(t, "platform.api").GetSerial()
	revoke(&pb.RevokeRequest{Target: &pb.RevokeRequest_Serial{Serial: serial}}, "platform.api")
}

func (r *release) testLedger(t *testing.T) {
	var export []byte
	stream := Must(r.client(t, "operator").API.ExportLedger(t.Context(), &pb.ExportLedgerRequest{}))(t)
	for {
		part, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			break
		}
		Check(t, err)
		export = append(export, part.GetData()...)
	}
	checkpoint := filepath.Join(r.dir, "saved", "checkpoint")
	for _, file := range []string{filepath.Join(r.dir, "saved", "export.jsonl"), Write(t, r.dir, "new.jsonl", export)} {
		mayfly(t, "", "audit", "verify", file, "--checkpoint", checkpoint).
			exits(t, 0, "agree with the saved checkpoint")
	}
}

// A record's bytes are hashed, so the names and the order of its fields are a stored format.
func TestTheFirstReleasesRecordsEncodeAsTheyDid(t *testing.T) {
	t.Parallel()
	count := 0
	for line := range strings.Lines(Read(t, top, "testdata/v1/saved/export.jsonl")) {
		if saved := string(decode[struct{ Record json.RawMessage }](t, line).Record); saved != "" {
			Equal(t, "a record", string(Must(json.Marshal(decode[ledger.Record](t, saved)))(t)), saved)
			count++
		}
	}
	if count == 0 {
		t.Fatal("the export has no records")
	}
}

func TestTheFirstReleasesKeyFolderRefusesAnEmptyStore(t *testing.T) {
	t.Parallel()
	r := copyRelease(t)
	r.location = filepath.Join(r.dir, "empty.db")
	FailsWith(t, r.start(t), ca.StoreBehind)
	// With no checkpoint, the names of the key files show that there is a deployment.
	Check(t, os.Remove(filepath.Join(r.dir, "keys", "checkpoint.json")))
	FailsWith(t, r.start(t), ca.StoreBehind)
}

// A recovery that had lost the policy left this row, which stops all issuing until a policy is applied.
func TestTheFirstReleasesRecoveryLockStillHolds(t *testing.T) {
	t.Parallel()
	r := copyRelease(t)
	db := Must(sql.Open("sqlite", r.location))(t)
	Must(db.ExecContext(t.Context(), "INSERT INTO blocks VALUES ('recovery', 'everything')"))(t)
	Check(t, db.Close())
	Check(t, r.start(t))
	operator, start := r.client(t, "operator"), &pb.StartSessionRequest{Agent: "bot"}
	_, err := operator.API.StartSession(t.Context(), start)
	FailsWith(t, err, ca.NoPolicy)

	source := "destinations: {api: {kind: x509}}\nagents: {bot: {}}\ngrants: [{name: web, who: [bot], what: [api]}]"
	Must(operator.API.ApplyPolicy(t.Context(), &pb.ApplyPolicyRequest{
		Source: []byte(source), RemoveDestinations: []string{"closed", "host", "deploy", "crm", "bank", "report"},
	}))(t)
	Must(operator.API.StartSession(t.Context(), start))(t)
}

// The first release's serials are in no series, and a backup knows none that were issued after it.
func TestRecoveringTheFirstReleasesBackupStopsItsLostCertificates(t *testing.T) {
	t.Parallel()
	r := copyRelease(t)
	db := Must(store.Open(t.Context(), r.location))(t)
	cfg := Must(config.Load(filepath.Join(r.dir, "mayfly.yaml")))(t)
	folder := Must(filekeys.Open(cfg.KeyFolder))(t)
	recovery := Must(engine.Recover(t.Context(), engine.Config{
		Store: db, Keys: folder,
		Witnesses: folder, ParsePolicy: policyfile.Stored,
		Address: cfg.Address, Operators: cfg.Operators, Now: r.clock,
	}, false))(t)
	Check(t, db.Close())
	equalSlices(t, "the SSH roots that were replaced", recovery.Replaced, []string{"host"})

	Check(t, r.start(t))
	known := r.credential(t, "bot.api").GetSerial()
	lost := known[:12] + strings.Repeat("f", len(known)-12) // Issued in the same millisecond.
	state := Must(r.client(t, "guard-api").Guard(t.Context(), 0))(t).State()
	Equal(t, lost+" is revoked", state.IsRevoked(lost), true)
}
