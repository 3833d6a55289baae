// Package child runs an agent's command beside a broker that it cannot look into.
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

// A shell's statuses for a command that did not start.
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

// ExitStatus returns the status that a shell would for a command that has ended: 128 more than a signal that ended it.
func ExitStatus(state *os.ProcessState) int {
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal())
	}
	return state.ExitCode()
}

// A User is whom a command runs as.
type User struct {
	Name, Home string
	UID, GID   uint32
	Groups     []uint32
}

// LookupUser takes a name or a number. A number needs no account, as in a container, and is then the group too.
func LookupUser(name string) (*User, error) {
	account, err := user.Lookup(name)
	if _, notANumber := id(name); notANumber == nil {
		if account, err = user.LookupId(name); err != nil {
			account, err = &user.User{Uid: name, Gid: name, Username: name, HomeDir: "/"}, nil
		}
	}
	if err != nil {
		return nil, fmt.Errorf("there is no user %.63q; give the name of an account, or a number", name)
	}
	uid, uidErr := id(account.Uid)
	gid, gidErr := id(account.Gid)
	u := &User{Name: account.Username, Home: account.HomeDir, UID: uid, GID: gid}
	groups, _ := account.GroupIds() // Without them it can only do less.
	for _, group := range groups {
		if n, err := id(group); err == nil {
			u.Groups = append(u.Groups, n)
		}
	}
	return u, errors.Join(uidErr, gidErr)
}

// LookupGroup takes a name or a number.
func LookupGroup(name string) (uint32, error) {
	if group, err := user.LookupGroup(name); err == nil {
		name = group.Gid
	}
	gid, err := id(name)
	if err != nil {
		return 0, fmt.Errorf("there is no group %.63q; give the name of one, or a number", name)
	}
	return gid, nil
}

func id(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 10, 31)
	return uint32(n), err
}
