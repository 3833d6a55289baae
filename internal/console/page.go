package console

import (
	"bytes"
	"crypto/rand"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

//go:embed pages static
var files embed.FS

// A page is what the layout is given.
type page struct {
	file       string
	Tab, Title string
	Live       bool // the script keeps it current

	Caller, Domain string
	Operator       bool
	Query          url.Values
	Notice         *notice
	Problem        *ca.Error // in place of Data
	Data           any
}

// A notice is the result of an action, for the page that comes after it. That
// page's address holds only its id, so no link can make the console say anything.
type notice struct {
	id      string
	Text    string
	Values  []*pb.Value // of a request that was decided
	Problem *ca.Error
}

// view serves a page with what load returns. If that fails, the page keeps its filters and says why.
func (c *Console) view(p page, load func(*http.Request) (any, error)) http.Handler {
	p.Caller, p.Domain, p.Operator = c.Caller, c.domain, c.operator
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p, status := p, http.StatusOK
		p.Query = r.URL.Query()
		if n := c.notice.Load(); n != nil && n.id == p.Query.Get("done") {
			p.Notice = n
		}
		if data, err := load(r); err == nil {
			p.Data = data
		} else {
			p.Problem = problem(err)
			status = p.Problem.Reason.Meaning().HTTPStatus
		}
		var html bytes.Buffer
		if err := c.pages[p.file].Execute(&html, p); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "text/html; charset=utf-8")
		w.WriteHeader(status)
		_, _ = html.WriteTo(w)
	})
}

// action changes something and redirects, so that reloading does not do it again.
func (c *Console) action(then string, do func(*http.Request) (notice, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, err := do(r)
		if err != nil {
			n = notice{Problem: problem(err)}
		}
		n.id = strings.ToLower(rand.Text()[:8])
		c.notice.Store(&n)
		http.Redirect(w, r, c.link(strings.Replace(then, "{id}", url.PathEscape(r.PathValue("id")), 1), "done", n.id), http.StatusSeeOther)
	})
}

// problem keeps the text of an error that is not the CA's, such as an unreadable token's: it is the user's own.
func problem(err error) *ca.Error {
	if e, ok := errors.AsType[*ca.Error](err); ok {
		return e
	}
	return ca.Errorf(ca.Internal, "%v", err)
}

// link returns a page's address, with a query of names and values in turn.
func (c *Console) link(path string, pairs ...string) string {
	return c.path(path) + amend(nil, pairs...)
}

// amend returns a query with some values changed, and with none that is empty or was for one page only.
func amend(query url.Values, pairs ...string) string {
	changed := url.Values{}
	maps.Copy(changed, query)
	changed.Del("done")
	changed.Del("page")
	for pair := range slices.Chunk(pairs, 2) {
		changed.Set(pair[0], pair[1])
	}
	maps.DeleteFunc(changed, func(name string, _ []string) bool { return changed.Get(name) == "" })
	return strings.TrimSuffix("?"+changed.Encode(), "?")
}

// field returns what was typed in a filter. All that it can name is in lower case.
func field(r *http.Request, name string) string {
	return strings.ToLower(strings.TrimSpace(r.FormValue(name)))
}

func (c *Console) parsePages() map[string]*template.Template {
	layout := template.Must(template.New("layout.html").Funcs(template.FuncMap{
		"link": c.link, "amend": amend, "list": func(items ...any) []any { return items },
		// html/template keeps anyone's text from being markup, and plain from hiding or reordering what is shown.
		"plain": show.Plain, "details": show.Details, "title": show.Title, "nextStep": show.NextStep, "join": strings.Join,
		"lines":  func(text string) []string { return strings.Split(strings.TrimSpace(text), "\n") },
		"spans":  func(text string) []string { return strings.Split(show.Plain(text), "`") },
		"odd":    func(i int) bool { return i%2 == 1 },
		"number": message.NewPrinter(language.English).Sprint,
		"length": func(d *durationpb.Duration) string { return duration.Format(d.AsDuration()) },
		"stamp":  show.Time,
		"clock":  func(t *timestamppb.Timestamp) string { return t.AsTime().Format(time.DateTime) },
		"within": func(t *timestamppb.Timestamp) string { return roughly(time.Until(t.AsTime())) },
		"ago":    func(t *timestamppb.Timestamp) string { return roughly(time.Since(t.AsTime())) },
	}).ParseFS(files, "pages/layout.html", "pages/parts.html"))
	pages := map[string]*template.Template{}
	for _, name := range []string{"approvals", "activity", "sessions", "session", "revoke", "access", "roots"} {
		pages[name] = template.Must(template.Must(layout.Clone()).ParseFS(files, "pages/"+name+".html"))
	}
	return pages
}

// roughly counts in one unit and in no seconds, so that a live page does not change for them.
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
