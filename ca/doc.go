// Package ca has what every program that talks to Mayfly needs: its errors, their reasons, and the enrolment token.
// It imports only the standard library.
//
// Mayfly is a certificate authority for AI agents. It assumes that the agent is hostile: identity comes from a
// verified key, rights come from the policy, and state comes from the database.
//
//   - To get a certificate, use package [github.com/mayfly-ca/mayfly/ca/client].
//   - Package [github.com/mayfly-ca/mayfly/ca/policy] has the policy and its evaluation.
//   - Package [github.com/mayfly-ca/mayfly/ca/pki] reads keys and builds credentials.
//   - Package [github.com/mayfly-ca/mayfly/ca/rotation] has the state machine that rotates roots.
//
// # Promises
//
//  1. No credential and no refusal by the policy leaves the CA before its ledger record is durable.
//  2. Nothing that an agent sends reaches a credential, except its key, a shorter lifetime, and a parameter
//     that a grant names and whose rule passes.
//  3. A credential for one destination opens no other destination, and does not open the CA.
//  4. Once a revocation or a policy change has returned, no replica issues a credential against it.
//  5. A planned root rotation refuses no valid client.
//  6. When something that a request needs fails, the answer is an [Error] with a reason, never a pass.
//     X.509 issuing continues through an outage of Vault until the intermediate expires.
//  7. A forbidden destination and a destination that does not exist look the same to an agent.
//  8. No secret is in a log, an error, the ledger or a command line.
//  9. An approval that is given once allows one credential, which a broker uses for one action.
//  10. Whatever one session or one stranger does, an operator can still revoke, and other sessions are still served.
//  11. Mayfly reports "enforced", "revoked" or "no problem" only once that has been confirmed.
package ca
