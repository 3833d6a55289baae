package protocol

import "github.com/mayfly-ca/mayfly/ca"

// RevokedCertificate returns the error with which a revoked certificate is refused.
func RevokedCertificate() error {
	return ca.Errorf(ca.Revoked, "the certificate was revoked").
		WithHint("its session has ended, or an operator has stopped it")
}

// ExpiredCertificate returns the error with which an expired certificate is refused.
func ExpiredCertificate() error {
	return ca.Errorf(ca.CertificateExpired, "the certificate has expired").WithHint("get a new one, and connect again")
}
