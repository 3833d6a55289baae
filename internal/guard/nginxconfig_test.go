package guard

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/testbed"
)

// parseNginxText parses a configuration without opening any file. Each include becomes a directive "included PATTERN".
func parseNginxText(text string) ([]nginxDirective, error) {
	return parseNginxConfig("f", text, func(pattern string) ([]nginxDirective, error) {
		return []nginxDirective{{words: []string{"included", pattern}}}, nil
	})
}

// outline prints directives on one line, with "|" between the words of a directive.
func outline(directives []nginxDirective) string {
	var b strings.Builder
	for _, d := range directives {
		b.WriteString(strings.Join(d.words, "|"))
		if d.block == nil {
			b.WriteString(";")
		} else {
			b.WriteString("{" + outline(d.block) + "}")
		}
	}
	return b.String()
}

var nginxSyntax = []struct{ name, text, want string }{
	{"nothing", " \n# only a comment", ""},
	{"nested blocks", "http { server { listen 443 ssl; } }\npid x;", "http{server{listen|443|ssl;}}pid|x;"},
	{"no spaces", "a{b c;}d;", "a{b|c;}d;"},
	{"several lines", "satisfy\r\n\tany\n;", "satisfy|any;"},
	{"comments", "# satisfy any; {\nsatisfy # }\n all;", "satisfy|all;"},
	{"a hash inside a word", "return 302 /a#b; c;", "return|302|/a#b;c;"},
	{"quoted words", `"satisfy" 'any';`, "satisfy|any;"},
	{"separators in quotes", `return 200 "a; } # {" 'b;'; c;`, "return|200|a; } # {|b;;c;"},
	{"an escaped quote", `return "a\"; b"; c;`, `return|a\"; b;c;`},
	{"an escaped separator", `location ~ a\;b\{ { c; }`, `location|~|a\;b\{{c;}`},
	{"a variable in braces", "set $a ${b}c; d;", "set|$a|${b}c;d;"},
	{"an include", "a { include conf.d/*; b; }", "a{included|conf.d/*;b;}"},
	{"a brace that closes nothing", "a; } b;", "a;b;"},
}

func TestNginxsSyntaxIsParsed(t *testing.T) {
	for _, c := range nginxSyntax {
		t.Run(c.name, func(t *testing.T) {
			testbed.Equal(t, "the directives", outline(testbed.Must(parseNginxText(c.text))(t)), c.want)
		})
	}
}

func TestAnNginxBlockThatDoesNotEndIsAnError(t *testing.T) {
	_, err := parseNginxText("pid x;\nhttp {\nserver {\n}\n")
	testbed.Fails(t, err, "the block at f line 2 does not end")
}

func TestNginxIncludesAreReadInPlace(t *testing.T) {
	dir := testbed.Dir(t)
	testbed.Check(t, os.Mkdir(filepath.Join(dir, "conf.d"), 0o700))
	main := testbed.Write(t, dir, "nginx.conf", "http { include conf.d/*; last; }")
	// A relative path starts from the main file's folder, even in an included file.
	testbed.Write(t, dir, "conf.d/a", "include snippet;")
	b := testbed.Write(t, dir, "conf.d/b", "# A comment.\n\nsecond\n2;")
	testbed.Write(t, dir, "conf.d/.b.swp", "hidden;")
	testbed.Write(t, dir, "snippet", "first;")

	config := testbed.Must(readNginxConfig(main, dir, 0))(t)
	testbed.Equal(t, "the directives", outline(config), "http{first;second|2;last;}")
	testbed.Equal(t, "the place of the second", config[0].block[1].place, b+" line 3")

	testbed.Write(t, dir, "snippet", "include nginx.conf;")
	_, err := readNginxConfig(main, dir, 0)
	testbed.Fails(t, err, "included too deeply")
}

func TestOnlyTheGuardedServerMustNotOverruleTheGuard(t *testing.T) {
	dir := testbed.Dir(t)
	g := &guard{Files: Files{Socket: filepath.Join(dir, "api.sock")}, log: slog.New(slog.DiscardHandler)}
	const config = `http {
		server {
			auth_request /.mayfly-check;
			location = /.mayfly-check { proxy_pass http://unix:%s:/check; }
			location /a { %s }
		}
		server { satisfy any; auth_request /login; }
	}`
	check := func(socket, location string) error {
		g.NginxConfig = testbed.Write(t, dir, "nginx.conf", fmt.Sprintf(config, socket, location))
		return g.checkNginxConfig(t.Context())
	}

	testbed.Check(t, check(g.Socket, "satisfy all;"))
	testbed.Fails(t, check(g.Socket, "satisfy ANY;"), "nginx.conf line 5 says `satisfy any`")
	testbed.Fails(t, check(g.Socket, "location /a/b { auth_request off; }"), "line 5 says `auth_request off`")
	testbed.Fails(t, check(filepath.Join(dir, "other.sock"), ""), "no server block", g.Socket, "--nginx-config")
}

func FuzzNginxConfig(f *testing.F) {
	for _, c := range nginxSyntax {
		f.Add(c.text)
	}
	for _, broken := range []string{"a {", "{;}", `a "b`, `a \`, "${", "include '';", "\xff\x00;"} {
		f.Add(broken)
	}
	f.Fuzz(func(t *testing.T, text string) {
		text = text[:min(len(text), 8<<10)]
		config, err := parseNginxText(text)
		if err != nil {
			testbed.Fails(t, err, "does not end")
			return
		}

		// The directives come in the order of the text, and each place is a line of the text.
		previous := 1
		for _, d := range flatten(config) {
			if d.place == "" {
				continue // The directive has no words, or it replaces an include.
			}
			line := testbed.Must(strconv.Atoi(strings.TrimPrefix(d.place, "f line ")))(t)
			if lines := strings.Count(text, "\n") + 1; line < previous || line > lines {
				t.Fatalf("%q is at line %d, want a line from %d to %d", d.words, line, previous, lines)
			}
			previous = line
		}

		// A comment and a complete directive before the text do not change how the text is parsed.
		longer := testbed.Must(parseNginxText("# \"{\nfirst;\n" + text))(t)
		testbed.Equal(t, "the directives after a first one", outline(longer), "first;"+outline(config))
	})
}
