package guard

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestOnlyALockThatIsHeldIsBlamedOnAnotherGuard(t *testing.T) {
	dir := testbed.Dir(t)
	defer testbed.Must(lockFiles(dir, "api"))(t).Close()
	_, err := lockFiles(dir, "api")
	testbed.Fails(t, err, "another guard")

	// A missing folder is used in place of a read-only one, because root can write to any folder.
	_, err = lockFiles(filepath.Join(dir, "missing"), "api")
	testbed.Fails(t, err, "missing")
	if strings.Contains(err.Error(), "another guard") {
		t.Errorf("the error blames another guard: %v", err)
	}
}

// Installed server configurations name these paths, so they must not change.
func TestTheFileNamesDependOnTheKind(t *testing.T) {
	testbed.Equal(t, "the files for X.509", FilesIn("/etc/mayfly", &pb.Destination{Name: "api", Kind: "x509"}), Files{
		Roots:    "/etc/mayfly/api.pem",
		HostCert: "/etc/mayfly/api.server.pem",
		Socket:   "/etc/mayfly/api.sock",
	})
	testbed.Equal(t, "the files for SSH", FilesIn("/etc/mayfly/", &pb.Destination{Name: "build", Kind: "ssh"}), Files{
		Roots:    "/etc/mayfly/build.pub",
		Revoked:  "/etc/mayfly/build.krl",
		HostCert: "/etc/mayfly/build.host-cert.pub",
		Socket:   "/etc/mayfly/build.sock",
	})
}

func TestAFileIsWrittenOnlyWhenItsContentChanges(t *testing.T) {
	path := filepath.Join(testbed.Dir(t), "roots")
	for _, step := range []struct {
		content string
		written bool
	}{{"one", true}, {"one", false}, {"two", true}} {
		written := testbed.Must(writeIfChanged(path, []byte(step.content), 0o644))(t)
		testbed.Equal(t, "whether "+step.content+" was written", written, step.written)
		testbed.Equal(t, "the content", testbed.Read(t, path), step.content)
	}
}

func TestASettingNamesAFileThroughALinkOrInAList(t *testing.T) {
	dir := testbed.Dir(t)
	file := testbed.Write(t, dir, "build.krl", "")
	link := filepath.Join(dir, "link")
	testbed.Check(t, os.Symlink(file, link))
	for value, want := range map[string]bool{
		file:                   true,
		link:                   true,
		dir + "/other " + file: true,
		file + ".old":          false,
		"none":                 false,
		"":                     false,
	} {
		testbed.Equal(t, "whether the file is named by "+value, namesFile(value, file), want)
	}
}
