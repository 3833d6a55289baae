// Package protocol holds the rules that the CA and its clients must agree on, beyond the API's schema: valid names
// (names.go), limits and intervals (limits.go), and the form of serials and of revocation lists (serialset.go).
//
// Its subpackages sign call tokens (bearer) and carry errors over gRPC (rpcerror).
package protocol
