package guard

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path"
	"slices"
	"strings"
)

// sshdConfigDir is the folder from which a relative Include starts.
const sshdConfigDir = "/etc/ssh"

// An sshdDirective is one line of sshd's configuration. `sshd -T` gives the outcome for one
// account and one address, so the guard reads the lines to learn which other cases exist.
type sshdDirective struct {
	place   string // the file and the line number
	keyword string // in lower case
	value   string
	match   []criterion // the criteria of the Match blocks that the line is in
}

// A criterion is one condition of a Match line, such as "user" and "deploy,agent-*".
type criterion struct{ name, patterns string }

// readSSHDConfig returns the directives of a file and of the files that it includes, in order.
// outer holds the criteria of the Match blocks around the Include that led to the file.
func readSSHDConfig(file string, outer []criterion, depth int) ([]sshdDirective, error) {
	if depth > maxIncludeDepth {
		return nil, fmt.Errorf("%s is included too deeply; remove the loop of Include lines", file)
	}
	text, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	var directives []sshdDirective
	match := outer
	for i, line := range strings.Split(string(text), "\n") {
		words := sshdWords(line)
		if len(words) == 0 {
			continue
		}
		switch keyword, arguments := strings.ToLower(words[0]), words[1:]; keyword {
		case "match":
			match = slices.Concat(outer, parseCriteria(arguments))
		case "include":
			included, err := readSSHDIncludes(arguments, match, depth+1)
			if err != nil {
				return nil, err
			}
			directives = append(directives, included...)
		default:
			directives = append(directives, sshdDirective{
				place:   fmt.Sprintf("%s line %d", file, i+1),
				keyword: keyword,
				value:   strings.Join(arguments, " "),
				match:   match,
			})
		}
	}
	return directives, nil
}

// readSSHDIncludes returns the directives of the files that the patterns of one Include line match.
func readSSHDIncludes(patterns []string, outer []criterion, depth int) ([]sshdDirective, error) {
	var directives []sshdDirective
	for _, pattern := range patterns {
		for _, file := range includedFiles(sshdConfigDir, pattern) {
			more, err := readSSHDConfig(file, outer, depth)
			if err != nil {
				return nil, err
			}
			directives = append(directives, more...)
		}
	}
	return directives, nil
}

// sshdWords splits a line at spaces and equals signs, and drops its quotes and its comment.
func sshdWords(line string) []string {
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

// parseCriteria reads the words that follow Match.
func parseCriteria(words []string) (list []criterion) {
	for len(words) >= 2 {
		name := strings.ToLower(words[0])
		if name == "invalid-user" { // This criterion takes no pattern.
			words = words[1:]
			continue
		}
		list = append(list, criterion{name: name, patterns: words[1]})
		words = words[2:]
	}
	return list
}

// dependsOnConnection reports whether the directive holds only for some addresses, hosts or ports.
func (d sshdDirective) dependsOnConnection() bool {
	return slices.ContainsFunc(d.match, func(c criterion) bool { return c.name != "user" && c.name != "group" })
}

// mayApplyTo reports whether the account meets the directive's User criteria. It ignores all other criteria.
func (d sshdDirective) mayApplyTo(account string) bool {
	return !slices.ContainsFunc(d.match, func(c criterion) bool {
		return c.name == "user" && !Matches(strings.Split(c.patterns, ","), account)
	})
}

// appliesTo reports whether the account meets the directive's User and Group criteria.
func (d sshdDirective) appliesTo(ctx context.Context, account string) bool {
	return d.mayApplyTo(account) && !slices.ContainsFunc(d.match, func(c criterion) bool {
		return c.name == "group" && !inGroup(ctx, account, strings.Split(c.patterns, ","))
	})
}

// inGroup reports whether one of the account's groups matches the patterns, and no group matches a negated pattern.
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
