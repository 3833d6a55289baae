// Package toolconfig writes the text of the files that point ssh, psql and a shell at a broker. It does no I/O.
//
// It escapes nothing. Every value must be a name, a host, a login or a key that the CA has checked,
// or a path in a folder whose name the broker has checked. Start at [SSHConfig].
package toolconfig

import (
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
)

// An SSHDestination is what ssh must know to reach one destination.
type SSHDestination struct {
	Name, Port, Login string
	Hosts             []string       // host names and patterns
	DefaultHost       string         // the host for which Name stands, or "" if there are only patterns
	RelayPorts        map[string]int // the loopback port of each host that the broker relays
	AgentSocket       string         // the path of the ssh-agent that serves only this destination

	HostKeys, HostAuthorities []ssh.PublicKey
}

// SSHConfig returns an ssh_config that sends each destination's name, and each of its hosts, through its relay
// and to its own ssh-agent. The user's settings apply to all other hosts. sharedAgent and knownHosts are paths.
func SSHConfig(destinations []SSHDestination, sharedAgent, knownHosts string) string {
	// OpenSSH takes the first value of each setting. Patterns come last, so that
	// no name or host gets the settings of another destination's pattern.
	var names, hosts, patterns strings.Builder
	destinationsAt := map[string]int{}
	for _, d := range destinations {
		if d.DefaultHost != "" {
			names.WriteString(d.hostBlock(d.Name, d.DefaultHost, d.AgentSocket, knownHosts))
		}
		for _, host := range d.Hosts {
			destinationsAt[host]++
		}
	}
	for _, d := range destinations {
		for _, host := range d.Hosts {
			// Where destinations share a host, the shared ssh-agent chooses by the host key, or says that it cannot.
			agent := d.AgentSocket
			if destinationsAt[host] > 1 {
				agent = sharedAgent
			}
			section := &hosts
			if strings.HasPrefix(host, "*.") {
				section = &patterns
			}
			section.WriteString(d.hostBlock(host, host, agent, knownHosts))
		}
	}
	const userSettings = "Match all\n  Include ~/.ssh/config /etc/ssh/ssh_config\n"
	return names.String() + hosts.String() + patterns.String() + userSettings
}

// fixedSettings end each Host block.
const fixedSettings = `  GlobalKnownHostsFile /dev/null
  StrictHostKeyChecking yes
  UpdateHostKeys no
  CheckHostIP no
  IdentitiesOnly no
  PreferredAuthentications publickey
  ForwardAgent no
  ControlPath none

`

func (d SSHDestination) hostBlock(alias, host, agent, knownHosts string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "Host %s\n", alias)
	if port, relayed := d.RelayPorts[host]; relayed {
		fmt.Fprintf(&b, "  HostName 127.0.0.1\n  Port %d\n  HostKeyAlias %s\n  ProxyCommand none\n", port, host)
	} else {
		fmt.Fprintf(&b, "  Port %s\n", d.Port)
	}
	if !isTemplate(d.Login) {
		fmt.Fprintf(&b, "  User %s\n", d.Login)
	}
	fmt.Fprintf(&b, "  IdentityAgent \"%s\"\n  UserKnownHostsFile \"%s\"\n", agent, knownHosts)
	b.WriteString(fixedSettings)
	return b.String()
}

// isTemplate reports whether a login depends on a request's parameters, so that no file can give it.
func isTemplate(login string) bool { return strings.Contains(login, "{{") }

// KnownHosts returns a known_hosts file. It lists each host without a port, which is how HostKeyAlias looks
// it up, and with its port, for a client that connects directly.
func KnownHosts(destinations []SSHDestination) string {
	var b strings.Builder
	for _, d := range destinations {
		write := func(marker string, keys []ssh.PublicKey) {
			for _, key := range keys {
				for _, host := range d.Hosts {
					fmt.Fprintf(&b, "%s%s,[%[2]s]:%s %s", marker, host, d.Port, ssh.MarshalAuthorizedKey(key))
				}
			}
		}
		write("@cert-authority ", d.HostAuthorities)
		write("", d.HostKeys)
	}
	return b.String()
}

// SSHWrapper returns a script that runs the real program with the given ssh_config. It goes first on PATH,
// because OpenSSH takes no configuration from the environment. The script skips each folder on PATH whose
// parent has lockFile, since that folder holds a broker's wrappers.
func SSHWrapper(program, sshConfig, lockFile string) string {
	return fmt.Sprintf(`#!/bin/sh
set -f
IFS=:
for dir in $PATH; do
  if [ -x "$dir/%[1]s" ] && [ ! -e "$dir/../%[3]s" ]; then exec "$dir/%[1]s" -F '%[2]s' "$@"; fi
done
echo '%[1]s is not installed' >&2
exit 127
`, program, sshConfig, lockFile)
}

// A PostgresService is what libpq must know to reach one destination.
type PostgresService struct{ Name, SocketDir, Login string }

// PostgresServices returns libpq's service file.
func PostgresServices(services []PostgresService) string {
	var b strings.Builder
	for _, s := range services {
		fmt.Fprintf(&b, "[%s]\nhost=%s\nport=5432\n", s.Name, s.SocketDir)
		if !isTemplate(s.Login) {
			fmt.Fprintf(&b, "user=%s\n", s.Login)
		}
	}
	return b.String()
}

// In a value for [Exports], these stand for what the shell has already set. Each closes the value's
// single quotes, expands a variable, and opens the quotes again.
const (
	ShellNoProxy = `'"${no_proxy:-${NO_PROXY-}}"'`
	ShellPath    = `'"$PATH"'`
)

// Exports returns a shell script that exports each NAME=VALUE. A value must have no quotes of its own.
func Exports(variables []string) string {
	var b strings.Builder
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&b, "export %s='%s'\n", name, value)
	}
	return b.String()
}
