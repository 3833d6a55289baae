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
	return c.api.ListSessions(r.Context(), &pb.ListSessionsRequest{
		Agent:     filter(r, "agent"),
		All:       filter(r, "all") != "",
		PageSize:  rowsPerPage,
		PageToken: filter(r, "page"),
	})
}

type sessionPage struct {
	activity

	Session *pb.Session // nil once the CA has deleted the session, whose records it keeps much longer
	Trail   []*pb.Use
}

// Filter returns the query with which the ledger shows this session's records.
func (p sessionPage) Filter() url.Values { return url.Values{"session": {p.Session.GetId()}} }

func (c *Console) session(r *http.Request) (any, error) {
	id := r.PathValue("id")
	found, sessionErr := c.api.GetSession(r.Context(), &pb.GetSessionRequest{Id: id})
	if sessionErr != nil && ca.ReasonOf(sessionErr) != ca.NotFound {
		return nil, sessionErr
	}
	p := sessionPage{Session: found.GetSession(), Trail: found.GetTrail()}
	req := &pb.ListRecordsRequest{Session: id, PageSize: rowsPerPage, PageToken: filter(r, "page")}
	var err error
	if p.Session == nil {
		if p.Ledger, err = c.api.ListRecords(r.Context(), req); err != nil {
			return nil, err
		}
		if len(p.Ledger.GetRecords()) == 0 {
			return p, sessionErr
		}
		return p, nil
	}

	// The chart covers the session's life so far, and at least a minute.
	since := p.Session.GetStartedAt().AsTime()
	until := cmp.Or(p.Session.GetEndedAt(), p.Session.GetExpiresAt()).AsTime()
	if now := time.Now(); until.After(now) {
		until = now
	}
	length := max(until.Sub(since)+time.Second, time.Minute)
	p.activity, err = c.readLedger(r.Context(), req, since, since.Add(length))
	return p, err
}

func (c *Console) askToRevoke(r *http.Request) (any, error) {
	return c.api.GetSession(r.Context(), &pb.GetSessionRequest{Id: r.PathValue("id")})
}

func (c *Console) revoke(r *http.Request) (notice, error) {
	reply, err := c.api.Revoke(r.Context(), &pb.RevokeRequest{
		Target: &pb.RevokeRequest_Session{Session: r.PathValue("id")},
	})
	return notice{Text: "The session is ended.\n" + show.RevocationResult(reply.GetDestinations())}, err
}
