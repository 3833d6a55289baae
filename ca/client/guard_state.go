package client

import (
	"crypto/x509"
	"errors"
	"slices"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A State is one version of a guard's feed, with every revocation so far. It does not change,
// except that IsRevoked may know of later revocations too.
type State struct {
	*pb.Feed // Its revoked serials may be patterns, which IsRevoked understands.
	// Replaced is closed when there is a newer State.
	Replaced chan struct{}

	revoked *protocol.SerialSet
	roots   *x509.CertPool
}

// IsRevoked reports whether the serial, in the ledger's form, is revoked.
func (s *State) IsRevoked(serial string) bool { return s.revoked.Has(serial) }

// Generations returns the generation of each root.
func (s *State) Generations() (list []int32) {
	for _, r := range s.GetRoots() {
		list = append(list, r.GetGeneration())
	}
	return list
}

// with returns a State that has the roots and names of s, and the given revocations.
func (s *State) with(r *revocations, revision int64) *State {
	feed := &pb.Feed{
		Destination: s.GetDestination(), Hosts: s.GetHosts(), Logins: s.GetLogins(),
		Roots: s.GetRoots(), HostGeneration: s.GetHostGeneration(),
		Revoked: slices.Clip(r.list), Revision: revision,
	}
	return &State{Feed: feed, Replaced: make(chan struct{}), revoked: r.set, roots: s.roots}
}

var errBrokenRoots = errors.New("the CA sent a feed whose roots are missing or broken")

// newState accepts a feed only if it has at least one root, and every root is well-formed.
func newState(feed *pb.Feed) (*State, error) {
	if len(feed.GetRoots()) == 0 || !protocol.ValidName(feed.GetDestination().GetName()) {
		return nil, errBrokenRoots
	}
	s := &State{Feed: feed, roots: x509.NewCertPool()}
	for _, r := range feed.GetRoots() {
		if err := s.loadRoot(r.GetText()); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// loadRoot checks the text of one root, and adds an X.509 root to the pool.
// It names the kinds itself, because importing package pki would add many modules to every client program.
func (s *State) loadRoot(text string) error {
	var parsed bool
	switch kind := s.GetDestination().GetKind(); kind {
	case "x509":
		parsed = s.roots.AppendCertsFromPEM([]byte(text))
	case "ssh":
		_, _, _, _, err := ssh.ParseAuthorizedKey([]byte(text))
		parsed = err == nil
	default:
		return ca.Errorf(ca.PolicyUnsupported, "this release cannot guard destinations of kind %.40q", kind).
			WithHint("upgrade this program to the CA's release")
	}
	if !parsed || !strings.HasSuffix(text, "\n") {
		return errBrokenRoots
	}
	return nil
}
