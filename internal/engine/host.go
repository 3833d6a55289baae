package engine

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"time"

	namepolicy "github.com/smallstep/certificates/policy"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// checkHostsCover fails unless each of the names is one of the destination's hosts.
func checkHostsCover(d *policy.Destination, names []string) error {
	refusal := ca.Errorf(ca.Forbidden, "the hosts of %s do not cover %s", d.Name, strings.Join(names, ", ")).
		WithHint("list each name under the destination's `hosts` in the policy")
	if len(d.Hosts) == 0 {
		return refusal // The library would allow every name if it had no rule.
	}
	var domains, addresses []string
	for _, host := range d.Hosts {
		if _, err := netip.ParseAddr(host); err == nil {
			addresses = append(addresses, host)
		} else {
			domains = append(domains, host)
		}
	}
	rules, err := namepolicy.New(
		namepolicy.WithPermittedDNSDomains(domains...),
		namepolicy.WithPermittedIPsOrCIDRs(addresses...),
	)
	if err != nil || rules.AreSANsAllowed(names) != nil {
		return refusal
	}
	return nil
}

// IssueHost certifies the key of a guard's server, for the names that an
// operator gave that guard. Like [CA.Issue] it decides, signs and commits.
func (c *CA) IssueHost(ctx context.Context, caller *Caller, publicKey []byte) (*Credential, error) {
	if err := c.requireRole(ctx, caller, "IssueHost", policy.RoleGuard); err != nil {
		return nil, err
	}
	g := caller.Guard
	snap := caller.snapshot
	record := g.newRecord(ledger.EventHostIssue, ledger.Issued, caller.String())
	record.Details["hosts"] = strings.Join(g.Hosts, ",")
	if snap.unreadable != nil {
		return nil, snap.unreadable
	}
	d, err := snap.destination(g.Destination)
	if err != nil {
		return nil, err
	}
	key, err := (&Request{PublicKey: publicKey}).parseKey(caller)
	if err = errors.Join(checkHostsCover(d, g.Hosts), err); err != nil {
		return nil, c.refuse(ctx, caller, record, err)
	}
	if err := c.chargeRecord(caller); err != nil {
		return nil, err
	}
	a := snap.hostAuthority(d.Name)
	if a == nil {
		if err := c.addHostAuthority(ctx, caller, d); err != nil {
			return nil, err
		}
		return nil, errConflict // Run the request again, on a snapshot that has the new root.
	}

	by, err := c.rootSigner(ctx, a.active)
	if err != nil {
		return nil, err
	}
	signed, err := a.profile.SignHost(by, &pki.Host{
		Destination: d.Name, Names: g.Hosts, Key: key,
		IssuedAt: caller.now, ExpiresAt: caller.now.UTC().Add(protocol.HostTTL).Truncate(time.Second),
	})
	if err != nil {
		return nil, err
	}
	cred := &Credential{Signed: *signed, Kind: d.Kind, IssuedAt: caller.now}
	nothingElse := func(*txn) error { return nil }
	if err := c.commitCredential(ctx, caller, a.active, key, cred, record, nothingElse); err != nil {
		return nil, err
	}
	return cred, nil
}

// addHostAuthority makes a destination's first host root.
func (c *CA) addHostAuthority(ctx context.Context, caller *Caller, d *policy.Destination) error {
	a, err := c.newAuthority(ctx, rotation.ForHosts, d.Name, d.Kind, caller.now)
	if err != nil {
		return err
	}
	return c.commitAs(ctx, caller, func(t *txn) error {
		if t.head.RootVersion != caller.snapshot.RootVersion {
			return errConflict // Another guard may have been first.
		}
		return t.createAuthority(a, caller.String())
	})
}
