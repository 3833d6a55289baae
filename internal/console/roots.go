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

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	cardsPerPage = 20
	retiredShown = 4
)

type rootsPage struct {
	Cards                    []*rootsCard
	Total, Rotating, Failing int    // numbers of cards, on all pages
	Next                     string // the token of the next page, or "" on the last page
}

// A rootsCard shows the roots and guards of one destination or, if it has no name, the CA's own root.
type rootsCard struct {
	Name          string
	Authorities   []timeline
	Guards        []*pb.Guard
	CanHaveGuards bool
	Rotating      bool
	Failing       bool // one of the guards is silent or reports a problem
}

// A timeline shows an authority's generations, from the creation of the oldest until now.
type timeline struct {
	*pb.Authority

	From      *timestamppb.Timestamp
	Lifespans []lifespan
	Steps     []rotationStep // nil unless a rotation is under way
}

// A lifespan is one generation's bar in a timeline. Its measures are percentages.
type lifespan struct {
	*pb.Generation

	X, Width string
}

// A rotationStep is a step with its state, which is "done", "next" or "later".
type rotationStep struct{ Name, State string }

func (c *Console) roots(r *http.Request) (any, error) {
	name := filter(r, "destination")
	guards, err := c.api.ListGuards(r.Context(), &pb.ListGuardsRequest{Destination: name})
	if err != nil {
		return nil, err
	}
	authorities, err := c.api.ListAuthorities(r.Context(), &pb.ListAuthoritiesRequest{
		Destination: name,
		Retired:     retiredShown,
	})
	if err != nil {
		return nil, err
	}
	cards := rootsCards(authorities.GetAuthorities(), guards.GetGuards())
	p := rootsPage{Total: len(cards)}
	for _, card := range cards {
		if card.Rotating {
			p.Rotating++
		}
		if card.Failing {
			p.Failing++
		}
	}
	skip, _ := strconv.Atoi(filter(r, "page"))
	skip = min(max(skip, 0), len(cards))
	p.Cards = cards[skip:]
	if len(p.Cards) > cardsPerPage {
		p.Cards = p.Cards[:cardsPerPage]
		p.Next = strconv.Itoa(skip + cardsPerPage)
	}
	return p, nil
}

// rootsCards groups authorities and guards by destination. Cards with a failing guard come first, and then cards with a
// rotation under way. Among equals, the CA's own root comes after the destinations.
func rootsCards(authorities []*pb.Authority, guards []*pb.Guard) []*rootsCard {
	now := time.Now()
	byName := map[string]*rootsCard{}
	for _, a := range authorities {
		name := a.GetDestination()
		card := byName[name]
		if card == nil {
			card = &rootsCard{Name: name, CanHaveGuards: name != "" && pki.Kind(a.GetKind()).Traits().Guarded}
			byName[name] = card
		}
		card.Authorities = append(card.Authorities, newTimeline(a, now))
		if a.GetNextStep() != "" {
			card.Rotating = true
		}
	}
	for _, g := range guards {
		card := byName[g.GetDestination()]
		if card == nil {
			continue
		}
		card.Guards = append(card.Guards, g)
		if g.GetState() == "silent" || g.GetReport().GetProblem() != "" {
			card.Failing = true
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b *rootsCard) int {
		return cmp.Or(
			trueFirst(a.Failing, b.Failing),
			trueFirst(a.Rotating, b.Rotating),
			trueFirst(a.Name != "", b.Name != ""),
			strings.Compare(a.Name, b.Name),
		)
	})
}

// trueFirst is a comparison that sorts true before false.
func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}

func newTimeline(a *pb.Authority, now time.Time) timeline {
	const minWidth = 0.015 // A root that is a minute old must be visible beside a root that is a year old.
	t := timeline{Authority: a, From: a.GetGenerations()[0].GetCreatedAt()}
	start := t.From.AsTime()
	// position returns a time's place on the timeline, where 0 is the start and 1 is now.
	position := func(at time.Time) float64 {
		return min(float64(at.Sub(start))/float64(max(now.Sub(start), 1)), 1)
	}
	for _, g := range a.GetGenerations() {
		from := min(position(g.GetCreatedAt().AsTime()), 1-minWidth)
		to := 1.0
		if rotation.State(g.GetState()) == rotation.Retired {
			to = position(g.GetSince().AsTime())
		}
		width := max(to-from, minWidth)
		t.Lifespans = append(t.Lifespans, lifespan{Generation: g, X: percent(from), Width: percent(width)})
	}
	switch rotation.Step(a.GetNextStep()) {
	case rotation.Activate:
		t.Steps = []rotationStep{{"Stage", "done"}, {"Activate", "next"}, {"Retire", "later"}}
	case rotation.Retire:
		t.Steps = []rotationStep{{"Stage", "done"}, {"Activate", "done"}, {"Retire", "next"}}
		if show.NumberIn(a, rotation.Retiring) > show.NumberIn(a, rotation.Active) {
			t.Steps[1].Name = "Roll back"
		}
	default:
	}
	return t
}
