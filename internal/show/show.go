// Package show words the API's messages for people, alike in a terminal and in the console.
package show

import (
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
)

const brailleBlank = '\u2800'

// Plain makes text safe to look at. It spells out whatever could move a cursor or
// turn a line around, and whatever counts as printable but leaves no mark.
func Plain(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) && !unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) && r != brailleBlank {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

// Lines is [Plain] for text that has lines of its own.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Plain(lines[i])
	}
	return strings.Join(lines, "\n")
}

var shellSafe = regexp.MustCompile(`^[\w./:@+=,-]+$`)

// Word quotes text for a command that the user will paste.
func Word(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Pairs writes "key=value" in the order of the keys, quoting a value that could pass for more.
func Pairs(m map[string]string) string {
	var words []string
	for _, key := range slices.Sorted(maps.Keys(m)) {
		if value := m[key]; shellSafe.MatchString(value) {
			words = append(words, key+"="+value)
		} else if value != "" {
			words = append(words, key+"="+strconv.Quote(value))
		}
	}
	return strings.Join(words, " ")
}

// Time writes t in UTC, and nothing for nil.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().UTC().Format(time.RFC3339)
}

// Age returns how long ago t was, in whole days once it is more than one.
func Age(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	d := max(time.Since(t.AsTime()), 0).Truncate(time.Second)
	if d > duration.Day {
		d = d.Truncate(duration.Day)
	}
	return duration.Format(d)
}
