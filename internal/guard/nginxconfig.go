package guard

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// DefaultNginxConfig is where most systems keep nginx's configuration.
const DefaultNginxConfig = "/etc/nginx/nginx.conf"

// An nginxDirective is one directive of nginx's configuration. The guard reads the files itself,
// because `nginx -T` opens the logs for writing, which the guard's systemd unit does not allow.
type nginxDirective struct {
	place string // the file and the line number
	words []string
	block []nginxDirective
}

// nginxToken matches a comment, a quoted word, a separator or a bare word, which may hold ${name}.
var nginxToken = regexp.MustCompile(
	`(?s)#[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{};]|(?:\\.|\$\{|[^\s;{])+`)

// readNginxConfig returns the directives of a file, with each include replaced by the included directives.
// A relative include starts from dir.
func readNginxConfig(file, dir string, depth int) ([]nginxDirective, error) {
	if depth > maxIncludeDepth {
		return nil, fmt.Errorf("%s is included too deeply", file)
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	return parseNginxConfig(file, string(data), func(pattern string) ([]nginxDirective, error) {
		var directives []nginxDirective
		for _, included := range includedFiles(dir, pattern) {
			more, err := readNginxConfig(included, dir, depth+1)
			if err != nil {
				return nil, err
			}
			directives = append(directives, more...)
		}
		return directives, nil
	})
}

// parseNginxConfig returns the directives in a file's text. It replaces each include by what readInclude returns.
func parseNginxConfig(
	file, text string, readInclude func(pattern string) ([]nginxDirective, error),
) ([]nginxDirective, error) {
	var (
		open    = []nginxDirective{{}} // the file itself, and then the blocks that have not ended
		next    nginxDirective         // the directive whose words are being read
		line    = 1
		counted int // the offset up to which lines have been counted
	)
	for _, span := range nginxToken.FindAllStringIndex(text, -1) {
		inner := &open[len(open)-1]
		switch token := text[span[0]:span[1]]; {
		case token[0] == '#':
		case token == "{":
			open = append(open, next)
			next = nginxDirective{}
		case token == "}":
			if outer := len(open) - 2; outer >= 0 {
				open[outer].block = append(open[outer].block, *inner)
				open = open[:outer+1]
			}
			next = nginxDirective{}
		case token == ";" && next.value("include") != "":
			included, err := readInclude(next.value("include"))
			if err != nil {
				return nil, err
			}
			inner.block = append(inner.block, included...)
			next = nginxDirective{}
		case token == ";":
			inner.block = append(inner.block, next)
			next = nginxDirective{}
		default:
			line += strings.Count(text[counted:span[0]], "\n")
			counted = span[0]
			if next.words == nil {
				next.place = fmt.Sprintf("%s line %d", file, line)
			}
			next.words = append(next.words, strings.Trim(token, `"'`))
		}
	}
	if len(open) > 1 {
		return nil, fmt.Errorf("the block at %s does not end", open[1].place)
	}
	return open[0].block, nil
}

// value returns the directive's argument if it has the given name and one argument. Otherwise it returns "".
func (d nginxDirective) value(name string) string {
	if len(d.words) == 2 && d.words[0] == name {
		return d.words[1]
	}
	return ""
}

// flatten returns the directives and those in their blocks, at any depth, as one list.
func flatten(directives []nginxDirective) (all []nginxDirective) {
	for _, d := range directives {
		all = append(append(all, d), flatten(d.block)...)
	}
	return all
}

// guardedServers returns the directives of the server blocks that name the guard's socket.
func (g *guard) guardedServers(file string) (guarded []nginxDirective, _ error) {
	file, err := filepath.Abs(file)
	if err != nil {
		return nil, err
	}
	config, err := readNginxConfig(file, filepath.Dir(file), 0)
	if err != nil {
		return nil, err
	}
	asksGuard := func(d nginxDirective) bool {
		socket, _, _ := strings.Cut(strings.TrimPrefix(d.value("proxy_pass"), "http://unix:"), ":")
		return socket != "" && samePath(socket, g.Socket)
	}
	for _, d := range flatten(config) {
		if !slices.Equal(d.words, []string{"server"}) {
			continue
		}
		if inside := flatten(d.block); slices.ContainsFunc(inside, asksGuard) {
			guarded = append(guarded, inside...)
		}
	}
	if guarded == nil {
		return nil, fmt.Errorf("no server block in %s names %s", file, g.Socket)
	}
	return guarded, nil
}

// checkNginxConfig fails if a location of the guarded server can admit a request that the guard would refuse.
// A test request cannot show such a fault at other paths, or for clients at other addresses.
func (g *guard) checkNginxConfig(ctx context.Context) error {
	directives, err := g.guardedServers(cmp.Or(g.NginxConfig, DefaultNginxConfig))
	if err != nil {
		err = fmt.Errorf("cannot look for `satisfy any` in nginx's configuration: %w; "+
			"give nginx's main file as --nginx-config", err)
		if g.NginxConfig != "" {
			return err
		}
		// nginx may run in a container, whose files the guard cannot see.
		g.warnNginxConfig.Do(func() { g.log.WarnContext(ctx, "only test requests check nginx", "cause", err) })
		return nil
	}
	for _, d := range directives {
		if strings.EqualFold(d.value("satisfy"), "any") {
			return fmt.Errorf("%s says `satisfy any`, so an allowed address or a password admits a revoked "+
				"certificate there; remove it, and reload", d.place)
		}
		if uri := d.value("auth_request"); uri != "" && uri != "/.mayfly-check" {
			return fmt.Errorf("%s says `auth_request %.100s`, so nginx admits a revoked certificate there; "+
				"remove it or move that location to another server block, and reload", d.place, uri)
		}
	}
	return nil
}
