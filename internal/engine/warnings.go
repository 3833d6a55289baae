package engine

import (
	"context"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// How long before an expiry it is worth an operator's attention. A host
// certificate is renewed with twice this left.
const (
	rootWarning = 365 * 24 * time.Hour
	hostWarning = protocol.HostTTL / 4
)

// warnings returns what refuses nobody yet, and will unless someone acts.
func (c *CA) warnings(ctx context.Context, v *snapshot, storeWorks bool) (list []error) {
	now := c.now()
	if !storeWorks {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 0) // It is reported by itself, and must not be waited for.
		defer cancel()
	}
	for _, a := range v.authorities {
		if cert := a.active.Certificate; cert != nil && cert.NotAfter.Sub(now) < rootWarning {
			list = append(list, ca.Errorf(ca.Expiring, "the root of %s expires on %s", a, cert.NotAfter.Format(time.DateOnly)).WithHint("run `%s`", a.Command(rotation.Auto)))
		}
		if w, _ := c.pendingWait(ctx, a.Authority); w != nil && w.ForOperator && a.Next() == rotation.Activate {
			list = append(list, ca.Errorf(ca.Waiting, "%s has a staged root, and %s", a, w.Why).
				WithHint("install the output of `mayfly trust %s` on each, then run `%s`", a.Destination, a.Command(rotation.Activate)))
		}
	}
	if c.otherWarnings != nil {
		list = append(list, c.otherWarnings()...)
	}
	if err := c.unannounced.Load(); err != nil && *err != nil {
		list = append(list, ca.Errorf(ca.Unannounced, "a request for approval could not be announced").WithHint("check `announce` in mayfly.yaml, and its receiver; the CA keeps trying").WithCause(*err))
	}
	list = slices.Concat(list, c.clockWarnings(v), c.peers.warnings())
	guards, err := c.guardsAt(ctx, v, "")
	if err != nil && storeWorks {
		list = append(list, err)
	}
	for _, g := range guards {
		if err := c.checkLag(ctx, g, now); err != nil {
			list = append(list, err)
		}
		switch r := g.Report; {
		case g.Silent(now):
			list = append(list, ca.Errorf(ca.GuardFailing, "guard %s of %s has been silent since %s, so it holds up rotations and its server may refuse everyone", g.Name(), g.Destination, r.At.Format(time.RFC3339)).
				WithHint("start it or, if its server is gone, run `mayfly guard remove %s %s`", g.Destination, g.Name()))
		case r.Problem != "":
			list = append(list, ca.Errorf(ca.GuardFailing, "guard %s of %s reports: %s", g.Name(), g.Destination, r.Problem).WithHint("mend that on its server; the guard keeps trying"))
		}
		if until := g.Report.HostExpiresAt; !until.IsZero() && until.Sub(now) < hostWarning {
			list = append(list, ca.Errorf(ca.Expiring, "the host certificate of %s expires at %s", g.Name(), until.Format(time.RFC3339)).WithHint("see why its guard has not renewed it"))
		}
	}
	return list
}

// checkLag fails if a guard that enforces revocations has lacked one for longer than Revoke waits.
func (c *CA) checkLag(ctx context.Context, g *Guard, now time.Time) error {
	if g.Revocations(now) != Lagging {
		return nil
	}
	lacking, err := c.store.Revocations(ctx, g.Destination, Revocation{Revision: g.Report.Revision + 1}, 1)
	if err != nil || len(lacking) == 0 {
		return storeError(err)
	}
	if now.Sub(lacking[0].At).Abs() < confirmLimit {
		return nil
	}
	return ca.Errorf(ca.GuardFailing, "guard %s of %s lags: it has not confirmed every revocation", g.Name(), g.Destination).
		WithHint("check its log and its way to the CA, and that it is of this release; its server may admit revoked certificates")
}
