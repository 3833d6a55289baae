package engine

import (
	"context"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// These say how long before an expiry an operator is warned. A host certificate is normally renewed at half life.
const (
	rootWarning = 365 * 24 * time.Hour
	hostWarning = protocol.HostTTL / 4
)

// warnings returns the problems that refuse nobody yet, but will unless someone acts.
// If the store is known to have failed, warnings does not wait for it.
func (c *CA) warnings(ctx context.Context, snap *snapshot, storeWorks bool) (list []error) {
	now := c.now()
	for _, a := range snap.authorities {
		if cert := a.active.Certificate; cert != nil && cert.NotAfter.Sub(now) < rootWarning {
			day := cert.NotAfter.Format(time.DateOnly)
			list = append(list, ca.Errorf(ca.Expiring, "the root of %s expires on %s", a, day).
				WithHint("run `%s`", a.Command(rotation.Auto)))
		}
	}
	if c.otherWarnings != nil {
		list = append(list, c.otherWarnings()...)
	}
	if err := c.announceErr.Load(); err != nil && *err != nil {
		list = append(list, ca.Errorf(ca.Unannounced, "a request for approval could not be announced").
			WithHint("check `announce` in mayfly.yaml, and its receiver; the CA keeps trying").WithCause(*err))
	}
	list = slices.Concat(list, c.clockWarnings(snap), c.peers.warnings())
	if !storeWorks {
		return list
	}
	return slices.Concat(list, c.rotationWarnings(ctx, snap), c.guardWarnings(ctx, snap, now))
}

// rotationWarnings lists the staged roots that wait for an operator.
func (c *CA) rotationWarnings(ctx context.Context, snap *snapshot) (list []error) {
	for _, a := range snap.authorities {
		wait, _ := c.pendingWait(ctx, a.Authority)
		if wait == nil || !wait.ForOperator || a.Next() != rotation.Activate {
			continue
		}
		const remedy = "install the output of `mayfly trust %s` on each, then run `%s`"
		list = append(list, ca.Errorf(ca.Waiting, "%s has a staged root, and %s", a, wait.Why).
			WithHint(remedy, a.Destination, a.Command(rotation.Activate)))
	}
	return list
}

func (c *CA) guardWarnings(ctx context.Context, snap *snapshot, now time.Time) (list []error) {
	guards, err := c.guardsAt(ctx, snap, "")
	if err != nil {
		return []error{err}
	}
	for _, g := range guards {
		if err := c.checkLag(ctx, g, now); err != nil {
			list = append(list, err)
		}
		if err := g.checkReport(now); err != nil {
			list = append(list, err)
		}
		if until := g.Report.HostExpiresAt; !until.IsZero() && until.Sub(now) < hostWarning {
			const problem = "the host certificate of %s expires at %s"
			list = append(list, ca.Errorf(ca.Expiring, problem, g.Name(), until.Format(time.RFC3339)).
				WithHint("see why its guard has not renewed it"))
		}
	}
	return list
}

// checkReport fails if the guard has stopped reporting, or reports a problem.
func (g *Guard) checkReport(now time.Time) error {
	switch {
	case g.Silent(now):
		const problem = "guard %s of %s has been silent since %s, " +
			"so it holds up rotations and its server may refuse everyone"
		return ca.Errorf(ca.GuardFailing, problem, g.Name(), g.Destination, g.Report.At.Format(time.RFC3339)).
			WithHint("start it or, if its server is gone, run `mayfly guard remove %s %s`", g.Destination, g.Name())
	case g.Report.Problem != "":
		return ca.Errorf(ca.GuardFailing, "guard %s of %s reports: %s", g.Name(), g.Destination, g.Report.Problem).
			WithHint("fix that on its server; the guard keeps trying")
	default:
		return nil
	}
}

// checkLag fails if a guard that enforces revocations has lacked one for longer than Revoke waits.
func (c *CA) checkLag(ctx context.Context, g *Guard, now time.Time) error {
	if g.Enforcement(now) != Lagging {
		return nil
	}
	lacking, err := c.store.Revocations(ctx, g.Destination, Revocation{Revision: g.Report.Revision + 1}, 1)
	if err != nil {
		return storeError(err)
	}
	if len(lacking) == 0 || now.Sub(lacking[0].At).Abs() < confirmTimeout {
		return nil
	}
	const problem = "guard %s of %s lags: it has not confirmed every revocation"
	return ca.Errorf(ca.GuardFailing, problem, g.Name(), g.Destination).
		WithHint("check its log, its connection to the CA, and that it is of this release; " +
			"its server may admit revoked certificates")
}
