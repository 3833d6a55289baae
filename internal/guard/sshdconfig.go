package guard

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxIncludeDepth is sshd's own limit.
const maxIncludeDepth = 16

// A directive is one line of sshd's configuration. `sshd -T` gives the outcome for one
// account and one address, so the guard reads the lines to learn which other cases exist.
type directive struct {
	place   string // the file and the line number
	keyword string // in lower case
	value   string
	match   []criterion // of the Match blocks that the line is in
}

// A criterion is one condition of a Match line, such as "user" and "deploy,agent-*".
type criterion struct{ name, patterns string }

// readSSHDConfig returns the directives of a file and of the files that it includes, in order.
func readSSHDConfig(file string, outer []criterion, depth int) ([]directive, error) {
	if depth > maxIncludeDepth {
		return nil, fmt.Errorf("%s is included too deeply; remove the loop of Include lines", file)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var directives []directive
	match := outer
	for i, line := range strings.Split(string(text), "\n") {
		words := configWords(line)
		if len(words) == 0 {
			continue
		}
		switch keyword, arguments := strings.ToLower(words[0]), words[1:]; keyword {
		case "match":
			match = slices.Concat(outer, criteria(arguments))
		case "include":
			for _, included := range includedFiles(arguments) {
				more, err := readSSHDConfig(included, match, depth+1)
				if err != nil {
					return nil, err
				}
				directives = append(directives, more...)
			}
		default:
			place := fmt.Sprintf("%s line %d", file, i+1)
			directives = append(directives, directive{place, keyword, strings.Join(arguments, " "), match})
		}
	}
	return directives, nil
}

// configWords splits a line at spaces and equals signs, and drops its quotes and its comment.
func configWords(line string) []string {
	var words []string
	var word strings.Builder
	var quote rune
	for _, r := range line + " " {
		switch {
		case r == quote:
			quote = 0
		case quote != 0:
			word.WriteRune(r)
		case r == '"' || r == '\'':
			quote = r
		case r == '#' && word.Len() == 0:
			return words
		case !strings.ContainsRune(" \t\r=", r):
			word.WriteRune(r)
		case word.Len() > 0:
			words = append(words, word.String())
			word.Reset()
		}
	}
	return words
}

func criteria(words []string) (list []criterion) {
	for len(words) >= 2 {
		name := strings.ToLower(words[0])
		if name == "invalid-user" { // It takes no pattern.
			words = words[1:]
			continue
		}
		list = append(list, criterion{name, words[1]})
		words = words[2:]
	}
	return list
}

func includedFiles(patterns []string) (files []string) {
	for _, pattern := range patterns {
		if !filepath.IsAbs(pattern) {
			pattern = filepath.Join("/etc/ssh", pattern)
		}
		found, _ := filepath.Glob(pattern) // sshd has accepted the pattern.
		for _, file := range found {
			hidden := strings.HasPrefix(filepath.Base(file), ".") && !strings.HasPrefix(filepath.Base(pattern), ".")
			if !hidden {
				files = append(files, file)
			}
		}
	}
	return files
}

// dependsOnConnection reports whether the directive holds only for some addresses, hosts or ports.
func (d directive) dependsOnConnection() bool {
	return slices.ContainsFunc(d.match, func(c criterion) bool { return c.name != "user" && c.name != "group" })
}

// mayApplyTo reports whether no User criterion rules the account out.
func (d directive) mayApplyTo(account string) bool {
	return !slices.ContainsFunc(d.match, func(c criterion) bool {
		return c.name == "user" && !Matches(strings.Split(c.patterns, ","), account)
	})
}

// selects reports whether the account meets the directive's User and Group criteria.
func (d directive) selects(ctx context.Context, account string) bool {
	return d.mayApplyTo(account) && !slices.ContainsFunc(d.match, func(c criterion) bool {
		return c.name == "group" && !inGroup(ctx, account, strings.Split(c.patterns, ","))
	})
}

// inGroup reports whether one of the account's groups matches the patterns, and none is ruled out by them.
func inGroup(ctx context.Context, account string, patterns []string) bool {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	out, _ := exec.CommandContext(ctx, "id", "-Gn", "--", account).Output() // An unknown account has no groups.
	found := false
	for group := range strings.FieldsSeq(string(out)) {
		if !Matches(append([]string{"*"}, patterns...), group) {
			return false
		}
		found = found || Matches(patterns, group)
	}
	return found
}

// Matches reports whether a name matches one of the patterns, and none of those that start with "!".
func Matches(patterns []string, name string) bool {
	found := false
	for _, pattern := range patterns {
		pattern, negated := strings.CutPrefix(pattern, "!")
		if matched, _ := path.Match(pattern, name); matched {
			if negated {
				return false
			}
			found = true
		}
	}
	return found
}
