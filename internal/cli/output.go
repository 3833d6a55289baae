package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/duration"
)

// plain makes text safe for a terminal: whatever is not printable is spelt out.
func plain(text string) string {
	var b strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}

// plainLines is plain for text that has lines of its own.
func plainLines(text string) string {
	lines := strings.Split(text, "\n")
	for i := range lines {
		lines[i] = plain(lines[i])
	}
	return strings.Join(lines, "\n")
}

var shellSafe = regexp.MustCompile(`^[\w./:@+=,-]+$`)

// word quotes text for a command that the user will paste.
func word(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// notef tells the user something that is not a result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, plainLines(fmt.Sprintf(format, args...)))
}

// result prints v as JSON if that was asked for, and otherwise text.
func (a *app) result(v any, text string) error {
	if a.json {
		data, err := toJSON(v)
		if err != nil {
			return err
		}
		text = string(data) + "\n"
	}
	_, err := fmt.Fprint(a.stdout, text)
	return err
}

// toJSON writes a message with the API's own field names.
func toJSON(v any) ([]byte, error) {
	if m, ok := v.(proto.Message); ok {
		data, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.Marshal(m)
		if err != nil {
			return nil, err
		}
		v = json.RawMessage(data) // Encoding it again takes out protojson's random spaces.
	}
	var b bytes.Buffer
	encoder := json.NewEncoder(&b)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(v)
	return bytes.TrimSpace(b.Bytes()), err
}

func (a *app) printError(err error) {
	out := ca.Error{Message: err.Error()}
	if e, ok := errors.AsType[*ca.Error](err); ok {
		// Keep whatever context was wrapped around it.
		out = *e
		out.Message = strings.Replace(err.Error(), e.Error(), e.Message, 1)
	}
	if a.json {
		data, _ := toJSON(map[string]any{"error": out})
		fmt.Fprintf(a.stderr, "%s\n", data)
		return
	}
	if out.Reason != "" && out.Reason != ca.BadPolicy {
		out.Message += " (" + string(out.Reason) + ")"
	}
	a.notef("mayfly: %s", out.Message)
	if out.Request != "" {
		a.notef("request: %s", out.Request)
	}
	if out.Hint != "" {
		a.notef("hint: %s", out.Hint)
	}
}

// table aligns rows, whose cells may be anyone's text.
func table(rows ...[]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			if cells[i] = plain(cell); cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
	return b.String()
}

// pairs writes "key=value" in the order of the keys, quoting a value that could pass for more.
func pairs(m map[string]string) string {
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

func when(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	return t.AsTime().UTC().Format(time.RFC3339)
}

// age returns how long ago t was, in whole days once it is more than one.
func age(t *timestamppb.Timestamp) string {
	if t == nil {
		return ""
	}
	d := max(time.Since(t.AsTime()), 0).Truncate(time.Second)
	if d > duration.Day {
		d = d.Truncate(duration.Day)
	}
	return duration.Format(d)
}
