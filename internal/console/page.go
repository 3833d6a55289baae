package console

import (
	"bytes"
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mayfly-ca/mayfly/ca"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A page is the data of the template layout.html.
type page struct {
	file       string
	Tab, Title string
	Live       bool // the script refreshes the page

	Caller, Domain string
	Operator       bool
	Query          url.Values
	Notice         *notice
	Problem        *ca.Error // why there is no Data
	Data           any
}

// A notice is the result of an action, shown on the next page. The address of that page holds only
// the notice's id, so a forged link cannot make the console show text of the forger's choice.
type notice struct {
	id      string
	Text    string
	Values  []*pb.Value // the values of the request that was approved or denied
	Problem *ca.Error
}

// pageHandler serves a page with the data that load returns. If load fails, the page shows its filters and the error.
func (c *Console) pageHandler(load func(*http.Request) (any, error), p page) http.Handler {
	p.Caller = c.Caller
	p.Domain = c.domain
	p.Operator = c.operator
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p := p // Each request fills in its own copy.
		status := http.StatusOK
		p.Query = r.URL.Query()
		if n := c.notice.Load(); n != nil && n.id == p.Query.Get("done") {
			p.Notice = n
		}
		if data, err := load(r); err == nil {
			p.Data = data
		} else {
			p.Problem = asProblem(err)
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

// actionHandler calls do and then redirects to nextPage, so that reloading the page does not repeat the action.
func (c *Console) actionHandler(nextPage string, do func(*http.Request) (notice, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		n, err := do(r)
		if err != nil {
			n = notice{Problem: asProblem(err)}
		}
		n.id = strings.ToLower(rand.Text()[:8])
		c.notice.Store(&n)
		path := strings.Replace(nextPage, "{id}", url.PathEscape(r.PathValue("id")), 1)
		http.Redirect(w, r, c.link(path, "done", n.id), http.StatusSeeOther)
	})
}

// asProblem returns an error in the form that pages show. It keeps the text of a local error, such as an unreadable
// token file, because the console runs as its user and has nothing to hide from that user.
func asProblem(err error) *ca.Error {
	if e, ok := errors.AsType[*ca.Error](err); ok {
		return e
	}
	return ca.Errorf(ca.Internal, "%v", err)
}

// link returns a page's address, with a query made from pairs, in which names and values alternate.
func (c *Console) link(path string, pairs ...string) string {
	return c.path(path) + amendQuery(nil, pairs...)
}

// amendQuery returns the query with the values in pairs set. It drops empty values,
// and the values "done" and "page", which apply to one page only.
func amendQuery(query url.Values, pairs ...string) string {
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

// filter returns the text of the named filter in lower case, as every name and id that a filter can match is.
func filter(r *http.Request, name string) string {
	return strings.ToLower(strings.TrimSpace(r.FormValue(name)))
}
