package guard

import (
	"context"
	"fmt"
	"slices"
	"strings"
)

// checkOtherRevocationLists fails if the guard's revocation list has displaced one of the site's own lists for an
// account that also accepts other keys. The keys on the site's list could then log in to that account again.
func (g *guard) checkOtherRevocationLists(
	ctx context.Context, account string, settings map[string]string, config []sshdDirective,
) error {
	onlyCertificates := []requirement{
		{keyword: "AuthorizedKeysFile", met: isNone},
		{keyword: "AuthorizedKeysCommand", met: isNone},
	}
	// sshd also looks up the client's host key in the list.
	hostBased := settings["hostbasedauthentication"] == "yes" && settings["authenticationmethods"] != "publickey"
	if !hostBased && g.checkRequirements(account, settings, config, onlyCertificates) == nil {
		return nil
	}
	isRead := func(file string) bool { return namesFile(settings["revokedkeys"], file) }
	for _, d := range config {
		if d.keyword != "revokedkeys" || isNone(d.value) || namesFile(d.value, g.Revoked) {
			continue
		}
		hidden := !isRead(d.value) && len(slices.DeleteFunc(strings.Fields(d.value), isRead)) > 0
		if hidden && d.appliesTo(ctx, account) {
			return fmt.Errorf("sshd does not read %s (%s) for the login %s, so the keys that it revokes log in again; "+
				"give that login `AuthorizedKeysFile none`, `AuthorizedKeysCommand none` and "+
				"`AuthenticationMethods publickey` or, if `sshd -t` accepts it, name both lists in its RevokedKeys, "+
				"and reload", d.value, d.place, account)
		}
	}
	return nil
}

// isNone reports whether a setting is off. Some releases of sshd do not print such a setting.
func isNone(value string) bool { return value == "" || strings.EqualFold(value, "none") }

// namesFile reports whether a setting names the file, alone or in a list.
func namesFile(value, file string) bool {
	names := append(strings.Fields(value), value)
	return slices.ContainsFunc(names, func(name string) bool { return samePath(name, file) })
}
