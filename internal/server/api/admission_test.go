package api

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestNoCallerTakesEveryCall(t *testing.T) {
	var a admission
	var tickets []*ticket
	// fill makes 5,000 calls, spread over a number of keys, and returns how many were admitted.
	fill := func(role policy.Role, keys int) (admitted int) {
		for i := range 5000 {
			next := &ticket{release: func() {}}
			if a.charge(next, callerID{role, fmt.Sprint(keys, i%keys)}) == nil {
				tickets = append(tickets, next)
				admitted++
			}
		}
		return admitted
	}
	Equal(t, "calls of one session", fill(policy.RoleAgent, 1), maxCalls/2)
	Equal(t, "calls of many others", fill(policy.RoleAgent, 5000), maxCalls/2)
	Equal(t, "calls of a guard", fill(policy.RoleGuard, 1), maxCalls/2)
	Equal(t, "calls of an operator", fill(policy.RoleOperator, 1), 5000)
	for _, ticket := range tickets {
		ticket.done()
	}
	Equal(t, "keys that are remembered", len(a.calls.held)+len(a.guardCalls.held), 0)
}

func TestAStrangerLeavesCallsForItsOwnAddress(t *testing.T) {
	var a admission
	fill := func(address string) (admitted int) {
		c := &conn{}
		for a.chargeUnidentified(&ticket{conn: c}, netip.MustParseAddr(address)) == nil {
			admitted++
		}
		return admitted
	}
	Equal(t, "calls of the stranger", fill("192.0.2.1"), ownCalls+maxCalls/2)
	Equal(t, "calls on another connection from there", fill("192.0.2.1"), ownCalls)
	Equal(t, "calls from elsewhere", fill("192.0.2.2"), ownCalls+maxCalls/4)
}

func TestOnlyConnectionsThatFailedQueueForTheStore(t *testing.T) {
	s := newAuthFailureLimiter()
	failed, fresh := source{connection: "192.0.2.1:1"}, source{connection: "192.0.2.1:2"}
	s.record(failed, ca.Errorf(ca.UnknownCaller, "unknown"))
	var done func()
	for range maxSuspectLookups {
		done = Must(s.awaitLookup(t.Context(), failed))(t)
	}
	gone, leave := context.WithCancel(t.Context())
	leave()
	_, err := s.awaitLookup(gone, failed)
	Fails(t, err, "canceled")
	Must(s.awaitLookup(gone, fresh))(t)
	done()
	Must(s.awaitLookup(t.Context(), failed))(t)
}

func TestATrackedReplyIsAlwaysReportedGone(t *testing.T) {
	for _, how := range []string{"freed", "dropped", "its connection closed", "not encodable"} {
		ctx, end := context.WithCancel(t.Context())
		gone, reply := make(chan struct{}), &pb.GetStatusResponse{}
		if how == "not encodable" {
			reply.Name = "\xff"
		}
		data, _ := codec{}.Marshal(track(&conn{ctx: ctx}, reply, func() { close(gone) }))
		switch how {
		case "freed":
			data.Free()
		case "dropped":
			data = nil
		case "its connection closed":
			end()
		}
		Eventually(t, "a reply that is "+how, func() error {
			runtime.GC()
			select {
			case <-gone:
				return nil
			default:
				return fmt.Errorf("it is still counted, with %d buffers", len(data))
			}
		})
		end()
	}
}
