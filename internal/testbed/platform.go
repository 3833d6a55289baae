package testbed

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
)

// These are the id and the key of a [Platform]'s one environment.
const (
	EnvironmentID  = "env_011CZkZ9"
	EnvironmentKey = "sk-ant-oat01-made-up-for-the-stand-in"
)

// A Platform stands in for the two calls that Mayfly makes to Managed Agents, and for its work queue.
// The tests of package platform check this mock against the official SDK.
type Platform struct {
	URL   string
	Fault atomic.Pointer[http.HandlerFunc] // Fault, if set, answers every request.
	// NextLookup, if set, answers the next request for a session and is then cleared.
	NextLookup atomic.Pointer[http.HandlerFunc]

	mu       sync.Mutex
	sessions map[string]string
	requests []*http.Request
	work     []*workItem
}

// PlatformFaults are the ways in which a [Platform] can fail to answer.
var PlatformFaults = map[string]http.HandlerFunc{
	"401": func(w http.ResponseWriter, _ *http.Request) {
		platformError(w, http.StatusUnauthorized, "authentication_error", "invalid bearer token")
	},
	"a proxy's 404": func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, "not_found_error: no route for "+r.URL.Path+" with "+r.Header.Get("Authorization"),
			http.StatusNotFound)
	},
	"a missing beta's 404": func(w http.ResponseWriter, _ *http.Request) {
		platformError(w, http.StatusNotFound, "not_found_error", "Not found")
	},
	"another environment's key": func(w http.ResponseWriter, r *http.Request) {
		platformError(w, http.StatusNotFound, "not_found_error", r.URL.Path+" not found")
	},
	"429": func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", "1")
		platformError(w, http.StatusTooManyRequests, "rate_limit_error", "slow down")
	},
	"529": func(w http.ResponseWriter, _ *http.Request) {
		platformError(w, 529, "overloaded_error", "Overloaded")
	},
	"a portal's 200": func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"status": "terminated"}`) },
	"a redirect": func(w http.ResponseWriter, r *http.Request) {
		http.Redirect(w, r, "/elsewhere", http.StatusTemporaryRedirect)
	},
	"a hang": func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() },
}

// StartPlatform starts a platform that has no sessions.
func StartPlatform(t TB) *Platform {
	p := &Platform{sessions: map[string]string{}}
	server := httptest.NewServer(p)
	t.Cleanup(server.Close)
	p.URL = server.URL
	return p
}

// Put adds or changes a session. An empty status deletes the session.
func (p *Platform) Put(id, agent, environment, status string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions[id] = fmt.Sprintf(`{"type": "session", "id": %q, "status": %q, "environment_id": %q,
		"archived_at": null, "metadata": {},
		"agent": {"type": "agent", "id": %q, "version": 3, "system": "You send invoices."}}`,
		id, status, environment, agent)
	if status == "" {
		delete(p.sessions, id)
	}
}

// Requests returns the requests that have arrived since its last call.
func (p *Platform) Requests() (list []*http.Request) {
	p.mu.Lock()
	defer p.mu.Unlock()
	list, p.requests = p.requests, nil
	return list
}

func (p *Platform) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, ofSession := strings.CutPrefix(r.URL.Path, "/v1/sessions/")
	p.mu.Lock()
	session := p.sessions[id]
	p.requests = append(p.requests, r)
	p.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	fault := p.Fault.Load()
	if fault == nil && ofSession {
		fault = p.NextLookup.Swap(nil)
	}
	switch {
	case fault != nil:
		(*fault)(w, r)
	case r.Header.Get("Authorization") != "Bearer "+EnvironmentKey || r.Header.Get("X-Api-Key") != "":
		PlatformFaults["401"](w, r)
	case !strings.Contains(r.Header.Get("Anthropic-Beta"), "managed-agents-"):
		PlatformFaults["a missing beta's 404"](w, r)
	case r.Method == http.MethodGet && r.URL.Path == workPath+"stats":
		fmt.Fprint(w,
			`{"type": "work_queue_stats", "depth": 0, "pending": 0, "oldest_queued_at": null, "workers_polling": 1}`)
	case strings.HasPrefix(r.URL.Path, workPath):
		p.serveWork(w, r)
	case r.Method != http.MethodGet:
		PlatformFaults["a missing beta's 404"](w, r)
	case ofSession && session != "":
		fmt.Fprint(w, session)
	default:
		platformError(w, http.StatusNotFound, "not_found_error", "Session "+id+" not found")
	}
}

func platformError(w http.ResponseWriter, status int, kind, message string) {
	w.WriteHeader(status)
	//nolint:gosec // JSON, in a test.
	fmt.Fprintf(w, `{"type": "error", "error": {"type": %q, "message": %q}}`, kind, message)
}
