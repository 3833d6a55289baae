package client

import (
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A guard writes only what a State holds, so this check keeps broken roots out of its files.
func TestAFeedWithNoRootOrABrokenOneIsNotTaken(t *testing.T) {
	for kind, good := range map[string]string{
		"x509": Read(t, NewServerCert(t, Dir(t)).CertFile),
		"ssh":  Read(t, NewHostKey(t, Dir(t))+".pub"),
	} {
		state := func(name string, texts ...string) error {
			feed := &pb.Feed{Destination: &pb.Destination{Name: name, Kind: kind}}
			for _, text := range texts {
				feed.Roots = append(feed.Roots, &pb.Root{Text: text})
			}
			_, err := newState(feed)
			return err
		}
		Check(t, state("d", good, good))
		for _, err := range []error{
			state("d"),
			state("d", ""),
			state("d", good, good[:40]+"\n"),
			state("d", good[:len(good)-1]),
			state("../d", good),
		} {
			Fails(t, err, "missing or broken")
		}
	}
}
