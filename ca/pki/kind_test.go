package pki_test

import (
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/pki"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestOnlyTheListedKindsHaveAProfile(t *testing.T) {
	for _, kind := range pki.Kinds() {
		Equal(t, "the traits of "+string(kind), kind.Traits(), Must(kind.Profile())(t).Traits())
	}
	for _, kind := range []pki.Kind{"", "X509", "kerberos"} {
		_, err := kind.Profile()
		FailsWith(t, err, ca.PolicyUnsupported, "does not know")
		Equal(t, "the traits of "+string(kind), kind.Traits(), pki.Traits{})
	}
}
