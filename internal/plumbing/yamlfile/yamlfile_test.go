package yamlfile_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"

	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// settings is what read takes from a file.
type settings struct {
	Name, Mode string
	Port       int
	Debug      bool
	TTL        time.Duration
	Networks   string
}

func read(source string) (settings, error) {
	file, top, err := yamlfile.Parse("f.yaml", []byte(source))
	if err != nil {
		return settings{}, err
	}
	f := top.Fields("name!", "mode", "port", "debug", "ttl", "networks")
	s := settings{
		Name:     f["name"].String(),
		Mode:     f["mode"].OneOf("mode", "strict", "lenient"),
		Port:     f["port"].Int(1, 65535),
		Debug:    f["debug"].Bool(),
		TTL:      f["ttl"].Duration(time.Second, 48*time.Hour),
		Networks: fmt.Sprint(f["networks"].Networks()),
	}
	return s, file.Err()
}

const good = "name: a\nmode: Strict\nport: '443'\ndebug: TRUE\nttl: 1d\nnetworks: [10.0.0.1, 'fd00::/8']\n"

// asSaved returns the text as various editors would save it. Each form has the same line numbers.
func asSaved(t *testing.T, text string) map[string]string {
	t.Helper()
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	return map[string]string{
		"LF":               text,
		"CRLF":             crlf,
		"a UTF-8 mark":     "\ufeff" + crlf,
		"UTF-16":           Must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf))(t),
		"no last line end": strings.TrimSpace(text),
		"a closing marker": text + "---\n",
	}
}

func TestAFileReadsTheSameHoweverItIsSaved(t *testing.T) {
	want := settings{
		Name: "a", Mode: "strict", Port: 443, Debug: true, TTL: 24 * time.Hour, Networks: "[10.0.0.1/32 fd00::/8]",
	}
	for form, source := range asSaved(t, good) {
		Equal(t, "the settings with "+form, Must(read(source))(t), want)
	}
	for _, source := range asSaved(t, good+"extra: 1\n") {
		_, err := read(source)
		Fails(t, err, `f.yaml:7: unknown key "extra"`)
	}
}

func TestAMistakeIsReportedOnceWithItsLineAndRemedy(t *testing.T) {
	for _, c := range []struct{ source, want string }{
		{"namw: a", `f.yaml:1: unknown key "namw"; did you mean "name"?`},
		{"name: a\nzzzzzzzz: 1", "choose from debug, mode, name, networks, port, ttl"},
		{"port: 1", `f.yaml:1: the file lacks "name"; add it`},
		{"name: a\n\nname: b", `f.yaml:3: "name" is already on line 1; keep one`},
		{"name:", "f.yaml:1: name has no value"},
		{"name: ' '", "f.yaml:1: name has no value"},
		{"name:\n  - a", "f.yaml:1: name must be a single value"},
		{"- name", "f.yaml:1: the file must be a mapping"},
		{"name: a\nmode: strikt", `f.yaml:2: unknown mode "strikt"; did you mean "strict"?`},
		{"name: a\nport: 0", `f.yaml:2: port cannot be "0"; write a whole number from 1 to 65535`},
		{"name: a\nport: 1.5", "write a whole number"},
		{"name: a\ndebug: yes", `f.yaml:2: debug cannot be "yes"; write true or false`},
		{"name: a\nttl: 90", "write a number and a unit (s, m, h or d), from 1s to 2d"},
		{"name: a\nttl: 3d", "from 1s to 2d"},
		{"name: a\nnetworks: []", "f.yaml:2: this list is empty"},
		{"name: a\nnetworks: {a: b}", "f.yaml:2: networks must be a list"},
		{"name: a\nnetworks:\n- 10.0.0.0/8\n- 10.1.2.3/8", "f.yaml:4: 10.1.2.3/8 is neither one address nor a network"},
		{"name: a\nnetworks: example.com", `f.yaml:2: "example.com" is not an address`},

		{"# nothing\n", "f.yaml is empty"},
		{"name: a\n---\nname: b", "f.yaml:2: a second YAML document"},
		{"name: a\nport: 1: 2", "f.yaml:2: not valid YAML"},
		{"name:\n\t- a", "f.yaml:2: not valid YAML: this line has a tab"},
		{"```yaml\nname: a\n```", "f.yaml:1: not valid YAML: this is a Markdown fence"},
		{"name: a\nport:\u00a01\nttl: 1s", "f.yaml:2: not valid YAML: this line has a no-break space"},
	} {
		t.Run(c.source, func(t *testing.T) {
			_, err := read(c.source)
			Fails(t, err, c.want)
			Equal(t, "further lines in "+err.Error(), strings.Count(err.Error(), "\n"), 0)
		})
	}
}

func TestMistakesAreListedByLineUpToALimit(t *testing.T) {
	_, err := read("debug: maybe\nname:\n")
	Fails(t, err, "f.yaml:1: debug cannot be \"maybe\"; write true or false\nf.yaml:2: name has no value")

	_, err = read("name: a\nnetworks:\n" + strings.Repeat("- nowhere\n", 50))
	Fails(t, err, "f.yaml:22:")
	lines := strings.Split(err.Error(), "\n")
	Equal(t, "lines", len(lines), 21)
	Equal(t, "the last line", lines[len(lines)-1], "there may be more mistakes")
}

func TestAFilePastALimitIsRefused(t *testing.T) {
	multiplying := "a0: &a0 [x]\n"
	for i := range 8 {
		multiplying += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i+1, strings.Repeat(fmt.Sprintf("*a%d, ", i), 9))
	}
	for _, c := range []struct{ name, source, want string }{
		{"size", strings.Repeat("#", yamlfile.MaxSize+1), "larger than the limit of 4 MiB"},
		{"depth", strings.Repeat("[", 40) + strings.Repeat("]", 40), "nests deeper than 32"},
		{"an alias inside itself", "a: &a [*a]", "nests deeper than 32"},
		{"aliases that multiply", multiplying, "holds more than 2000000 values"},
	} {
		t.Run(c.name, func(t *testing.T) {
			_, _, err := yamlfile.Parse("f.yaml", []byte(c.source))
			Fails(t, err, c.want)
			_, _, err = yamlfile.ParseStored("f.yaml", []byte(c.source))
			Fails(t, err, c.want)
		})
	}
}

func TestTheLimitOnExpandedTextDoesNotApplyToAStoredFile(t *testing.T) {
	source := []byte("[&a " + strings.Repeat("x", 100<<10) + strings.Repeat(", *a", 700) + "]")
	_, _, err := yamlfile.Parse("f.yaml", source)
	Fails(t, err, "more than 64 MiB of text")
	_, _, err = yamlfile.ParseStored("f.yaml", source)
	Check(t, err)
}

func TestFlattenIgnoresLayout(t *testing.T) {
	for _, source := range []string{
		"a: {b: 1, c: [x, {d: 2}], e: {}}",
		"a:\n  e:\n  c:\n    - 'x'\n    - d: 2\n  b: \"1\" # A comment.\n",
	} {
		_, top, err := yamlfile.Parse("f.yaml", []byte(source))
		Check(t, err)
		Equal(t, source, fmt.Sprint(top.Flatten()), "map[a.b:1 a.c:[x, {d: 2}] a.e:{}]")
	}
}

func TestFeaturesAreTheFixedKeysAndWords(t *testing.T) {
	file, top, err := yamlfile.Parse("f.yaml", []byte("servers: {web: {mode: strict}}"))
	Check(t, err)
	for _, server := range top.Fields("servers", "debug")["servers"].Entries() {
		server.Fields("mode")["mode"].OneOf("mode", "strict", "lenient")
	}
	Equal(t, "used", strings.Join(file.UsedFeatures(), " "), "servers servers.mode servers.mode=strict")
	Equal(t, "accepted", strings.Join(file.AcceptedFeatures(), " "),
		"debug servers servers.mode servers.mode=lenient servers.mode=strict")
}
