package yamlfile

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/plumbing/suggest"
)

// A Value is a scalar, a list or a mapping in a file. The zero Value is absent: it stands for a key that was left out.
type Value struct {
	file *File
	node *yaml.Node
	line int
	key  string // Messages call the value by this key.
	path string // These are the fixed keys that lead to the value, joined by dots.
}

func (f *File) value(n *yaml.Node, key, path string) Value {
	v := Value{file: f, node: n, line: n.Line, key: key, path: path}
	if n.Alias != nil {
		v.node = n.Alias
	}
	return v
}

// Present reports whether the file has this value, even an empty one.
func (v Value) Present() bool { return v.node != nil }

// Empty reports whether the file has this value as a blank or an empty list.
func (v Value) Empty() bool {
	return v.Present() && (isNull(v.node) || v.node.Kind == yaml.SequenceNode && len(v.node.Content) == 0)
}

// Line returns the value's line.
func (v Value) Line() int { return v.line }

// Errorf notes a mistake at v, unless v is absent.
func (v Value) Errorf(format string, args ...any) {
	if v.Present() && !v.file.full() {
		v.file.mistakes = append(v.file.mistakes, mistake{v.line, fmt.Sprintf(format, args...)})
	}
}

// Unknown notes that v is not one of the known names, and suggests the closest. What is a noun such as "agent".
func (v Value) Unknown(what string, known iter.Seq[string]) {
	if !v.Present() || v.file.full() {
		return
	}
	remedy := "check its spelling"
	if v.file.suggestWork <= maxSuggestWork {
		names := slices.Collect(known)
		for _, name := range names {
			// The constant stands for sorting the names.
			v.file.suggestWork += len(name)*min(len(v.node.Value), 80) + 100
		}
		remedy = suggest.From(v.node.Value, names)
	}
	v.Errorf("unknown %s %.80q; %s", what, v.node.Value, remedy)
}

// Entries yields a mapping's keys and values in order. An empty value is an empty mapping.
func (v Value) Entries() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		if !v.Present() || isNull(v.node) {
			return
		}
		if v.node.Kind != yaml.MappingNode {
			v.Errorf("%s must be a mapping; write lines of the form \"key: value\" under it", v.Label())
			return
		}
		seen := make(map[string]int, len(v.node.Content)/2)
		for pair := range slices.Chunk(v.node.Content, 2) {
			if v.file.full() {
				return // No further mistake would be shown.
			}
			key := v.file.value(pair[0], "a key", v.path)
			name := key.String()
			if line, twice := seen[name]; twice {
				key.Errorf("%.80q is already on line %d; keep one", name, line)
				continue
			}
			seen[name] = key.line
			value := v.file.value(pair[1], name, v.path)
			if value.node.Kind != yaml.ScalarNode || isNull(value.node) {
				value.line = key.line
			}
			if !yield(key, value) {
				return
			}
		}
	}
}

// Fields is a mapping with fixed keys. A key that the file lacks gives an absent Value.
type Fields map[string]Value

// Fields reads a mapping that may have the known keys and no other. A key that
// ends in "!" is required.
func (v Value) Fields(known ...string) Fields {
	fields := Fields{}
	hasUnknownKey := false
	for key, value := range v.Entries() {
		name := key.node.Value
		if !slices.ContainsFunc(known, func(k string) bool { return keyName(k) == name }) {
			hasUnknownKey = true
			key.Unknown("key", keyNames(known))
			continue
		}
		value.path = feature{path: v.path, key: name}.String()
		fields[name] = value
	}
	if !v.Present() {
		return fields
	}
	// A required key that was mistyped is one mistake, not two.
	checkRequired := !hasUnknownKey && (v.node.Kind == yaml.MappingNode || isNull(v.node))
	for _, k := range known {
		name, required := strings.CutSuffix(k, "!")
		v.file.note(feature{path: v.path, key: name}, fields[name].Present())
		if checkRequired && required && !fields[name].Present() {
			v.Errorf("%s lacks %q; add it", v.Label(), name)
		}
	}
	return fields
}

// keyName drops the "!" that marks a required key.
func keyName(known string) string { return strings.TrimSuffix(known, "!") }

func keyNames(known []string) iter.Seq[string] {
	names := make([]string, len(known))
	for i, k := range known {
		names[i] = keyName(k)
	}
	return slices.Values(names)
}

// List reads a list. An empty value is an empty list, and a single scalar a list of one.
func (v Value) List() []Value {
	switch {
	case !v.Present() || isNull(v.node) || v.file.full():
		return nil
	case v.node.Kind == yaml.ScalarNode:
		return []Value{v}
	case v.node.Kind != yaml.SequenceNode:
		v.Errorf("%s must be a list; write [a, b], or start each entry with \"- \"", v.Label())
		return nil
	}
	list := make([]Value, len(v.node.Content))
	key := "an entry of " + v.key
	for i, n := range v.node.Content {
		list[i] = v.file.value(n, key, v.path)
	}
	return list
}

// String reads text. It is "" only if v is absent or a mistake: a setting left
// blank must not pass for one that was left out.
func (v Value) String() string {
	switch {
	case !v.Present():
	case v.node.Kind != yaml.ScalarNode:
		v.Errorf("%s must be a single value, not a list or a mapping", v.Label())
	case isNull(v.node) || strings.TrimSpace(v.node.Value) == "":
		v.Errorf("%s has no value; give it one or remove it", v.Label())
	default:
		return v.node.Value
	}
	return ""
}

// OneOf reads one of some lower-case words, in any letter case.
func (v Value) OneOf(what string, words ...string) string {
	word := strings.ToLower(v.String())
	if word != "" && !slices.Contains(words, word) {
		v.Unknown(what, slices.Values(words))
		return ""
	}
	if word != "" {
		for _, accepted := range words {
			v.file.note(feature{path: v.path, word: accepted}, accepted == word)
		}
	}
	return word
}

// Bool reads true or false.
func (v Value) Bool() bool {
	word := strings.ToLower(v.String())
	if word != "" && word != "true" && word != "false" {
		v.Errorf("%s cannot be %.80q; write true or false", v.Label(), v.node.Value)
	}
	return word == "true"
}

// Int reads a whole number from low to high.
func (v Value) Int(low, high int) int {
	text := v.String()
	n, err := strconv.Atoi(text)
	if text != "" && (err != nil || n < low || n > high) {
		v.Errorf("%s cannot be %.80q; write a whole number from %d to %d", v.Label(), text, low, high)
		return 0
	}
	return n
}

// Duration reads a length of time from low to high.
func (v Value) Duration(low, high time.Duration) time.Duration {
	text := v.String()
	d, err := duration.Parse(text)
	if text != "" && (err != nil || d < low || d > high) {
		v.Errorf("%s cannot be %.80q; write a number and a unit (s, m, h or d), from %s to %s",
			v.Label(), text, duration.Format(low), duration.Format(high))
		return 0
	}
	return d
}

// Flatten returns everything under a mapping by dotted path, each value on one
// line, for comparing two files whatever their layout. A key with nothing under
// it counts, as "{}", because such a key can have a meaning.
func (v Value) Flatten() map[string]string {
	flat := map[string]string{}
	if !v.Present() || v.node.Kind != yaml.MappingNode {
		return flat
	}
	for key, value := range v.Entries() {
		under := value.Flatten()
		if len(under) == 0 {
			flat[key.node.Value] = value.oneLine()
		}
		for path, text := range under {
			flat[key.node.Value+"."+path] = text
		}
	}
	return flat
}

func (v Value) oneLine() string {
	var parts []string
	switch {
	case v.node.Kind == yaml.SequenceNode:
		for _, item := range v.List() {
			parts = append(parts, item.oneLine())
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case v.node.Kind == yaml.MappingNode, isNull(v.node):
		flat := v.Flatten()
		for _, path := range slices.Sorted(maps.Keys(flat)) {
			parts = append(parts, path+": "+flat[path])
		}
		return "{" + strings.Join(parts, ", ") + "}"
	default:
		return v.node.Value
	}
}

// Label returns what messages call the value: its key, or "the file" for the top value.
func (v Value) Label() string {
	if v.key == "" {
		return "the file"
	}
	return strings.Trim(fmt.Sprintf("%.100q", v.key), `"`)
}
