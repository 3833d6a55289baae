// Package ledger defines the ledger's records and makes them provable. It has a Merkle tree over the records
// (RFC 6962), signed checkpoints of that tree, and an export format that can be verified without a server. Package
// store puts the records in a database.
//
// Start at [Record], then read [Tree] and [Checkpoint]. A [Writer] writes an export, and a [Verifier] checks one.
// docs/ledger.md describes the formats.
package ledger
