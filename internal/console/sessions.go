package console

import (
	"cmp"
	"net/http"
	"net/url"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (c *Console) sessions(r *http.Request) (any, error) {
	return c.api.ListSessions(r.Context(), &pb.ListSessionsRequest{Agent: field(r, "agent"), All: field(r, "all") != "", PageSize: rowsAtOnce, PageToken: field(r, "page")})
}

type sessionPage struct {
	activity

	Session *pb.Session // nil once the CA has forgotten it, which is long before its records
	Trail   []*pb.Use
}

// Filter is the query by which the ledger shows this session's records.
func (p sessionPage) Filter() url.Values { return url.Values{"session": {p.Session.GetId()}} }

func (c *Console) session(r *http.Request) (any, error) {
	id := r.PathValue("id")
	found, missing := c.api.GetSession(r.Context(), &pb.GetSessionRequest{Id: id})
	if missing != nil && ca.ReasonOf(missing) != ca.NotFound {
		return nil, missing
	}
	p, req := sessionPage{Session: found.GetSession(), Trail: found.GetTrail()}, &pb.ListRecordsRequest{Session: id, PageSize: rowsAtOnce, PageToken: field(r, "page")}
	var err error
	if p.Session == nil {
		if p.Ledger, err = c.api.ListRecords(r.Context(), req); err == nil && len(p.Ledger.GetRecords()) == 0 {
			err = missing
		}
		return p, err
	}
	since, until := p.Session.GetStartedAt().AsTime(), cmp.Or(p.Session.GetEndedAt(), p.Session.GetExpiresAt()).AsTime()
	if now := time.Now(); until.After(now) {
		until = now
	}
	p.activity, err = c.readLedger(r.Context(), req, since, since.Add(max(until.Sub(since)+time.Second, time.Minute)))
	return p, err
}

func (c *Console) askToRevoke(r *http.Request) (any, error) {
	return c.api.GetSession(r.Context(), &pb.GetSessionRequest{Id: r.PathValue("id")})
}

func (c *Console) revoke(r *http.Request) (notice, error) {
	reply, err := c.api.Revoke(r.Context(), &pb.RevokeRequest{Target: &pb.RevokeRequest_Session{Session: r.PathValue("id")}})
	return notice{Text: "The session is ended.\n" + show.RevocationResult(reply.GetDestinations())}, err
}
