// Package show turns the API's messages into text for people, so that the command line and the console use the same
// words. Start reading at [Plain], through which any text from an agent must pass before it is shown.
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

// Plain makes untrusted text safe to display. It escapes each character that could move the cursor or reverse the
// direction of a line, and each that counts as printable but is invisible.
func Plain(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) && !isInvisible(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return b.String()
}

func isInvisible(r rune) bool {
	return unicode.In(r, unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point) || r == brailleBlank
}

// Lines is [Plain] for text whose line breaks must be kept.
func Lines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = Plain(lines[i])
	}
	return strings.Join(lines, "\n")
}

var shellSafe = regexp.MustCompile(`^[\w./:@+=,-]+$`)

// Word quotes text as one word of a shell command that the user will paste.
func Word(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Pairs returns "key=value" for each value that is not empty, in the order of the keys.
// It quotes a value that could be mistaken for several pairs.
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

// Time formats t in UTC, or returns "" if t is nil.
func Time(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().UTC().Format(time.RFC3339)
}

// Age returns how long ago t was, in whole days once that is more than a day.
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
