// Package policy is the model of a Mayfly policy, and the code that evaluates it. It does no I/O.
//
// A [Policy] says which agent may have a credential for which [Destination]. It holds two lists of rules. A [Grant]
// allows requests and sets their conditions, and the first grant that matches decides. A [Denial] refuses requests,
// whatever the grants say. A request that no grant matches is refused.
//
// A decision has two steps, both in evaluate.go, which is the place to start reading:
//
//  1. [Policy.Evaluate] chooses the grant and checks the agent's parameters. This step runs the policy's expressions.
//  2. [Evaluation.Decide] checks the result against the [Trail], which is what the session has been issued so far.
//     This step is cheap, so the CA can repeat it inside the transaction that records the credential.
//
// [Policy.Explain] runs both steps on an imagined request and gives the details that an agent is not told.
// [Policy.Routes] lists what each agent can reach, and a [Linter] finds grants that no request can reach.
//
// The CA builds a Policy from the YAML file that docs/policy.md describes. That loader is in internal/policyfile.
package policy
