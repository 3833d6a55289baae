package guard

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestOnlyALockThatIsHeldIsBlamedOnAnotherGuard(t *testing.T) {
	dir := testbed.Dir(t)
	defer testbed.Must(lockFiles(dir, "api"))(t).Close()
	_, err := lockFiles(dir, "api")
	testbed.Fails(t, err, "another guard")

	// A missing folder stands for one that cannot be written, of which root has none.
	_, err = lockFiles(filepath.Join(dir, "missing"), "api")
	testbed.Fails(t, err, "missing")
	testbed.Equal(t, "another guard is blamed", strings.Contains(err.Error(), "another guard"), false)
}
