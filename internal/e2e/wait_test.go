package e2e

import (
	"crypto/tls"
	"os"
	"path/filepath"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// hangLimit ends a wait that is expected to be long. It guards against a hang, and says nothing about speed.
const hangLimit = 3 * Patience

// expiryMargin is how long after a credential's expiry every verifier must refuse it. Verifiers compare whole
// seconds, and accept an X.509 certificate throughout its last second.
const expiryMargin = 1500 * time.Millisecond

// outlive waits until a credential that expires at the given time is expired for every verifier.
func outlive(expiry time.Time) { time.Sleep(time.Until(expiry.Add(expiryMargin))) }

// expiryOf returns the expiry of the SSH or X.509 certificate that `mayfly issue` wrote to dir.
func expiryOf(t *testing.T, dir string) time.Time {
	t.Helper()
	if line, err := os.ReadFile(filepath.Join(dir, "id-cert.pub")); err == nil {
		key, _, _, _, err := ssh.ParseAuthorizedKey(line)
		Check(t, err)
		return time.Unix(int64(key.(*ssh.Certificate).ValidBefore), 0)
	}
	return loadPair(t, dir).Leaf.NotAfter
}

// loadPair reads the X.509 certificate and key in dir. It tries twice, because `issue --watch` may replace the files
// between the two reads.
func loadPair(t *testing.T, dir string) tls.Certificate {
	t.Helper()
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	if pair, err := tls.LoadX509KeyPair(cert, key); err == nil {
		return pair
	}
	return Must(tls.LoadX509KeyPair(cert, key))(t)
}

// lastIssued returns the ledger's record of the latest credential for a destination.
func (d *deployment) lastIssued(t *testing.T, destination string) record {
	t.Helper()
	records := d.records(t, "--outcome", "issued", "--destination", destination)
	if len(records) == 0 {
		t.Fatalf("no credential was issued for %s", destination)
	}
	return records[0]
}
