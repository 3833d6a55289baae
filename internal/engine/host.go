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
	refusal := ca.Errorf(ca.Forbidden, "the hosts of %s do not cover %s", d.Name, strings.Join(names, ", ")).WithHint("list each name under the destination's `hosts` in the policy")
	if len(d.Hosts) == 0 {
		return refusal // An engine with no rule allows every name.
	}
	var domains, addresses []string
	for _, host := range d.Hosts {
		if _, err := netip.ParseAddr(host); err == nil {
			addresses = append(addresses, host)
		} else {
			domains = append(domains, host)
		}
	}
	engine, err := namepolicy.New(namepolicy.WithPermittedDNSDomains(domains...), namepolicy.WithPermittedIPsOrCIDRs(addresses...))
	if err == nil {
		err = engine.AreSANsAllowed(names)
	}
	if err != nil {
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
	g, v := caller.Guard, caller.snapshot
	record := g.record(ledger.EventHostIssue, ledger.Issued, caller.String())
	record.Details["hosts"] = strings.Join(g.Hosts, ",")
	if v.unreadable != nil {
		return nil, v.unreadable
	}
	d, err := v.destination(g.Destination)
	if err != nil {
		return nil, err
	}
	key, err := (&Request{PublicKey: publicKey}).key(caller)
	if err = errors.Join(checkHostsCover(d, g.Hosts), err); err != nil {
		return nil, c.refuse(ctx, caller, record, err)
	}
	if err := c.chargeRecord(caller); err != nil {
		return nil, err
	}
	a := v.hosts(d.Name)
	if a == nil {
		return nil, c.addHostAuthority(ctx, caller, d)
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
	return c.commitCredential(ctx, caller, a.active, key, cred, record, func(*txn) error { return nil })
}

// addHostAuthority makes a destination's first root for hosts, and has the request run again.
func (c *CA) addHostAuthority(ctx context.Context, caller *Caller, d *policy.Destination) error {
	a, err := c.newAuthority(ctx, rotation.ForHosts, d.Name, d.Kind, caller.now)
	if err != nil {
		return err
	}
	return c.commitAs(ctx, caller, func(t *txn) error {
		if t.head.RootVersion == caller.snapshot.RootVersion {
			if err := t.createAuthority(a, caller.String()); err != nil {
				return err
			}
		}
		return errConflict
	})
}
