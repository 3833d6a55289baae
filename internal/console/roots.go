package console

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	holdersAtOnce = 20
	retiredShown  = 4
)

type roots struct {
	Holders                  []*holder
	Total, Rotating, Failing int
	Next                     string // the page after this one, if there is any
}

// A holder is a destination or, with no name, the CA itself.
type holder struct {
	Name              string
	Authorities       []timeline
	Guards            []*pb.Guard
	Rotating, Failing bool
}

// A timeline is an authority's generations from the making of the oldest until now.
type timeline struct {
	*pb.Authority

	From  *timestamppb.Timestamp
	Lives []life
	Steps []step // of a rotation under way
}

type life struct {
	*pb.Generation

	X, Width string
}

type step struct{ Name, State string }

func (c *Console) roots(r *http.Request) (any, error) {
	name := field(r, "destination")
	guards, err := c.api.ListGuards(r.Context(), &pb.ListGuardsRequest{Destination: name})
	if err != nil {
		return nil, err
	}
	authorities, err := c.api.ListAuthorities(r.Context(), &pb.ListAuthoritiesRequest{Destination: name, Retired: retiredShown})
	if err != nil {
		return nil, err
	}
	all := holders(authorities.GetAuthorities(), guards.GetGuards())
	p := roots{Total: len(all)}
	for _, h := range all {
		p.Rotating, p.Failing = p.Rotating+one(h.Rotating), p.Failing+one(h.Failing)
	}
	skip, _ := strconv.Atoi(field(r, "page"))
	if p.Holders = all[min(max(skip, 0), len(all)):]; len(p.Holders) > holdersAtOnce {
		p.Holders, p.Next = p.Holders[:holdersAtOnce], strconv.Itoa(max(skip, 0)+holdersAtOnce)
	}
	return p, nil
}

// holders puts first what needs watching, and the CA's own root after the destinations'.
func holders(authorities []*pb.Authority, guards []*pb.Guard) []*holder {
	byName, now := map[string]*holder{}, time.Now()
	for _, a := range authorities {
		h := cmp.Or(byName[a.GetDestination()], &holder{Name: a.GetDestination()})
		h.Authorities, h.Rotating = append(h.Authorities, plot(a, now)), h.Rotating || a.GetNextStep() != ""
		byName[h.Name] = h
	}
	for _, g := range guards {
		if h := byName[g.GetDestination()]; h != nil {
			h.Guards, h.Failing = append(h.Guards, g), h.Failing || g.GetState() == "silent" || g.GetReport().GetProblem() != ""
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *holder) int {
		return cmp.Or(one(b.Failing)-one(a.Failing), one(b.Rotating)-one(a.Rotating), one(a.Name == "")-one(b.Name == ""), strings.Compare(a.Name, b.Name))
	})
}

func one(yes bool) int {
	if yes {
		return 1
	}
	return 0
}

func plot(a *pb.Authority, now time.Time) timeline {
	const thinnest = 0.015 // A root of a minute's age must show beside one of a year's.
	t := timeline{Authority: a, From: a.GetGenerations()[0].GetCreatedAt()}
	place := func(at time.Time) float64 {
		return min(float64(at.Sub(t.From.AsTime()))/float64(max(now.Sub(t.From.AsTime()), 1)), 1)
	}
	for _, g := range a.GetGenerations() {
		from, to := min(place(g.GetCreatedAt().AsTime()), 1-thinnest), 1.0
		if rotation.State(g.GetState()) == rotation.Retired {
			to = place(g.GetSince().AsTime())
		}
		t.Lives = append(t.Lives, life{g, percent(from), percent(max(to-from, thinnest))})
	}
	switch rotation.Step(a.GetNextStep()) {
	case rotation.Activate:
		t.Steps = []step{{"Stage", "done"}, {"Activate", "next"}, {"Retire", "later"}}
	case rotation.Retire:
		t.Steps = []step{{"Stage", "done"}, {"Activate", "done"}, {"Retire", "next"}}
		if show.NumberIn(a, rotation.Retiring) > show.NumberIn(a, rotation.Active) {
			t.Steps[1].Name = "Roll back"
		}
	default:
	}
	return t
}
