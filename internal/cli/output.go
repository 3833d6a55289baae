package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"text/tabwriter"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/show"
)

// notef prints a line on stderr, for anything that is not a result.
func (a *app) notef(format string, args ...any) {
	fmt.Fprintln(a.stderr, show.Lines(fmt.Sprintf(format, args...)))
}

// result prints a command's result on stdout: v as JSON with --json, and otherwise text.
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

// toJSON encodes v on one line. A proto message keeps the API's own field names.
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

// printError prints an error on stderr, with its reason and its hint if it has them.
func (a *app) printError(err error) {
	out := ca.Error{Message: err.Error()}
	if e, ok := errors.AsType[*ca.Error](err); ok {
		// The message keeps any context that was wrapped around the error, but not the hint, which is printed apart.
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

// table aligns rows in columns. It makes each cell safe for a terminal, because a cell may hold untrusted text.
func table(rows ...[]string) string {
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = show.Plain(cell)
			if cell == "" {
				cells[i] = "-"
			}
		}
		fmt.Fprintln(w, strings.Join(cells, "\t"))
	}
	_ = w.Flush()
	return b.String()
}
