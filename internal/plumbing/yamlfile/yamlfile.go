// Package yamlfile reads a YAML file strictly, and words each mistake with its
// file, line and remedy.
//
// A reader asks a [Value] for what it should be. A value that is something else
// notes the mistake and answers with zero, so one pass finds many mistakes;
// [File.Err] returns them. An absent value answers with zero and notes nothing.
package yamlfile

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
)

// The limits on a file.
const (
	MaxSize = 4 << 20

	maxDepth    = 32
	maxValues   = 2_000_000 // with every alias expanded
	maxText     = 64 << 20  // bytes, with every alias expanded
	maxMistakes = 20
	// maxSuggestWork bounds the characters that are compared in search of what a mistyped name was meant to be.
	maxSuggestWork = 200_000_000
)

// A File collects the mistakes found in one file.
type File struct {
	name     string
	mistakes []mistake
	features map[feature]bool // It has those that a reader accepts, and true for those that the file uses.

	suggestWork int
}

type mistake struct {
	line int
	text string
}

var syntaxError = regexp.MustCompile(`^(?:yaml: )?(?:line (\d+): )?`)

// Parse returns the file and its top value.
func Parse(name string, source []byte) (*File, Value, error) {
	file, top, err := ParseStored(name, source)
	if err == nil && textSize(top.node) > maxText {
		return nil, Value{}, fmt.Errorf("%s, with its aliases expanded, holds more than %d MiB of text; write it out plainly",
			name, maxText>>20)
	}
	return file, top, err
}

// ParseStored is [Parse] for a file that an earlier release may have accepted. It has only the first release's limits.
func ParseStored(name string, source []byte) (*File, Value, error) {
	if len(source) > MaxSize {
		return nil, Value{}, fmt.Errorf("%s is larger than the limit of %d MiB; check that it is the right file", name, MaxSize>>20)
	}
	text, err := textfile.Decode(source)
	if err != nil {
		return nil, Value{}, fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	var top *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var doc yaml.Node
		if err := decoder.Decode(&doc); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, Value{}, notYAML(name, text, err)
		}
		switch {
		case isNull(doc.Content[0]):
		case top != nil:
			return nil, Value{}, fmt.Errorf("%s:%d: a second YAML document starts here; keep everything in one", name, doc.Line)
		default:
			top = doc.Content[0]
		}
	}
	if top == nil {
		return nil, Value{}, fmt.Errorf("%s is empty; check that it is the right file and that it was saved", name)
	}
	budget := maxValues
	if !measure(top, 0, &budget) {
		return nil, Value{}, fmt.Errorf("%s nests deeper than %d or, with its aliases expanded, holds more than %d values; write it out plainly", name, maxDepth, maxValues)
	}
	f := &File{name: name, features: map[feature]bool{}}
	return f, f.value(top, "", ""), nil
}

// notYAML adds to the parser's complaint what an editor or a web page is most
// likely to have slipped in.
func notYAML(name string, text []byte, err error) error {
	for _, slip := range [][2]string{
		{"```", "this is a Markdown fence; remove it"},
		{"\t", "this line has a tab; indent with spaces"},
		{"\u00a0", "this line has a no-break space; type a plain one"},
	} {
		if before, _, found := bytes.Cut(text, []byte(slip[0])); found {
			return fmt.Errorf("%s:%d: not valid YAML: %s (%w)", name, 1+bytes.Count(before, []byte("\n")), slip[1], err)
		}
	}
	where := strings.TrimSuffix(name+":"+syntaxError.FindStringSubmatch(err.Error())[1], ":")
	return fmt.Errorf("%s: not valid YAML: %s; save it as UTF-8, check the indentation, and quote values that hold \": \" or start with a symbol",
		where, syntaxError.ReplaceAllString(err.Error(), ""))
}

// measure reports whether a tree is within the limits, which also rules out an
// alias that contains itself.
func measure(n *yaml.Node, depth int, budget *int) bool {
	if *budget--; *budget < 0 || depth > maxDepth {
		return false
	}
	if n.Alias != nil {
		return measure(n.Alias, depth+1, budget)
	}
	for _, child := range n.Content {
		if !measure(child, depth+1, budget) {
			return false
		}
	}
	return true
}

// textSize returns the bytes of text in a tree that has passed measure.
func textSize(n *yaml.Node) int64 {
	if n.Alias != nil {
		return textSize(n.Alias)
	}
	size := int64(len(n.Value))
	for _, child := range n.Content {
		size += textSize(child)
	}
	return size
}

// Err returns the mistakes noted so far, a line each, or nil.
func (f *File) Err() error {
	if len(f.mistakes) == 0 {
		return nil
	}
	slices.SortStableFunc(f.mistakes, func(a, b mistake) int { return cmp.Compare(a.line, b.line) })
	var lines []string
	for _, m := range f.mistakes {
		// A value that is read twice notes its mistake twice.
		if line := fmt.Sprintf("%s:%d: %s", f.name, m.line, m.text); !slices.Contains(lines, line) {
			lines = append(lines, line)
		}
	}
	if f.full() {
		lines = append(lines, "there may be more mistakes")
	}
	return errors.New(strings.Join(lines, "\n"))
}

// Mistakes returns how many were noted so far.
func (f *File) Mistakes() int { return len(f.mistakes) }

func (f *File) full() bool { return len(f.mistakes) >= maxMistakes }

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }
