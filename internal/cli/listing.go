package cli

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"
)

const pageSize = 1000

// A listing is a list that the CA hands out in pages.
type listing[T proto.Message] struct {
	name   string // names the entries, both as the JSON field and in messages
	header []string
	row    func(T) []string
	block  func(T) string // if set, formats each entry as a block of text, and there is no table
	fetch  func(ctx context.Context, size int32, token string) (page []T, next string, err error)
}

// print prints up to limit entries, a page at a time. A limit of 0 means all entries.
func (l listing[T]) print(ctx context.Context, a *app, limit int) error {
	if limit < 0 {
		return usagef("--limit cannot be negative; 0 means all")
	}
	printed := 0
	token := ""
	for more := true; more; {
		size := pageSize
		if limit > 0 {
			size = min(size, limit-printed+1) // The extra entry shows whether any were left out.
		}
		call, cancel := context.WithTimeout(ctx, callTimeout)
		page, next, err := l.fetch(call, int32(size), token)
		cancel()
		if err != nil {
			return err
		}
		token = next
		more = next != ""
		if limit > 0 && printed+len(page) > limit {
			page = page[:limit-printed]
			more = false
			defer a.notef("These are the newest %d %s; --limit 0 shows all.", limit, l.name)
		}
		text, err := l.render(a.json, page, printed == 0, !more)
		if err != nil {
			return err
		}
		if _, err := fmt.Fprint(a.stdout, text); err != nil {
			return err
		}
		printed += len(page)
	}
	if printed == 0 && !a.json {
		a.notef("No %s match.", l.name)
	}
	return nil
}

// render formats one page. With asJSON, the pages together make one JSON object.
func (l listing[T]) render(asJSON bool, page []T, first, last bool) (string, error) {
	var b strings.Builder
	if !asJSON && l.block != nil {
		for _, entry := range page {
			b.WriteString(l.block(entry))
		}
		return b.String(), nil
	}
	if !asJSON {
		var rows [][]string
		if first && len(page) > 0 {
			rows = append(rows, l.header)
		}
		for _, entry := range page {
			rows = append(rows, l.row(entry))
		}
		return table(rows...), nil
	}
	if first {
		fmt.Fprintf(&b, "{%q:[", l.name)
	}
	for i, entry := range page {
		data, err := toJSON(entry)
		if err != nil {
			return "", err
		}
		if i > 0 || !first {
			b.WriteByte(',')
		}
		b.WriteByte('\n')
		b.Write(data)
	}
	if last {
		b.WriteString("\n]}\n")
	}
	return b.String(), nil
}
