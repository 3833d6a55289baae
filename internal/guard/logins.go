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

// recheckLogins is how long a verdict is kept while its inputs stay the same. Each
// login takes a run of sshd, and a directory service can change a group unseen.
const recheckLogins = 5 * time.Minute

// A finding is the result of checking a server's configuration.
type finding struct {
	enforces   bool // the server is confirmed to refuse revoked certificates
	otherRoots bool // the server does not read the guard's roots file
	problem    error
}

// A loginCheck is the last finding about sshd's logins, and what it was based on.
type loginCheck struct {
	finding

	inputs string
	at     time.Time
}

// checkLogins checks what sshd's configuration does with every login that the policy grants.
func (g *guard) checkLogins(ctx context.Context, s *client.State, seen sight) finding {
	config, err := readSSHDConfig(g.SSHDConfig, nil, 0)
	if err != nil {
		return finding{problem: err}
	}
	accounts := accountsFor(ctx, s.GetLogins(), config)
	groups, _ := os.ReadFile("/etc/group")
	inputs := ca.Fingerprint(fmt.Append(nil, config, s.GetLogins(), accounts, string(groups)))
	if inputs != g.logins.inputs || time.Since(g.logins.at) > recheckLogins {
		found, err := g.checkAccounts(ctx, s, seen, config, accounts)
		if err != nil {
			return finding{problem: err}
		}
		g.logins = loginCheck{found, inputs, time.Now()}
	}
	return g.logins.finding
}

func (g *guard) checkAccounts(
	ctx context.Context, s *client.State, seen sight, config []directive, accounts []string,
) (finding, error) {
	namesRoots := slices.ContainsFunc(config, func(d directive) bool {
		return d.keyword == "trustedusercakeys" && samePath(d.value, g.Roots)
	})
	if !namesRoots && len(accounts) > 0 {
		problem := fmt.Errorf("%s does not say `TrustedUserCAKeys %s`; %s",
			g.SSHDConfig, g.Roots, g.printAgain(s, "sshd"))
		return finding{otherRoots: true, problem: problem}, nil
	}
	result := finding{enforces: true}
	outdated := !strings.Contains(seen.addendum, g.Banner(s.GetLogins()))
	if outdated {
		result.problem = fmt.Errorf("%s was printed for other logins or by an older Mayfly; %s",
			g.SSHDConfig, g.printAgain(s, "sshd"))
	}

	var hiddenList error
	for _, account := range accounts {
		settings, err := g.sshdSettings(ctx, "-C", "host=localhost,addr=127.0.0.1,laddr=127.0.0.1,lport="+seen.port+
			",user="+account)
		if err != nil {
			return finding{}, err
		}
		switch trusted := settings["trustedusercakeys"]; {
		case samePath(trusted, g.Roots):
			if err := g.checkAccount(account, settings, config); err != nil {
				return finding{problem: err}, nil //nolint:nilerr // The finding holds it.
			}
			if hiddenList == nil {
				hiddenList = g.checkSiteList(ctx, account, settings, config)
			}
		case holdsRoot(trusted, s):
			problem := fmt.Errorf("for the login %s, sshd reads %s, a copy of the roots that no guard keeps; "+
				"remove that TrustedUserCAKeys line, and reload", account, trusted)
			return finding{otherRoots: true, problem: problem}, nil
		case slices.Contains(s.GetLogins(), account) || g.isMeantFor(ctx, account, config):
			// If the lines are current, another block hides them, and the guard cannot tell what holds elsewhere.
			result.enforces = outdated
			result.problem = fmt.Errorf("the policy grants the login %s, which %s shuts out; "+
				"let no earlier Match block set its TrustedUserCAKeys, %s",
				account, g.SSHDConfig, g.printAgain(s, "sshd"))
		}
	}
	result.problem = errors.Join(result.problem, hiddenList)
	return result, nil
}

// isMeantFor reports whether a line gives the guard's roots to the account. With --logins or --group,
// the printed lines leave out some accounts that match a granted pattern, and that is no fault.
func (g *guard) isMeantFor(ctx context.Context, account string, config []directive) bool {
	return slices.ContainsFunc(config, func(d directive) bool {
		return d.keyword == "trustedusercakeys" && samePath(d.value, g.Roots) &&
			!d.dependsOnConnection() && d.selects(ctx, account)
	})
}

// A requirement is a setting that every account which takes Mayfly's certificates must have.
type requirement struct {
	keyword, otherwise string
	met                func(value string) bool
}

// checkAccount checks the settings of an account that takes Mayfly's certificates.
func (g *guard) checkAccount(account string, settings map[string]string, config []directive) error {
	requirements := []requirement{{"RevokedKeys", "revoked certificates still log in", func(value string) bool {
		return namesFile(value, g.Revoked)
	}}}
	// The command wrapper is optional, but a server that has it must have it for every login.
	wrapped := slices.ContainsFunc(config, func(d directive) bool {
		return d.keyword == "forcecommand" && strings.Contains(d.value, "guard exec")
	})
	if wrapped {
		requirements = append(requirements,
			requirement{"ForceCommand", "its commands run unrecorded", g.isWrapper},
			requirement{"ExposeAuthInfo", "none of its commands can run", func(value string) bool {
				return strings.EqualFold(value, "yes")
			}})
	}
	return g.checkRequirements(account, settings, config, requirements)
}

func (g *guard) checkRequirements(
	account string, settings map[string]string, config []directive, requirements []requirement,
) error {
	for _, r := range requirements {
		keyword := strings.ToLower(r.keyword)
		if !r.met(settings[keyword]) {
			return fmt.Errorf("the login %s gets `%s %.100s` from %s, so %s; "+
				"sshd takes the first value that matches, so leave that login out of any earlier Match block, and reload",
				account, r.keyword, settings[keyword], g.SSHDConfig, r.otherwise)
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
					"add `User *,!%[3]s` to its Match line, and reload", d.place, r.keyword, account, r.otherwise)
			}
		}
	}
	return nil
}

func (g *guard) isWrapper(command string) bool {
	_, arguments, found := strings.Cut(command, "guard exec")
	words := configWords(arguments)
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

// accountsFor returns the logins with each pattern replaced by the names that match it: those
// of the host's accounts, those in Match lines, and a made-up one for accounts that are not listed.
func accountsFor(ctx context.Context, logins []string, config []directive) []string {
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
