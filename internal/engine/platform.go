package engine

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

const (
	// endedMemory is how long the CA remembers the end of a platform's session that never started here.
	// It is short, because a webhook endpoint hears of every session in its workspace.
	endedMemory = 30 * 24 * time.Hour
	sweepPage   = 500
)

// A Platform is the agent platform's API, for the sessions of one environment.
// Its errors have the
// reason [ca.PlatformUnavailable], and never mean that a session is over.
type Platform interface {
	Session(ctx context.Context, id string) (PlatformSession, error)
	// Pace waits until a background call fits within the platform's rate limit.
	Pace(ctx context.Context) error
}

// A PlatformSession is what a platform says of one of its sessions.
type PlatformSession struct {
	Agent string // the platform's id for it
	Over  bool   // it was terminated or deleted, or never existed

	Foreign bool // it belongs to another environment
}

// platformOrigin names a platform's session in the store, so its form never changes.
func platformOrigin(environment, id string) string { return "platform/" + environment + "/" + id }

// environment returns the named environment, if the caller may act for it.
func (c *CA) environment(caller *Caller, name string) (Environment, error) {
	env, ok := c.environments[name]
	allowed := caller.Role == policy.RoleOperator || caller.principal != nil && caller.principal.Environments[name]
	if !ok || !allowed {
		return env, ca.Errorf(ca.Forbidden, "%s has no environment %.63q", caller, name).
			WithHint("it must be under `environments` in mayfly.yaml " +
				"and, for a control plane, in its entry of the policy")
	}
	return env, nil
}

// checkPlatformSession fails for a session whose environment has left the configuration:
// neither a webhook nor the sweep would ever tell of its end.
func (c *CA) checkPlatformSession(s *Session) error {
	if _, ok := c.environments[s.Environment]; ok || s.Environment == "" {
		return nil
	}
	const problem = "session %s is of the environment %s, which the CA no longer has"
	return ca.Errorf(ca.Forbidden, problem, s.ID, s.Environment).
		WithHint("an operator must put that name back in mayfly.yaml, or else %s", newSessionHint)
}

// agentOf returns the agent of a new session. If the CA can ask the platform, only the platform's answer counts.
func (c *CA) agentOf(ctx context.Context, caller *Caller, req SessionRequest) (string, error) {
	var platform Platform
	if req.Environment != "" || req.PlatformSession != "" {
		if req.Environment == "" || !protocol.ValidPlatformID(req.PlatformSession) {
			const problem = "the environment or the platform's session id is missing or ill-formed"
			return "", ca.Errorf(ca.BadRequest, problem).
				WithHint("give both; an id is up to %d letters, digits and _ - . :", protocol.MaxPlatformID)
		}
		env, err := c.environment(caller, req.Environment)
		if err != nil {
			return "", err
		}
		platform = env.Platform
	}
	agents := caller.snapshot.policy.PlatformAgents
	if platform == nil {
		for agent := range maps.Values(agents) {
			if agent == req.Agent && caller.Role != policy.RoleOperator {
				const problem = "%s has platform_ids, so the platform must confirm each of its sessions"
				return "", ca.Errorf(ca.Forbidden, problem, agent).
					WithHint("give the platform's session id, and an environment that has its key in mayfly.yaml")
			}
		}
		if req.Agent == "" {
			return "", ca.Errorf(ca.BadRequest, "the request names no agent").
				WithHint("name one; only an environment that has its key in mayfly.yaml can do without")
		}
		return req.Agent, nil
	}
	return askPlatform(ctx, platform, agents, req)
}

// askPlatform takes the policy's agents by their ids on the platform.
func askPlatform(ctx context.Context, platform Platform, agents map[string]string, req SessionRequest) (string, error) {
	said, err := platform.Session(ctx, req.PlatformSession)
	switch agent := agents[said.Agent]; {
	case err != nil:
		return "", err
	case said.Over:
		return "", errPlatformEnded(req.PlatformSession)
	case said.Foreign:
		const problem = "the platform says that %s is not a session of the environment %s"
		return "", ca.Errorf(ca.Forbidden, problem, req.PlatformSession, req.Environment).
			WithHint("a webhook endpoint hears of every environment in its workspace: leave this session to its own")
	case agent == "":
		return "", ca.Errorf(ca.Forbidden, "the platform's agent %.128q is no agent of the policy", said.Agent).
			WithHint("list it under an agent's `platform_ids`")
	case req.Agent != "" && req.Agent != agent:
		const problem = "the platform says that %s is a session of %s, not of %.63q"
		return "", ca.Errorf(ca.Forbidden, problem, req.PlatformSession, agent, req.Agent).
			WithHint("leave the agent out")
	default:
		return agent, nil
	}
}

func errPlatformEnded(id string) error {
	return ca.Errorf(ca.SessionEnded, "the platform's session %s has ended, or never was", id).
		WithHint("check the id; a new session on the platform gets a new one here")
}

// endPlatformSession ends the session that is tied to a platform's session, and returns its id.
// If there is none yet, it prevents one from starting.
func (t *txn) endPlatformSession(environment, id, caller, cause string) (string, error) {
	origin := platformOrigin(environment, id)
	known, s, err := t.sessionOfOrigin(origin)
	switch {
	case err != nil:
		return "", err
	case !known:
		return "", t.write().PutOrigin(t.ctx, origin, "", t.now.Add(endedMemory))
	case s == nil || !s.EndedAt.IsZero():
		return "", nil
	default:
		return s.ID, t.endAndRevoke(s, ledger.Record{Caller: caller, Details: map[string]string{"cause": cause}})
	}
}

// keepSweeping sweeps an environment regularly, to make up for webhooks that were lost.
func (c *CA) keepSweeping(ctx context.Context, environment string) {
	env := c.environments[environment]
	if env.Platform == nil {
		return
	}
	for sleep.For(ctx, env.SweepEvery) {
		if !c.acquireLease(ctx, "sweep/"+environment, env.SweepEvery) {
			continue
		}
		if err := c.sweep(ctx, environment); err != nil && ctx.Err() == nil {
			c.log.WarnContext(ctx, "the sweep could not confirm every session",
				"environment", environment, "problem", err, "cause", errors.Unwrap(err))
		}
	}
}

// sweep asks the platform about each live session, and ends those that the platform says are over.
// If the platform does not answer for a session, that session goes on.
func (c *CA) sweep(ctx context.Context, environment string) (failure error) {
	platform := c.environments[environment].Platform
	filter := SessionFilter{Environment: environment, LiveAt: c.now(), Limit: sweepPage}
	for {
		sessions, err := c.store.Sessions(ctx, filter)
		if err != nil || len(sessions) == 0 {
			return errors.Join(failure, storeError(err))
		}
		for _, s := range sessions {
			if err := platform.Pace(ctx); err != nil {
				return err
			}
			said, err := platform.Session(ctx, s.PlatformSession)
			if err == nil && said.Over {
				err = c.commit(ctx, func(t *txn) error {
					_, err := t.endPlatformSession(environment, s.PlatformSession, callerCA, "sweep")
					return err
				})
			}
			filter.Before = s.Seq
			if err != nil {
				failure = err
			}
		}
	}
}
