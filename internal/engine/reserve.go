package engine

import (
	"context"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// A Reserve is disk space that a store keeps free, so that operators can still revoke,
// export and prune when its disk is full.
type Reserve interface {
	// MaintainReserve is called at each round of maintenance. It returns an [ca.Error] with
	// the reason [ca.DiskFull] if the disk is full or nearly so.
	MaintainReserve(ctx context.Context) error
	// OnReserve reports, without I/O, that the disk is full.
	OnReserve() bool
}

// checkDiskSpace fails while the disk is full, so that the reserve is left for revocations.
func (c *CA) checkDiskSpace() error {
	if c.reserve == nil || !c.reserve.OnReserve() {
		return nil
	}
	return ca.Errorf(ca.DiskFull, "the CA's disk is full, so it records and hands out nothing new").
		WithHint("an operator must make room, or run `mayfly audit export` and `mayfly audit prune`")
}

// checkDiskSpaceFor is checkDiskSpace for a caller's commit. Operators may always use the reserve.
func (c *CA) checkDiskSpaceFor(caller *Caller) error {
	if caller.Role == policy.RoleOperator || caller.mayUseReserve {
		return nil
	}
	return c.checkDiskSpace()
}

// withReserve returns the caller for a commit that must succeed on a full disk too.
func (c *Caller) withReserve() *Caller {
	urgent := *c
	urgent.mayUseReserve = true
	return &urgent
}

func (c *CA) maintainReserve(ctx context.Context) error {
	if c.reserve == nil {
		return nil
	}
	return c.reserve.MaintainReserve(ctx)
}
