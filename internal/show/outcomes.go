package show

import (
	"fmt"
	"maps"
	"strings"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Details returns what a record says beyond its time, event, outcome, caller, session and destination.
func Details(r *pb.Record) map[string]string {
	details := map[string]string{"serial": r.GetSerial(), "rule": r.GetRule(), "reason": r.GetReason()}
	if r.GetCaller() != "agent/"+r.GetAgent() {
		details["agent"] = r.GetAgent()
	}
	if strings.HasPrefix(r.GetEvent(), "root.") {
		details["generation"] = fmt.Sprint(r.GetGeneration())
	}
	maps.Copy(details, r.GetDetails())
	maps.DeleteFunc(details, func(_, value string) bool { return value == "" })
	return details
}

// Approved says what an approval buys.
func Approved(a *pb.Approval) string {
	what := "one credential"
	if a.GetPeriod() {
		what = "credentials"
	}
	return fmt.Sprintf("Approved: %s may have %s for %s, until %s.", a.GetAgent(), what, a.GetDestination(), Time(a.GetExpiresAt()))
}

// Denied says what a denial does.
func Denied(a *pb.Approval) string {
	return "Denied. The session cannot ask for the same again until " + Time(a.GetExpiresAt()) + "."
}

// RevocationResult says, in lines, what a revocation did and what it could not.
func RevocationResult(reach []*pb.Reach) string {
	if len(reach) == 0 {
		return "It had no valid certificate, and no command running under a guard.\n"
	}
	var b strings.Builder
	for _, r := range reach {
		fmt.Fprintf(&b, "%s: revoked %d valid certificate(s) and %d running command(s).\n", r.GetDestination(), r.GetCertificates(), r.GetCommands())
		if len(r.GetConfirmed()) > 0 {
			fmt.Fprintf(&b, "  Refused now by guard %s.\n", strings.Join(r.GetConfirmed(), ", "))
		}
		if len(r.GetUnconfirmed()) > 0 {
			fmt.Fprintf(&b, "  NOT confirmed by guard %s; see `mayfly guard list`.\n", strings.Join(r.GetUnconfirmed(), ", "))
		}
		switch {
		case r.GetCertificates() == 0:
		case len(r.GetConfirmed()) == 0:
			fmt.Fprintf(&b, "  No guard refuses them: they will only expire, the last at %s.\n", Time(r.GetLastExpiry()))
		default:
			fmt.Fprintf(&b, "  On any other server they will only expire, the last at %s.\n", Time(r.GetLastExpiry()))
		}
	}
	return b.String()
}
