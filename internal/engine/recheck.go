package engine

import (
	"errors"
	"slices"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/rotation"
)

// errConflict makes [CA.As] run the request again, on a new snapshot.
var errConflict = ca.Errorf(ca.Conflict, "the CA's state changed while the request was under way").
	WithHint("try again")

// maxTries bounds how often one request is decided again.
const maxTries = 8

// retryOnConflict runs a request again if its commit finds that the policy or a root has changed since it was decided.
func retryOnConflict(request func() error) error {
	for try := 1; ; try++ {
		err := request()
		if !errors.Is(err, errConflict) || try == maxTries {
			return err
		}
	}
}

// recheckCaller fails if the caller's rights have changed since it was authenticated.
func (t *txn) recheckCaller(caller *Caller) error {
	if t.head.PolicyVersion != caller.snapshot.PolicyVersion {
		return errConflict
	}
	if t.head.RevocationVersion == caller.snapshot.RevocationVersion {
		return nil
	}
	blocks, err := t.Blocks(t.ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(blocks, caller.snapshot.blocks) {
		return errConflict
	}
	if caller.Session == nil && caller.Guard == nil {
		return nil
	}
	e, err := findEnrolled(t.ctx, t, caller.Key)
	if err != nil {
		return err
	}
	return e.checkActive(caller.now)
}

// recheckRoots fails if a destination's roots have changed since the snapshot.
// It covers the root that signed, and the host roots that the reply names.
func (t *txn) recheckRoots(snap *snapshot, destination string) error {
	if t.head.RootVersion == snap.RootVersion {
		return nil
	}
	for _, before := range []*loadedAuthority{snap.clientAuthority(destination), snap.hostAuthority(destination)} {
		if before == nil {
			continue
		}
		current, err := t.Authority(t.ctx, before.ID)
		if err != nil {
			return err
		}
		if current == nil || current.Removed || !sameStates(current, before.Authority) {
			return errConflict
		}
	}
	return nil
}

func sameStates(a, b *rotation.Authority) bool {
	sameState := func(x, y rotation.Generation) bool { return x.State == y.State }
	return slices.EqualFunc(a.Generations, b.Generations, sameState)
}
