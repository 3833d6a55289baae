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
