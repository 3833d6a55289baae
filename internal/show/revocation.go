package show

import (
	"fmt"
	"strings"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// RevocationResult returns lines that say, for each destination, what was revoked and which guards enforce it.
func RevocationResult(destinations []*pb.Reach) string {
	if len(destinations) == 0 {
		return "It had no valid certificate, and no command running under a guard.\n"
	}
	var b strings.Builder
	for _, r := range destinations {
		fmt.Fprintf(&b, "%s: revoked %d valid certificate(s) and %d running command(s).\n",
			r.GetDestination(), r.GetCertificates(), r.GetCommands())
		if len(r.GetConfirmed()) > 0 {
			fmt.Fprintf(&b, "  Refused now by guard %s.\n", strings.Join(r.GetConfirmed(), ", "))
		}
		if len(r.GetUnconfirmed()) > 0 {
			fmt.Fprintf(&b, "  NOT confirmed by guard %s; see `mayfly guard list`.\n",
				strings.Join(r.GetUnconfirmed(), ", "))
		}
		lastExpiry := Time(r.GetLastExpiry())
		switch {
		case r.GetCertificates() == 0:
		case len(r.GetConfirmed()) == 0:
			fmt.Fprintf(&b, "  No guard refuses them: they will only expire, the last at %s.\n", lastExpiry)
		default:
			fmt.Fprintf(&b, "  On any other server they will only expire, the last at %s.\n", lastExpiry)
		}
	}
	return b.String()
}
