package atomicfile_test

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func accessOf(t *testing.T, path ...string) string {
	t.Helper()
	var stat unix.Stat_t
	Check(t, unix.Stat(filepath.Join(path...), &stat))
	return fmt.Sprintf("%d:%d %o", stat.Uid, stat.Gid, stat.Mode&0o777)
}

func TestASetKeepsTheAccessThatItsFilesWereGiven(t *testing.T) {
	// Only root can give a file away.
	owner, group := os.Getuid(), os.Getgid()
	if owner == 0 {
		owner, group = 4001, 4002
	}
	dir := Dir(t)
	Must(atomicfile.WriteSet(dir, "s", pair("0")...))(t)
	cert := accessOf(t, dir, "cert")
	Check(t, os.Chown(filepath.Join(dir, "key"), owner, group))
	Check(t, os.Chmod(filepath.Join(dir, "key"), 0o640))
	for _, content := range []string{"1", "2"} {
		Must(atomicfile.WriteSet(dir, "s", pair(content)...))(t)
		Equal(t, "the key", Read(t, dir, "key"), content)
		Equal(t, "access to the key", accessOf(t, dir, "key"), fmt.Sprintf("%d:%d 640", owner, group))
		Equal(t, "access to the certificate", accessOf(t, dir, "cert"), cert)
	}
}

// With an ACL, the group's bits of the mode are the ACL's mask. The mode alone would open the key to its whole group.
func TestASetKeepsAnACL(t *testing.T) {
	const name = "system.posix_acl_access"
	// This is what `setfacl -m u:4001:r` stores for a file of mode 600.
	const acl = "02000000" + "01000600ffffffff" + "02000400a10f0000" + "04000000ffffffff" + "10000400ffffffff" +
		"20000000ffffffff"
	dir := Dir(t)
	key := filepath.Join(dir, "key")
	Must(atomicfile.WriteSet(dir, "s", pair("0")...))(t)
	err := unix.Setxattr(key, name, Must(hex.DecodeString(acl))(t), 0)
	SkipUnless(t, !errors.Is(err, unix.ENOTSUP), "the temporary folder's file system has no ACLs")
	Check(t, err)
	Must(atomicfile.WriteSet(dir, "s", pair("1")...))(t)
	got := make([]byte, 100)
	Equal(t, "the ACL", hex.EncodeToString(got[:Must(unix.Getxattr(key, name, got))(t)]), acl)
}

func TestASetTakesNoAccessFromFilesThatItDidNotWrite(t *testing.T) {
	dir := Dir(t)
	Check(t, os.Chmod(Write(t, dir, "key", "the user's own"), 0o666))
	Must(atomicfile.WriteSet(dir, "s", pair("0")...))(t)
	Equal(t, "mode", Must(os.Stat(filepath.Join(dir, "key")))(t).Mode(), 0o600)

	// In a shared folder, another user could have made the links. Only root can set that up here.
	if os.Getuid() == 0 {
		for _, link := range []string{"key", ".s"} {
			dir := Dir(t)
			Must(atomicfile.WriteSet(dir, "s", pair("0")...))(t)
			Check(t, os.Chmod(filepath.Join(dir, "key"), 0o666))
			Check(t, os.Lchown(filepath.Join(dir, link), 4001, 4001))
			Must(atomicfile.WriteSet(dir, "s", pair("1")...))(t)
			Equal(t, "mode behind another user's "+link, Must(os.Stat(filepath.Join(dir, "key")))(t).Mode(), 0o600)
		}
	}
}

func TestTheUmaskDoesNotHideASet(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	dir := Dir(t)
	Must(atomicfile.WriteSet(dir, "s", pair("0")...))(t)
	for name, want := range map[string]os.FileMode{".s": 0o755, "cert": 0o644, "key": 0o600} {
		Equal(t, "the mode of "+name, Must(os.Stat(filepath.Join(dir, name)))(t).Mode().Perm(), want)
	}
}
