package pki

// A Kind is the sort of credential that a destination takes.
type Kind string

// The kinds.
const (
	X509 Kind = "x509"
	SSH  Kind = "ssh"
	JWT  Kind = "jwt"
)
