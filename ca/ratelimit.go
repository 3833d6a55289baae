package ca

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// rates holds each session that has called lately to its agent's limit. It is
// kept in memory, since it is there to spare the store.
type rates struct{ bySession sync.Map }

func (r *rates) allow(s *Session, limits Limits, now time.Time) error {
	perSecond := rate.Limit(float64(limits.Calls) / limits.Per.Seconds())
	cached, _ := r.bySession.Load(s.ID)
	if cached == nil {
		cached, _ = r.bySession.LoadOrStore(s.ID, rate.NewLimiter(perSecond, limits.Calls))
	}
	l := cached.(*rate.Limiter) //nolint:forcetypeassert // Nothing else is stored there.
	if l.Limit() != perSecond || l.Burst() != limits.Calls {
		l = rate.NewLimiter(perSecond, limits.Calls) // The policy has changed.
		r.bySession.Store(s.ID, l)
	}
	if l.AllowN(now, 1) {
		return nil
	}
	wait := time.Duration((1 - l.TokensAt(now)) / float64(perSecond) * float64(time.Second))
	return Errorf(RateLimited, "this session has made too many calls").WithRetry(wait, ", and use a credential for as long as it is valid")
}

// forget drops each limiter that a new one would equal.
func (r *rates) forget(now time.Time) {
	for id, cached := range r.bySession.Range {
		if l, ok := cached.(*rate.Limiter); ok && l.TokensAt(now) >= float64(l.Burst()) {
			r.bySession.Delete(id)
		}
	}
}
