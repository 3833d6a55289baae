package ledger

// An Event says what a record is about. The names are stored, so they never change.
type Event string

// The events. docs/ledger.md says when each is recorded.
const (
	EventIssue              Event = "issue"
	EventIssueRepeat        Event = "issue.repeat"
	EventHostIssue          Event = "host.issue"
	EventIntermediateCreate Event = "issuer.create"

	EventCall       Event = "call"
	EventWebhook    Event = "webhook"
	EventCommand    Event = "command"
	EventCommandCut Event = "command.cut"

	EventPolicyApply Event = "policy.apply"
	EventAgentRemove Event = "agent.remove"

	EventSessionStart  Event = "session.start"
	EventSessionToken  Event = "session.token"
	EventSessionEnroll Event = "session.enroll"
	EventSessionEnd    Event = "session.end"

	EventApprovalRequest Event = "approval.request"
	EventApprovalApprove Event = "approval.approve"
	EventApprovalDeny    Event = "approval.deny"
	EventApprovalVoid    Event = "approval.void"

	EventRevoke Event = "revoke"
	EventLift   Event = "lift"

	EventGuardAdd     Event = "guard.add"
	EventGuardEnroll  Event = "guard.enroll"
	EventGuardConfirm Event = "guard.confirm"
	EventGuardRemove  Event = "guard.remove"

	EventRootCreate     Event = "root.create"
	EventRootResume     Event = "root.resume"
	EventRootStage      Event = "root.stage"
	EventRootActivate   Event = "root.activate"
	EventRootRetire     Event = "root.retire"
	EventRootRollback   Event = "root.rollback"
	EventRootCompromise Event = "root.compromise"
	EventRootRemove     Event = "root.remove"

	EventLedgerKey      Event = "ledger.key"
	EventLedgerUnusable Event = "ledger.unusable"
	EventLedgerPrune    Event = "ledger.prune" // its detail "through" is the last seq that was removed
	EventRecover        Event = "recover"
	EventRestoreNotice  Event = "restore.notice"
)
