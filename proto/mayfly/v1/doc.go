// Package mayflyv1 is the generated code of Mayfly's gRPC API. Most programs
// want package ca/client, which dials, pins and renews for them.
package mayflyv1

// PinsTrailer ends every unary call. It holds the current pins of the CA's own
// roots, with commas between.
const PinsTrailer = "mayfly-pins"

// PositionHeader is the metadata in which a client that opens a stream sends the latest position that it has.
const PositionHeader = "mayfly-position"

// KeyHint and the fingerprint of its key make an application protocol that a client may offer in TLS,
// beside "h2". It proves nothing, but lets an operator's handshake go ahead of a flood from the same address.
const KeyHint = "mayfly-key/"
