// Package yamlfile reads a YAML file strictly, and reports each mistake with its file, line and remedy.
//
// Call [Parse], and then ask each [Value] for the type that it should have. If the value is something else, the method
// notes a mistake and returns the zero value, so that one pass finds many mistakes. [File.Err] returns them all.
// For a value that the file does not have, each method returns the zero value and notes nothing.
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

// MaxSize is the limit on a file, in bytes.
const MaxSize = 4 << 20

const (
	maxDepth    = 32
	maxValues   = 2_000_000 // Values are counted with every alias expanded.
	maxText     = 64 << 20  // Bytes of text are counted with every alias expanded.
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
		return nil, Value{}, fmt.Errorf("%s, with its aliases expanded, holds more than %d MiB of text; "+
			"use fewer aliases", name, maxText>>20)
	}
	return file, top, err
}

// ParseStored is [Parse] for a file that an earlier release may have accepted. It has only the first release's limits.
func ParseStored(name string, source []byte) (*File, Value, error) {
	if len(source) > MaxSize {
		return nil, Value{}, fmt.Errorf("%s is larger than the limit of %d MiB; check that it is the right file",
			name, MaxSize>>20)
	}
	text, err := textfile.Decode(source)
	if err != nil {
		return nil, Value{}, fmt.Errorf("%s: %w; save it as UTF-8", name, err)
	}
	top, err := onlyDocument(name, text)
	if err != nil {
		return nil, Value{}, err
	}
	budget := maxValues
	if !withinLimits(top, 0, &budget) {
		return nil, Value{}, fmt.Errorf("%s nests deeper than %d or, with its aliases expanded, "+
			"holds more than %d values; use less nesting and fewer aliases", name, maxDepth, maxValues)
	}
	f := &File{name: name, features: map[feature]bool{}}
	return f, f.value(top, "", ""), nil
}

// onlyDocument returns the top node of the one document in the text that is not empty.
func onlyDocument(name string, text []byte) (top *yaml.Node, _ error) {
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	for {
		var doc yaml.Node
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, notYAML(name, text, err)
		}
		if isNull(doc.Content[0]) {
			continue
		}
		if top != nil {
			return nil, fmt.Errorf("%s:%d: a second YAML document starts here; keep everything in one", name, doc.Line)
		}
		top = doc.Content[0]
	}
	if top == nil {
		return nil, fmt.Errorf("%s is empty; check that it is the right file and that it was saved", name)
	}
	return top, nil
}

// notYAML explains a syntax error. It first looks for text that an editor or a web page is likely to have added.
func notYAML(name string, text []byte, err error) error {
	for _, stray := range []struct{ text, advice string }{
		{"```", "this is a Markdown fence; remove it"},
		{"\t", "this line has a tab; indent with spaces"},
		{"\u00a0", "this line has a no-break space; type a plain one"},
	} {
		if before, _, found := bytes.Cut(text, []byte(stray.text)); found {
			line := 1 + bytes.Count(before, []byte("\n"))
			return fmt.Errorf("%s:%d: not valid YAML: %s (%w)", name, line, stray.advice, err)
		}
	}
	where := strings.TrimSuffix(name+":"+syntaxError.FindStringSubmatch(err.Error())[1], ":")
	return fmt.Errorf("%s: not valid YAML: %s; save it as UTF-8, check the indentation, "+
		"and quote values that hold \": \" or start with a symbol",
		where, syntaxError.ReplaceAllString(err.Error(), ""))
}

// withinLimits reports whether a tree is within the limits, which also rules out an
// alias that contains itself.
func withinLimits(n *yaml.Node, depth int, budget *int) bool {
	*budget--
	if *budget < 0 || depth > maxDepth {
		return false
	}
	if n.Alias != nil {
		return withinLimits(n.Alias, depth+1, budget)
	}
	for _, child := range n.Content {
		if !withinLimits(child, depth+1, budget) {
			return false
		}
	}
	return true
}

// textSize returns the bytes of text in a tree that has passed withinLimits.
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

// Mistakes returns how many mistakes were noted so far.
func (f *File) Mistakes() int { return len(f.mistakes) }

// full reports whether the file has as many mistakes as [File.Err] will show.
func (f *File) full() bool { return len(f.mistakes) >= maxMistakes }

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.Tag == "!!null" }
