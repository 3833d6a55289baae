package console

import (
	"embed"
	"fmt"
	"html/template"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
)

//go:embed pages static
var files embed.FS

// parsePages returns the template of each page, by the name of its file.
func (c *Console) parsePages() map[string]*template.Template {
	layout := template.New("layout.html").Funcs(c.templateFuncs())
	template.Must(layout.ParseFS(files, "pages/layout.html", "pages/parts.html"))
	pages := map[string]*template.Template{}
	for _, name := range []string{"approvals", "activity", "sessions", "session", "revoke", "access", "roots"} {
		pages[name] = template.Must(template.Must(layout.Clone()).ParseFS(files, "pages/"+name+".html"))
	}
	return pages
}

func (c *Console) templateFuncs() template.FuncMap {
	return template.FuncMap{
		"link":  c.link,
		"amend": amendQuery,
		"list":  func(items ...any) []any { return items },
		"join":  strings.Join,
		"odd":   func(i int) bool { return i%2 == 1 },

		// html/template stops untrusted text from becoming markup.
		// "plain" also stops it from hiding or reordering what the page shows.
		"plain":    show.Plain,
		"details":  show.Details,
		"title":    show.Title,
		"nextStep": show.NextStep,
		"lines":    func(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") },
		"spans":    func(text string) []string { return strings.Split(show.Plain(text), "`") },

		"number": message.NewPrinter(language.English).Sprint,
		"length": func(d *durationpb.Duration) string { return duration.Format(d.AsDuration()) },
		"stamp":  show.Time,
		"clock":  func(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.DateTime) },
		"within": func(t *timestamppb.Timestamp) string { return roughly(time.Until(t.AsTime())) },
		"ago":    func(t *timestamppb.Timestamp) string { return roughly(time.Since(t.AsTime())) },
	}
}

// roughly formats a duration in one unit and never in seconds, so that a live page does not change every second.
func roughly(d time.Duration) string {
	switch {
	case d < time.Minute:
		return "under a minute"
	case d < 2*time.Hour:
		return fmt.Sprintf("%d min", d/time.Minute)
	case d < 2*duration.Day:
		return fmt.Sprintf("%d hours", d/time.Hour)
	default:
		return fmt.Sprintf("%d days", d/duration.Day)
	}
}
