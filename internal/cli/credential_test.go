package cli

import (
	"bytes"
	"os"
	"testing"

	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestEveryKindHasFilesOfItsOwn(t *testing.T) {
	owners := map[string]pki.Kind{}
	for _, kind := range pki.Kinds() {
		format, known := fileFormats[kind]
		if !known {
			t.Fatalf("the kind %s has no file format", kind)
		}
		names := []string{format.credentialFile, format.hostTrustFile}
		if kind.Traits().NeedsKey {
			names = append(names, format.keyFile)
		}
		// One folder may hold the files of several kinds.
		for _, name := range names {
			if owner, taken := owners[name]; taken || name == "" {
				t.Errorf("the kind %s has the file name %q, which is empty or belongs to %q", kind, name, owner)
			}
			owners[name] = kind
		}
	}
}

func TestACredentialOfAnUnknownKindWritesNothing(t *testing.T) {
	var output bytes.Buffer
	a := &app{stdout: &output, stderr: &output}
	dir := t.TempDir()
	err := a.writeCredential(dir, "api", &pb.IssueResponse{Serial: "1", HostTrust: "roots"}, keyPair{})
	testbed.Fails(t, err, "does not know", "upgrade")
	testbed.Equal(t, "the number of files", len(testbed.Must(os.ReadDir(dir))(t)), 0)
	testbed.Equal(t, "the output", output.String(), "")
}
