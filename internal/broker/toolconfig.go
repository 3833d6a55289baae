package broker

import (
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
)

// All that goes into these files is a name, a host, a login or a key that the CA
// has checked, or the folder's path, which [openFolder] has.

// sshConfig sends each destination's name, and then each of its hosts, through
// its relay to its own agent. For any other host the user's settings hold.
func (s *Endpoints) sshConfig(routes []*route) string {
	var b strings.Builder
	block := func(r *route, alias, host, agent string) {
		fmt.Fprintf(&b, "Host %s\n", alias)
		if port, relayed := s.relays[[2]string{r.name, host}]; relayed {
			fmt.Fprintf(&b, "  HostName 127.0.0.1\n  Port %d\n  HostKeyAlias %s\n  ProxyCommand none\n", port, host)
		} else {
			fmt.Fprintf(&b, "  Port %s\n", r.port)
		}
		if !strings.Contains(r.GetLogin(), "{{") {
			fmt.Fprintf(&b, "  User %s\n", r.GetLogin())
		}
		fmt.Fprintf(&b, "  IdentityAgent \"%s\"\n  UserKnownHostsFile \"%s\"\n", s.path(agent), s.path(knownHostsFile))
		b.WriteString("  GlobalKnownHostsFile /dev/null\n  StrictHostKeyChecking yes\n  UpdateHostKeys no\n  CheckHostIP no\n" +
			"  IdentitiesOnly no\n  PreferredAuthentications publickey\n  ForwardAgent no\n  ControlPath none\n\n")
	}
	// OpenSSH takes the first value of each setting, so no name may fall to another's pattern.
	sharers := map[string]int{}
	for _, r := range routes {
		if host, err := r.pickHost(""); err == nil {
			block(r, r.name, host, r.name+agentSuffix)
		}
		for _, host := range r.hosts {
			sharers[host]++
		}
	}
	for _, patterns := range []bool{false, true} {
		for _, r := range routes {
			for _, host := range r.hosts {
				if isPattern(host) != patterns {
					continue
				}
				// Where destinations share a host, the general agent goes by its key, and says if that leaves it open.
				agent := r.name + agentSuffix
				if sharers[host] > 1 {
					agent = agentSocket
				}
				block(r, host, host, agent)
			}
		}
	}
	return b.String() + "Match all\n  Include ~/.ssh/config /etc/ssh/ssh_config\n"
}

// knownHosts has each host with no port, as HostKeyAlias looks it up, and with it, for a client that goes direct.
func knownHosts(routes []*route) string {
	var b strings.Builder
	for _, r := range routes {
		write := func(marker string, keys []ssh.PublicKey) {
			for _, key := range keys {
				for _, host := range r.hosts {
					fmt.Fprintf(&b, "%s%s,[%[2]s]:%s %s", marker, host, r.port, ssh.MarshalAuthorizedKey(key))
				}
			}
		}
		write("@cert-authority ", r.trust().authorities)
		write("", r.trust().keys)
	}
	return b.String()
}

// sshWrapper stands first on PATH, as OpenSSH takes no configuration from the environment.
func (s *Endpoints) sshWrapper(program string) string {
	return fmt.Sprintf(`#!/bin/sh
set -f
IFS=:
for dir in $PATH; do
  if [ -x "$dir/%[1]s" ] && [ ! -e "$dir/../%[3]s" ]; then exec "$dir/%[1]s" -F '%[2]s' "$@"; fi
done
echo '%[1]s is not installed' >&2
exit 127
`, program, s.path(sshConfigFile), lockFile)
}

// services is libpq's service file.
func (s *Endpoints) services(routes []*route) string {
	var b strings.Builder
	for _, r := range routes {
		fmt.Fprintf(&b, "[%s]\nhost=%s\nport=5432\n", r.name, s.path(r.name+postgresSuffix))
		if !strings.Contains(r.GetLogin(), "{{") {
			fmt.Fprintf(&b, "user=%s\n", r.GetLogin())
		}
	}
	return b.String()
}

// exports is [Site.Environ] for a shell to read. No value has a quote, but for the
// two that step out of theirs to take in what that shell has set.
func (s *Endpoints) exports() string {
	var b strings.Builder
	for _, variable := range s.variables(`'"${no_proxy:-${NO_PROXY-}}"'`, `'"$PATH"'`) {
		name, value, _ := strings.Cut(variable, "=")
		fmt.Fprintf(&b, "export %s='%s'\n", name, value)
	}
	return b.String()
}
