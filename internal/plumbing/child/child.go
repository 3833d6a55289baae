// Package child runs an agent's command as a child of the broker, in such a way that the command cannot read the
// broker's memory. The broker calls [Shield] and then [Run].
package child

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"strconv"
	"syscall"
)

// These are a shell's exit statuses for a command that did not start.
const (
	cannotRun = 126
	notFound  = 127
)

// StatusOf returns the exit status for a command that did not start.
func StatusOf(err error) int {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return notFound
	}
	return cannotRun
}

// ExitStatus returns the status that a shell would report for a command that has ended.
// If a signal ended the command, that is 128 plus the signal's number.
func ExitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// A User is the account that a command runs as.
type User struct {
	Name, Home string
	UID, GID   uint32
	Groups     []uint32
}

// LookupUser finds a user by name or by number. A number need not have an account, as is common in a container.
// The same number is then used for the group.
func LookupUser(name string) (*User, error) {
	account, err := user.Lookup(name)
	if _, parseErr := parseID(name); parseErr == nil {
		account, err = user.LookupId(name)
		if err != nil {
			account = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/"}
			err = nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("there is no user %.63q; give the name of an account, or a number", name)
	}
	uid, uidErr := parseID(account.Uid)
	gid, gidErr := parseID(account.Gid)
	u := &User{Name: account.Username, Home: account.HomeDir, UID: uid, GID: gid}
	groups, _ := account.GroupIds() // If the groups cannot be read, the command only has fewer rights.
	for _, group := range groups {
		if n, err := parseID(group); err == nil {
			u.Groups = append(u.Groups, n)
		}
	}
	return u, errors.Join(uidErr, gidErr)
}

// LookupGroup finds a group by name or by number.
func LookupGroup(name string) (uint32, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := parseID(name)
	if err != nil {
		return 0, fmt.Errorf("there is no group %.63q; give the name of one, or a number", name)
	}
	return gid, nil
}

func parseID(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	return uint32(n), err
}
