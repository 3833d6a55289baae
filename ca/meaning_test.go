package ca

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
)

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEveryReasonHasAMeaningThatTheDocsState(t *testing.T) {
	page := read(t, "../docs/api.md")
	declared := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(read(t, "reasons.go"), -1)
	if len(declared) != len(meanings) {
		t.Errorf("there are %d reasons and %d meanings", len(declared), len(meanings))
	}
	for _, match := range declared {
		reason := Reason(match[1])
		meaning, known := meanings[reason]
		if !known {
			t.Errorf("%s has no meaning", reason)
		}
		// The docs leave the code out for a reason that no call returns.
		row := fmt.Sprintf("| `%s` | |", reason)
		if code := codes.Code(meaning.GRPCCode); code != codes.Unknown {
			row = fmt.Sprintf("| `%s` | %s | %d |", reason, code, meaning.ExitStatus)
		}
		if !strings.Contains(page, row) {
			t.Errorf("docs/api.md has no row that starts with %q", row)
		}
	}
}

func TestAnUnknownReasonIsAFailure(t *testing.T) {
	got, want := Reason("FROM_A_LATER_RELEASE").Meaning(), Meaning{uint32(codes.Unknown), 500, 503, 1, 0}
	if got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
