package secret_test

import (
	"testing"

	"github.com/mayfly-ca/mayfly/internal/secret"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestRead(t *testing.T) {
	dir := Dir(t)
	t.Setenv("MAYFLY_TEST_SECRET", " value\n")
	t.Setenv("MAYFLY_TEST_EMPTY", "")
	for source, want := range map[secret.Source]string{
		{File: Write(t, dir, "windows", "\ufeffvalue\r\n")}: "value",
		{Env: "MAYFLY_TEST_SECRET"}:                         "value",
		{Text: "value"}:                                     "value",
		{}:                                                  "",
	} {
		Equal(t, source.String(), Must(source.Read())(t), want)
	}
	for _, source := range []secret.Source{{File: Write(t, dir, "blank", "\n")}, {Env: "MAYFLY_TEST_EMPTY"}} {
		_, err := source.Read()
		Fails(t, err, source.String(), "is empty or not set")
	}
}
