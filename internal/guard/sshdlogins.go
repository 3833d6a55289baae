package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// loginCheckTTL is how long a finding about sshd's logins is reused while its inputs stay the same. The finding is
// reused because each login costs a run of sshd. It expires because a directory service can change an account's groups
// without the guard noticing.
const loginCheckTTL = 5 * time.Minute

// A loginCheck is the last finding about sshd's logins, and what it was based on.
type loginCheck struct {
	finding

	inputs string // a hash of the configuration, the logins, the accounts and the groups
	at     time.Time
}

// checkLogins checks what sshd's configuration does with every login that the policy grants.
func (g *guard) checkLogins(ctx context.Context, s *client.State, seen observed) finding {
	config, err := readSSHDConfig(g.SSHDConfig, nil, 0)
	if err != nil {
		return finding{problem: err}
	}
	accounts := accountsFor(ctx, s.GetLogins(), config)
	groups, _ := os.ReadFile("/etc/group")
	inputs := ca.Fingerprint(fmt.Append(nil, config, s.GetLogins(), accounts, string(groups)))
	if inputs != g.lastLoginCheck.inputs || time.Since(g.lastLoginCheck.at) > loginCheckTTL {
		found, err := g.checkAccounts(ctx, s, seen, config, accounts)
		if err != nil {
			return finding{problem: err}
		}
		g.lastLoginCheck = loginCheck{finding: found, inputs: inputs, at: time.Now()}
	}
	return g.lastLoginCheck.finding
}

// checkAccounts asks sshd for the settings of each account, and checks them. A fault in the configuration goes into the
// finding. An error means that sshd could not be asked.
func (g *guard) checkAccounts(
	ctx context.Context, s *client.State, seen observed, config []sshdDirective, accounts []string,
) (finding, error) {
	namesRoots := slices.ContainsFunc(config, func(d sshdDirective) bool {
		return d.keyword == "trustedusercakeys" && samePath(d.value, g.Roots)
	})
	if !namesRoots && len(accounts) > 0 {
		problem := fmt.Errorf("%s does not say `TrustedUserCAKeys %s`; %s",
			g.SSHDConfig, g.Roots, g.reinstallHint(s, "sshd"))
		return finding{ignoresRoots: true, problem: problem}, nil
	}
	result := finding{enforces: true}
	outdated := !strings.Contains(seen.addendum, g.Banner(s.GetLogins()))
	if outdated {
		result.problem = fmt.Errorf("%s was printed for other logins or by an older Mayfly; %s",
			g.SSHDConfig, g.reinstallHint(s, "sshd"))
	}

	var displacedList error
	for _, account := range accounts {
		connection := "host=localhost,addr=127.0.0.1,laddr=127.0.0.1,lport=" + seen.port + ",user=" + account
		settings, err := g.sshdSettings(ctx, "-C", connection)
		if err != nil {
			return finding{}, err
		}
		switch trusted := settings["trustedusercakeys"]; {
		case samePath(trusted, g.Roots):
			if err := g.checkAccount(account, settings, config); err != nil {
				return finding{problem: err}, nil //nolint:nilerr // The finding holds the error.
			}
			if displacedList == nil {
				displacedList = g.checkOtherRevocationLists(ctx, account, settings, config)
			}
		case holdsRoot(trusted, s):
			problem := fmt.Errorf("for the login %s, sshd reads %s, a copy of the roots that no guard keeps; "+
				"remove that TrustedUserCAKeys line, and reload", account, trusted)
			return finding{ignoresRoots: true, problem: problem}, nil
		case slices.Contains(s.GetLogins(), account) || g.isMeantFor(ctx, account, config):
			// Outdated lines simply lack this login, and still enforce revocations for the others. If the lines are
			// current, another Match block overrides them, and the guard cannot tell what holds for other connections.
			result.enforces = outdated
			result.problem = fmt.Errorf("the policy grants the login %s, which %s shuts out; "+
				"let no earlier Match block set its TrustedUserCAKeys, %s",
				account, g.SSHDConfig, g.reinstallHint(s, "sshd"))
		}
	}
	result.problem = errors.Join(result.problem, displacedList)
	return result, nil
}

// isMeantFor reports whether a line gives the guard's roots to the account. With --logins or --group,
// the printed lines leave out some accounts that match a granted pattern, and that is no fault.
func (g *guard) isMeantFor(ctx context.Context, account string, config []sshdDirective) bool {
	return slices.ContainsFunc(config, func(d sshdDirective) bool {
		return d.keyword == "trustedusercakeys" && samePath(d.value, g.Roots) &&
			!d.dependsOnConnection() && d.appliesTo(ctx, account)
	})
}

// A requirement is a setting that every account which takes Mayfly's certificates must have.
type requirement struct {
	keyword     string
	met         func(value string) bool
	consequence string // what happens if the requirement is not met
}

// checkAccount checks the settings of an account that takes Mayfly's certificates.
func (g *guard) checkAccount(account string, settings map[string]string, config []sshdDirective) error {
	requirements := []requirement{{
		keyword:     "RevokedKeys",
		met:         func(value string) bool { return namesFile(value, g.Revoked) },
		consequence: "revoked certificates still log in",
	}}
	// The command wrapper is optional, but a server that has it must have it for every login.
	wrapped := slices.ContainsFunc(config, func(d sshdDirective) bool {
		return d.keyword == "forcecommand" && strings.Contains(d.value, "guard exec")
	})
	if wrapped {
		requirements = append(requirements, requirement{
			keyword:     "ForceCommand",
			met:         g.isWrapper,
			consequence: "its commands run unrecorded",
		}, requirement{
			keyword:     "ExposeAuthInfo",
			met:         func(value string) bool { return strings.EqualFold(value, "yes") },
			consequence: "none of its commands can run",
		})
	}
	return g.checkRequirements(account, settings, config, requirements)
}

// checkRequirements fails unless the account meets each requirement, from whichever address it logs in.
func (g *guard) checkRequirements(
	account string, settings map[string]string, config []sshdDirective, requirements []requirement,
) error {
	for _, r := range requirements {
		keyword := strings.ToLower(r.keyword)
		if !r.met(settings[keyword]) {
			return fmt.Errorf("the login %s gets `%s %.100s` from %s, so %s; "+
				"sshd takes the first value that matches, "+
				"so leave that login out of any earlier Match block, and reload",
				account, r.keyword, settings[keyword], g.SSHDConfig, r.consequence)
		}
		// `sshd -T` showed one address only. For other addresses, an earlier block may win.
		for _, d := range config {
			if d.keyword != keyword || len(d.match) == 0 || !d.mayApplyTo(account) {
				continue
			}
			if !d.dependsOnConnection() && r.met(d.value) {
				break
			}
			if d.dependsOnConnection() && !r.met(d.value) {
				return fmt.Errorf("%s sets %s for some connections of the login %s, and then %s; "+
					"add `User *,!%[3]s` to its Match line, and reload", d.place, r.keyword, account, r.consequence)
			}
		}
	}
	return nil
}

// isWrapper reports whether a ForceCommand runs the command wrapper with this guard's socket.
func (g *guard) isWrapper(command string) bool {
	_, arguments, found := strings.Cut(command, "guard exec")
	words := sshdWords(arguments)
	return found && len(words) == 2 && words[0] == "--socket" && samePath(words[1], g.Socket)
}

// holdsRoot reports whether a file of CA keys has one of the destination's roots.
func holdsRoot(file string, s *client.State) bool {
	text, _ := os.ReadFile(file)
	return slices.ContainsFunc(s.GetRoots(), func(r *pb.Root) bool {
		fields := strings.Fields(r.GetText())
		return len(fields) > 1 && strings.Contains(string(text), fields[1])
	})
}

// accountsFor returns the accounts to check for the granted logins. It replaces each pattern by the names that match it
// among the host's accounts and in Match lines, and by a made-up name that represents accounts which are not listed.
func accountsFor(ctx context.Context, logins []string, config []sshdDirective) []string {
	var accounts []string
	for _, login := range logins {
		accounts = append(accounts, strings.ReplaceAll(login, "*", "any"))
	}
	if slices.Equal(accounts, logins) {
		return accounts
	}
	names := hostAccounts(ctx)
	for _, d := range config {
		for _, c := range d.match {
			if c.name == "user" {
				names = append(names, strings.Split(strings.ReplaceAll(c.patterns, "*", "any"), ",")...)
			}
		}
	}
	for _, name := range names {
		if protocol.ValidLogin(name) && Matches(logins, name) {
			accounts = append(accounts, name)
		}
	}
	slices.Sort(accounts)
	return slices.Compact(accounts)
}

// hostAccounts returns the names of the accounts that this host can list.
func hostAccounts(ctx context.Context) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	passwd, err := exec.CommandContext(ctx, "getent", "passwd").Output()
	if err != nil {
		passwd, _ = os.ReadFile("/etc/passwd")
	}
	for line := range strings.Lines(string(passwd)) {
		name, _, _ := strings.Cut(line, ":")
		names = append(names, name)
	}
	return names
}
