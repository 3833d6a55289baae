package e2e

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const shortLivedPolicy = `
destinations: {api: {kind: x509}, crm: {kind: jwt, audience: a}}
agents: {bot: {}}
grants: [{name: a, who: bot, what: [api, crm], how: {ttl: 10s}}]`

func TestWatchRunsACommandAfterEachRenewal(t *testing.T) {
	t.Parallel()
	bot, _ := initFiles(t).serve(t).apply(t, shortLivedPolicy).agent(t, "bot")
	bot.run(t, "issue", "api", "--out", Dir(t), "--exec", "true").exits(t, 2, "--watch")

	watch := func(command string) (*Process, string) {
		cmd := Command("mayfly", "--home", string(bot), "issue", "api", "--out", ".", "--watch", "--exec", command)
		cmd.Dir = Dir(t)
		Write(t, cmd.Dir, "seen", "")
		return Start(t, cmd), cmd.Dir
	}
	const note = "cksum < cert.pem >> seen"
	failing, failingDir := watch(note + "; echo cannot reload; exit 7")
	hanging, hangingDir := watch(note + "; sleep 600")
	for watcher, dir := range map[*Process]string{failing: failingDir, hanging: hangingDir} {
		watcher.Await(t, func() error {
			if seen := strings.Split(Read(t, dir, "seen"), "\n"); len(seen) < 3 || seen[0] == seen[1] {
				return errors.New("the command has not seen two certificates")
			}
			return nil
		})
		watcher.Stop(syscall.SIGTERM)
		Equal(t, "exit status", watcher.Cmd.ProcessState.ExitCode(), 0)
	}
	Contains(t, failing.Output(), "cannot reload", "exit status 7")
	Contains(t, hanging.Output(), "still running when the next renewal was due")
}

func TestAServiceKeepsItsAccessToTheKey(t *testing.T) {
	t.Parallel()
	SkipUnless(t, os.Geteuid() == 0, "only root can act as other users")
	const agent, service = 4001, 4002
	d := initFiles(t).serve(t).apply(t, shortLivedPolicy)
	bot, _ := d.agent(t, "bot")
	dir := Dir(t)
	Must(Run(Command("cp", Must(exec.LookPath("mayfly"))(t), dir)))(t)
	Must(Run(Command("chown", "-R", "4001:4001", dir, string(bot))))(t)
	Check(t, os.Chmod(dir, 0o755))
	as := func(user uint32, groups []uint32, line string) error {
		cmd := Command("/bin/sh", "-c", line)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "MAYFLY_HOME="+string(bot))
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: user, Groups: groups}}
		_, err := Run(cmd)
		return err
	}
	const issue = "umask 077 && ./mayfly issue api --out ."
	member := []uint32{service}

	Check(t, as(agent, member, issue))
	Check(t, as(service, nil, "cat cert.pem"))
	Fails(t, as(service, nil, "cat key.pem"), "ermission denied")
	Check(t, as(agent, member, "chgrp 4002 key.pem && chmod g+r key.pem && "+issue))
	Check(t, as(service, nil, "cat cert.pem key.pem"))

	// A caller who cannot keep the group is told before a credential is issued, which could use up an approval.
	key := Read(t, dir, "key.pem")
	Fails(t, as(agent, nil, issue), "cannot keep group 4002 of key.pem", "chmod g+s")
	Equal(t, "the key", Read(t, dir, "key.pem"), key)
	Equal(t, "credentials issued", len(d.records(t, "--outcome", "issued")), 2)
	Check(t, as(agent, nil, "./mayfly issue crm --out ."))

	// The remedy that the error names works.
	Check(t, os.Chown(dir, agent, service))
	Check(t, os.Chmod(dir, 0o755|os.ModeSetgid))
	Check(t, as(agent, nil, issue))
	Check(t, as(service, nil, "cat cert.pem key.pem"))
	Equal(t, "temporary files", len(Must(filepath.Glob(dir+"/.tmp-*"))(t)), 0)
}

func TestIssueSaysWhenItCannotTrustAnotherUsersLink(t *testing.T) {
	t.Parallel()
	SkipUnless(t, os.Geteuid() == 0, "only root can give a link away")
	bot, _ := initFiles(t).serve(t).apply(t, shortLivedPolicy).agent(t, "bot")
	dir := Dir(t)
	key := filepath.Join(dir, "key.pem")
	issue := func() string {
		return Must(Run(Command("sh", "-c", `mayfly issue api --home "$0" --out "$1" 2>&1`, string(bot), dir)))(t)
	}
	issue()
	Check(t, os.Chmod(key, 0o640))
	Check(t, os.Lchown(key, 4001, 4001))
	Contains(t, issue(), key+" did not keep", "user 4001", "chown 4001 "+dir)

	// The remedy works.
	Check(t, os.Chown(dir, 4001, -1))
	Check(t, os.Chmod(key, 0o640))
	lacks(t, "the output", issue(), "did not keep")
	Equal(t, "the key's mode", Must(os.Stat(key))(t).Mode().Perm(), 0o640)
}
