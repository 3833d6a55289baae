package verifier

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/guard"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

var (
	// prefixed matches a pattern whose prefix ends in a separator, and so sets its names apart: agent-*, but not a*.
	prefixed = regexp.MustCompile(`^[^*]+[-_.@]\*`)

	// Systems and cloud images give administrators these names, which have such a prefix.
	administrators = []string{"ec2-user", "cloud-user", "ssm-user", "cloud-admin", "opc-user", "sys-admin"}

	// These groups hold administrators, or every person.
	administratorGroups = []string{"root", "wheel", "sudo", "admin", "adm", "staff", "users", "postgres"}
)

// loginsFor returns the accounts or roles to name in a server's configuration. They then accept only Mayfly's
// certificates, so the list must never hold a pattern that can match an administrator or an application.
func loginsFor(server string, granted []string, opts Options) ([]string, error) {
	namesLogins := server == "postgres" || (server == "sshd" && opts.Guard)
	chosen := len(opts.Logins) > 0 || opts.Group != ""
	if !namesLogins {
		if chosen {
			return nil, errors.New("--logins and --group are for postgres, and for sshd with --guard; leave them out")
		}
		return nil, nil
	}
	if err := checkChoice(granted, opts); err != nil {
		return nil, err
	}

	logins := slices.Clone(opts.Logins)
	for _, login := range granted {
		switch {
		case !strings.Contains(login, "*"):
			logins = append(logins, login)
		case chosen: // The list or the group takes the pattern's place.
		case server == "postgres":
			return nil, fmt.Errorf("the policy grants the login %s, where * is a parameter, "+
				"and pg_hba.conf must name its roles; list them with --logins, "+
				"or make them members of one role and give that as --group", login)
		case canMatchAdministrator(login):
			return nil, fmt.Errorf("the policy grants the login %s, where * is a parameter, "+
				"and that pattern could lock administrators out; "+
				"give the login a prefix of its own in the policy, as in agent-{{NAME}}, "+
				"or name its accounts with --logins or --group", login)
		default:
			logins = append(logins, login)
		}
	}
	slices.Sort(logins)
	return slices.Compact(logins), nil
}

// canMatchAdministrator reports whether a login pattern is broad enough to match an administrator's account.
func canMatchAdministrator(pattern string) bool {
	return !prefixed.MatchString(pattern) || slices.ContainsFunc(administrators, func(name string) bool {
		return guard.Matches([]string{pattern}, name)
	})
}

// checkChoice checks --logins and --group, whose text goes into the configuration.
func checkChoice(granted []string, opts Options) error {
	for _, login := range opts.Logins {
		if !protocol.ValidLogin(login) {
			return fmt.Errorf("%.80q cannot be a login; "+
				"give --logins whole names of letters, digits and _ . @ -", login)
		}
		if !guard.Matches(granted, login) {
			return fmt.Errorf("the policy does not grant the login %s at this destination; "+
				"take it out of --logins", login)
		}
	}
	switch {
	case opts.Group == "":
		return nil
	case !protocol.ValidLogin(opts.Group):
		return fmt.Errorf("%.80q cannot be a group; give --group one name of letters, digits and _ . @ -", opts.Group)
	case slices.Contains(administratorGroups, opts.Group):
		return fmt.Errorf("the group %s holds administrators, who would be locked out; "+
			"make a group for agents", opts.Group)
	case !strings.Contains(strings.Join(granted, ""), "*"):
		return errors.New("the policy grants no login with a parameter at this destination; leave --group out")
	default:
		return nil
	}
}
