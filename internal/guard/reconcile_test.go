package guard

import (
	"testing"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestAServerThatIsNotUpToDateIsToldWhatItLacks(t *testing.T) {
	g := &guard{
		Options: Options{Server: "127.0.0.1:443", SSHDConfig: "sshd_config"},
		Files:   Files{Roots: "api.pem", HostCert: "api.server.pem"},
	}
	state := &client.State{Feed: &pb.Feed{Roots: []*pb.Root{{Generation: 1}, {Generation: 2}}}}
	host := &hostCert{IssueHostCertificateResponse: &pb.IssueHostCertificateResponse{Certificate: []byte("new")}}
	both := []int32{1, 2}

	testbed.Check(t, g.checkUpToDate(state, host, observed{roots: both, hostCert: []byte("new")}))
	for want, seen := range map[string]observed{
		"the server at 127.0.0.1:443 does not trust the current roots yet": {roots: both[:1]},

		"still trusts a retired root":                 {roots: both, trustsRetiredRoot: true},
		"does not trust the guard's test certificate": {roots: both, lacksTestCert: true},
		"does not present api.server.pem":             {roots: both, hostCert: []byte("old")},
		"has not read sshd_config":                    {roots: both, needsReload: true},
	} {
		testbed.Fails(t, g.checkUpToDate(state, host, seen), want)
	}
}
