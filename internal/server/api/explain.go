package api

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) Explain(ctx context.Context, req *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	caller := callerOf(ctx)
	return explain(req, caller.Now(), func(scenario *policy.Scenario) (*policy.Explanation, error) {
		return s.ca.Explain(ctx, caller, scenario, req.GetSession())
	})
}

// ExplainOffline answers as a CA with this policy would. It cannot look up a real session.
func ExplainOffline(p *policy.Policy, req *pb.ExplainRequest) (*pb.ExplainResponse, error) {
	return explain(req, time.Now(), func(scenario *policy.Scenario) (*policy.Explanation, error) {
		return p.Explain(scenario, nil)
	})
}

type explainFunc func(*policy.Scenario) (*policy.Explanation, error)

func explain(req *pb.ExplainRequest, now time.Time, ask explainFunc) (*pb.ExplainResponse, error) {
	from, err := netip.ParseAddr(req.GetFrom())
	if err != nil && req.GetFrom() != "" {
		return nil, ca.Errorf(ca.BadRequest, "%.80q is not an address", req.GetFrom()).
			WithHint("give one such as 10.1.2.3")
	}
	if req.GetSession() != "" && (req.GetAgent() != "" || len(req.GetAnchors()) > 0) {
		return nil, ca.Errorf(ca.BadRequest, "a session has its own agent and anchors").
			WithHint("give either a session, or an agent and its anchors")
	}
	e, err := ask(&policy.Scenario{
		Issued:  req.GetIssued(),
		Holding: req.GetHolding(),
		Input: policy.Input{
			Session:     &policy.Session{ID: policy.ExampleSession, Agent: req.GetAgent(), Anchors: req.GetAnchors()},
			Destination: req.GetDestination(),
			At:          cmp.Or(timeOf(req.GetAt()), now),
			From:        from.Unmap(),
			Why:         req.GetWhy(),
			Params:      req.GetParams(),
		},
	})
	if err != nil {
		return nil, err
	}
	reply := &pb.ExplainResponse{
		Verdict:   string(e.Verdict),
		Rule:      e.Rule,
		Line:      toInt32(e.Line),
		Check:     e.Check,
		Detail:    e.Detail,
		Tripwire:  e.Tripwire,
		Evidence:  e.Redacted,
		Values:    valuesToProto(e.Values),
		Login:     e.Login,
		Command:   e.Command,
		Approvers: e.Approvers,
	}
	if e.ToAgent != nil {
		reply.Refusal = &pb.Problem{Reason: string(e.ToAgent.Reason), Message: e.ToAgent.Message, Hint: e.ToAgent.Hint}
	} else {
		reply.Ttl = durationpb.New(e.TTL.Truncate(time.Second))
	}
	for _, g := range e.Skipped {
		only := ""
		if g.When != nil {
			only = " on " + g.When.String()
		}
		if g.Where != nil {
			only += " from " + strings.Trim(fmt.Sprint(g.Where), "[]")
		}
		reply.Skipped = append(reply.Skipped, fmt.Sprintf("%s on line %d holds only%s", g.Name, g.Line, only))
	}
	return reply, nil
}
