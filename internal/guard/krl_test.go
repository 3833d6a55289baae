package guard

import (
	"crypto/rand"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func newSSHSigner(t *testing.T) ssh.Signer {
	t.Helper()
	return testbed.Must(ssh.NewSignerFromSigner(testbed.Must(pemkey.GenerateEd25519())(t)))(t)
}

// revokedByOpenSSH asks ssh-keygen whether the list revokes a certificate that root signed with the serial.
func revokedByOpenSSH(t *testing.T, list []byte, root ssh.Signer, serial uint64) bool {
	t.Helper()
	cert := &ssh.Certificate{
		Key:             newSSHSigner(t).PublicKey(),
		CertType:        ssh.UserCert,
		Serial:          serial,
		ValidPrincipals: []string{"deploy"},
	}
	testbed.Check(t, cert.SignCert(rand.Reader, root))
	dir := testbed.Dir(t)
	listFile := testbed.Write(t, dir, "list.krl", list)
	certFile := testbed.Write(t, dir, "id-cert.pub", ssh.MarshalAuthorizedKey(cert))
	out, err := testbed.Run(testbed.Command(testbed.Program(t, "ssh-keygen"), "-Q", "-f", listFile, certFile))
	// ssh-keygen fails both for a revoked certificate and for a list that it cannot read.
	if strings.HasSuffix(strings.TrimSpace(out), ": REVOKED") {
		return true
	}
	testbed.Check(t, err)
	return false
}

func TestOpenSSHRevokesWhatTheFeedRevokes(t *testing.T) {
	active, staged, otherCA := newSSHSigner(t), newSSHSigner(t), newSSHSigner(t)
	roots := []*pb.Root{
		{Text: string(ssh.MarshalAuthorizedKey(active.PublicKey()))},
		{Text: string(ssh.MarshalAuthorizedKey(staged.PublicKey()))},
	}
	for _, c := range []struct {
		name           string
		entries        []string
		root           ssh.Signer
		revoked, valid []uint64
	}{
		{name: "an empty list", root: active, valid: []uint64{1}},
		{
			name: "single serials in any order", entries: []string{"18446744073709551615", "9", "7"}, root: active,
			revoked: []uint64{7, 9, 1<<64 - 1}, valid: []uint64{8},
		},
		{
			name: "a pattern", entries: []string{"12??", "5"}, root: active,
			revoked: []uint64{5, 1200, 1299}, valid: []uint64{1199, 1300},
		},
		{
			name: "the highest floor", entries: []string{"<100", "<50"}, root: active,
			revoked: []uint64{1, 99}, valid: []uint64{100},
		},
		{name: "a floor under the second root", entries: []string{"<100"}, root: staged, revoked: []uint64{99}},
		{name: "a floor with nothing below", entries: []string{"<1"}, root: active, valid: []uint64{1}},
		{
			name: "only a floor spares a root that the feed lacks", entries: []string{"<100", "200"}, root: otherCA,
			revoked: []uint64{200}, valid: []uint64{99},
		},
		{
			name: "entries that are no SSH serials", entries: []string{"0", "4f3a", "18446744073709551616", "3"},
			root: active, revoked: []uint64{3}, valid: []uint64{4},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			feed := &pb.Feed{Destination: &pb.Destination{Name: "build"}, Roots: roots, Revoked: c.entries}
			list := testbed.Must(revocationList(feed))(t)
			for _, serial := range c.revoked {
				if !revokedByOpenSSH(t, list, c.root, serial) {
					t.Errorf("the list of %q does not revoke the serial %d", c.entries, serial)
				}
			}
			for _, serial := range c.valid {
				if revokedByOpenSSH(t, list, c.root, serial) {
					t.Errorf("the list of %q revokes the serial %d", c.entries, serial)
				}
			}
		})
	}
}

func TestNoListIsMadeIfAFloorCannotNameItsRoot(t *testing.T) {
	_, err := revocationList(&pb.Feed{Roots: []*pb.Root{{Text: "not a key"}}, Revoked: []string{"<100"}})
	testbed.Fails(t, err, "no key found")
}
