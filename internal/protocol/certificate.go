package protocol

import "github.com/mayfly-ca/mayfly/ca"

// RevokedCertificate is how a guard refuses one.
func RevokedCertificate() error {
	return ca.Errorf(ca.Revoked, "the certificate was revoked").WithHint("its session has ended, or an operator has stopped it")
}

// ExpiredCertificate is how a guard refuses one.
func ExpiredCertificate() error {
	return ca.Errorf(ca.CertificateExpired, "the certificate has expired").WithHint("get a new one, and connect again")
}
