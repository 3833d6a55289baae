// Package engine is the CA's stateful logic: callers, sessions, issuing, approvals, revocation,
// rotation and guards. It knows no transport and no SQL. Package ca lists the promises that it keeps.
//
// [Open] a [CA] on a [Store] and a key holder, and keep [CA.Run] going. Each request goes through [CA.As],
// which authenticates it and gives a [Caller]. Each method that takes a Caller checks its role.
//
// Read these files first:
//
//   - issue.go has [CA.Issue], the one path by which a credential reaches an agent.
//   - commit.go has the commit, through which every write goes.
//   - snapshot.go has the state that is held in memory, so that most decisions read no database.
//   - revoke.go and feed.go show how a revocation reaches a guard.
package engine
