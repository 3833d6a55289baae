package guard

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestSSHDSettingsAreFoundByLowerCaseKeyword(t *testing.T) {
	got := parseSSHDSettings("port 22\n" +
		"TrustedUserCAKeys /etc/Mayfly/build.pub\r\n" +
		"forcecommand mayfly guard exec --socket /etc/mayfly/build.sock\n" +
		"banner")
	want := map[string]string{
		"port":              "22",
		"trustedusercakeys": "/etc/Mayfly/build.pub",
		"forcecommand":      "mayfly guard exec --socket /etc/mayfly/build.sock",
		"banner":            "",
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestALineOfSSHDConfigIsSplitIntoWords(t *testing.T) {
	for line, want := range map[string][]string{
		"":                            nil,
		"  # Port 22":                 nil,
		"\tPort  22\r":                {"Port", "22"},
		"Port=22":                     {"Port", "22"},
		"Port = 22 # the default":     {"Port", "22"},
		"Banner /etc/a#b":             {"Banner", "/etc/a#b"},
		`RevokedKeys "/a b/#c" 'd"e'`: {"RevokedKeys", "/a b/#c", `d"e`},
	} {
		if got := sshdWords(line); !slices.Equal(got, want) {
			t.Errorf("the words of %q: got %q, want %q", line, got, want)
		}
	}
}

func TestANegatedPatternOverridesAnyMatch(t *testing.T) {
	for _, c := range []struct {
		patterns, name string
		want           bool
	}{
		{"deploy", "deploy", true},
		{"deploy", "deploy2", false},
		{"deploy", "Deploy", false},
		{"deploy,agent-*", "agent-7", true},
		{"agent-?", "agent-77", false},
		{"*,!root", "deploy", true},
		{"*,!root", "root", false},
		{"!agent-*,agent-7", "agent-7", false},
		{"!root", "deploy", false}, // As in sshd, a negated pattern alone matches nothing.
	} {
		got := Matches(strings.Split(c.patterns, ","), c.name)
		testbed.Equal(t, fmt.Sprintf("whether %s matches %s", c.patterns, c.name), got, c.want)
	}
}

func readSSHDText(t *testing.T, text string) []sshdDirective {
	t.Helper()
	return testbed.Must(readSSHDConfig(testbed.Write(t, testbed.Dir(t), "sshd_config", text), nil, 0))(t)
}

func TestAnIncludedFileInheritsItsMatchBlockAndDoesNotEndIt(t *testing.T) {
	dir := testbed.Dir(t)
	included := testbed.Write(t, dir, "a.conf", "Banner one\nMatch Invalid-User Address 127.0.0.2\nBanner two\n")
	testbed.Write(t, dir, ".hidden.conf", "Banner hidden\n")
	config := readSSHDText(t, "PORT 22\nMatch User deploy\nInclude "+dir+"/*.conf\nBanner three\n"+
		"Match all\nBanner four\n")

	var got []string
	for _, d := range config {
		got = append(got, fmt.Sprintf("%s %s %v", d.keyword, d.value, d.match))
	}
	want := []string{
		"port 22 []",
		"banner one [{user deploy}]",
		"banner two [{user deploy} {address 127.0.0.2}]",
		"banner three [{user deploy}]",
		"banner four []",
	}
	if !slices.Equal(got, want) {
		t.Fatalf("got %q, want %q", got, want)
	}
	testbed.Equal(t, "the place of an included line", config[2].place, included+" line 3")
}

func TestALoopOfSSHDIncludesIsAnError(t *testing.T) {
	dir := testbed.Dir(t)
	file := testbed.Write(t, dir, "loop", "Include "+filepath.Join(dir, "loop"))
	_, err := readSSHDConfig(file, nil, 0)
	testbed.Fails(t, err, "included too deeply")
}

func TestALoginMustGetTheRevocationListFromEveryAddress(t *testing.T) {
	g := &guard{Files: Files{Revoked: "/etc/mayfly/build.krl", Socket: "/etc/mayfly/build.sock"}}
	const (
		printed   = "Match user deploy\nRevokedKeys /etc/mayfly/build.krl\n"
		byAddress = "Match Address 127.0.0.2\nRevokedKeys none\n"
		forOthers = "Match Address 127.0.0.2 User *,!deploy\nRevokedKeys none\n"
	)
	check := func(settings, config string) error {
		return g.checkAccount("deploy", parseSSHDSettings(settings), readSSHDText(t, config))
	}
	settings := "revokedkeys /etc/mayfly/build.krl\n"

	testbed.Check(t, check(settings, printed))
	testbed.Check(t, check(settings, printed+byAddress))
	testbed.Check(t, check(settings, forOthers+printed))
	testbed.Fails(t, check(settings, byAddress+printed), "line 2 sets RevokedKeys", "`User *,!deploy`")
	testbed.Fails(t, check("revokedkeys none\n", printed), "`RevokedKeys none`", "revoked certificates still log in")

	// Once the configuration has the command wrapper, the login must get the wrapper too.
	wrapper := "forcecommand mayfly guard exec --socket /etc/mayfly/build.sock\n"
	otherWrapper := strings.Replace(wrapper, "build.sock", "other.sock", 1)
	testbed.Check(t, check(settings+wrapper+"exposeauthinfo yes\n", printed+wrapper))
	testbed.Fails(t, check(settings+otherWrapper, printed+wrapper), "its commands run unrecorded")
	testbed.Fails(t, check(settings+wrapper+"exposeauthinfo no\n", printed+wrapper), "none of its commands can run")
}
