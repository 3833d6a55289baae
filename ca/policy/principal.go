package policy

// A Role says which methods a caller may use. A key has exactly one role.
type Role string

// These are the roles.
const (
	RoleOperator     Role = "operator"      // An operator administers the CA.
	RoleControlPlane Role = "control-plane" // A control plane starts and ends the sessions of agents.
	RoleApprover     Role = "approver"      // An approver answers requests that need a person's agreement.
	RoleAgent        Role = "agent"         // An agent's session asks for credentials.
	RoleGuard        Role = "guard"         // A guard keeps a server's roots and revocations current.
)

// A Principal is a caller that mayfly.yaml or the policy names. It is recognised either by a key or by OIDC tokens.
type Principal struct {
	// Role is operator, control plane or approver.
	Role Role
	// Name identifies the caller in rules and in the ledger.
	Name string
	// Key is the fingerprint of the caller's public key. It is used only if Identity is nil.
	Key string
	// Identity describes the caller's OIDC tokens.
	Identity *Identity

	// Agents holds the agents for which a control plane may act.
	Agents Set
	// Environments holds the environments for which a control plane may act.
	Environments Set
}

// Principals is a list of principals.
type Principals []*Principal

// ByKey returns the principal whose key has the fingerprint, or nil.
func (list Principals) ByKey(fingerprint string) *Principal {
	for _, p := range list {
		if p.Identity == nil && p.Key == fingerprint {
			return p
		}
	}
	return nil
}
