// Package ca is Mayfly's certificate authority: who may have which credential,
// how it is made, and how that is recorded. Programs that only want a
// certificate use package [github.com/mayfly-ca/mayfly/ca/client].
//
// The agent is assumed to be hostile. What it sends is a proposal: identity
// comes from a verified key, rights from the [Policy], state from the [Store].
//
// [Open] a CA on a [Store] and a [KeyHolder], and keep [CA.Run] going. Each
// request then goes through [CA.As], which turns a key into a [Caller]. Start
// reading at [CA.Issue].
//
// # Promises
//
//  1. No credential and no policy refusal leaves before its ledger record is durable.
//  2. Nothing that an agent sends reaches a credential, but its key, a shorter lifetime,
//     and a parameter that a grant names and whose rule passes.
//  3. A credential for one destination opens no other, nor the CA.
//  4. Once a revocation or a policy change has returned, nothing is issued against it.
//  5. A planned root rotation refuses no valid client.
//  6. When something that a request needs fails, the answer is an [Error], never a pass.
//     X.509 issuing rides out an outage of the key holder until its issuer expires.
//  7. A forbidden destination and one that does not exist look the same to an agent.
//  8. No secret is in a log, an error or the ledger.
//  9. An approval that is given once buys one credential, which a broker uses for one action.
//  10. Whatever one session or one stranger does, an operator can still revoke, and other sessions are served.
//  11. A guard is shown to enforce a revocation only once it has confirmed that.
package ca
