package guard

import (
	"fmt"
	"strings"

	"github.com/mayfly-ca/mayfly/ca/client"
)

// trustCommand returns the command that prints the server's configuration for this guard's files.
func (g *guard) trustCommand(s *client.State, server string) string {
	command := fmt.Sprintf("mayfly trust %s --for %s --guard", s.GetDestination().GetName(), server)
	if g.KeepHostCert {
		command += " --host-cert"
	}
	if g.Dir != DefaultDir {
		command += " --roots-file " + g.Roots
	}
	return command
}

// reinstallHint returns the remedy for a server configuration that is missing or outdated.
func (g *guard) reinstallHint(s *client.State, server string) string {
	flags := ""
	hasLoginPattern := strings.Contains(strings.Join(s.GetLogins(), ""), "*")
	if server != "nginx" && hasLoginPattern {
		flags = ", with any --logins or --group that you used before"
	}
	return fmt.Sprintf("put in what `%s` prints now%s, and reload", g.trustCommand(s, server), flags)
}
