// Package console serves an approver's or an operator's pages on loopback.
//
// The console is an ordinary client of the CA, which it calls with the caller's own key. It keeps no state but the
// result of its last action. The server renders every page in full. The only script refreshes two of the pages, and
// ignores a click on a button that has just moved.
//
// Start reading at [Open], and then at the method routes, which lists the pages. security.go decides which requests
// are let in.
package console

import (
	"context"
	"crypto/rand"
	"fmt"
	"html/template"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	callTimeout = 30 * time.Second
	// The longest request is a filter in a query, or a period in a form.
	maxRequest = 16 << 10
)

// A Console serves one caller's pages.
type Console struct {
	Caller string // as in "approver/finance"

	api      pb.MayflyServiceClient
	operator bool
	domain   string
	listener net.Listener
	secret   string // starts every path, and is new at each start
	pages    map[string]*template.Template
	notice   atomic.Pointer[notice]
}

// Open asks the CA who the caller is, and listens on a loopback port. Port 0 means any free port.
func Open(ctx context.Context, api pb.MayflyServiceClient, port uint16) (*Console, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := api.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	role := policy.Role(status.GetRole())
	if role != policy.RoleOperator && role != policy.RoleApprover {
		return nil, ca.Errorf(ca.Forbidden, "the console has no page for the role %s", role).
			WithHint("give the home of an approver or an operator, with --home")
	}
	c := &Console{
		Caller:   string(role) + "/" + status.GetName(),
		api:      api,
		operator: role == policy.RoleOperator,
		domain:   status.GetTrustDomain(),
		secret:   strings.ToLower(rand.Text()),
	}
	c.pages = c.parsePages()
	if c.listener, err = new(net.ListenConfig).Listen(ctx, "tcp", fmt.Sprint("127.0.0.1:", port)); err != nil {
		return nil, fmt.Errorf("%w; give another --port, or none", err)
	}
	return c, nil
}

// URL returns the address to open, which holds the secret.
func (c *Console) URL() string { return c.origin() + c.path("") }

// Serve answers until ctx ends. It logs nothing, since every path holds the secret.
func (c *Console) Serve(ctx context.Context) error {
	server := &http.Server{
		Handler:        c.protect(c.routes()),
		MaxHeaderBytes: 4 * maxRequest,
		ReadTimeout:    10 * time.Second,
		IdleTimeout:    time.Minute,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(c.listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// routes returns the handler of every page and action. It checks no permissions, because the CA does so at each call.
func (c *Console) routes() http.Handler {
	mux := http.NewServeMux()
	startPage := "approvals"
	if c.operator {
		startPage = "activity"
	}
	handle := func(pattern string, h http.Handler) { mux.Handle(strings.Replace(pattern, "/", c.path(""), 1), h) }
	handle("GET /{$}", http.RedirectHandler(c.path(startPage), http.StatusSeeOther))
	handle("GET /static/{file}", http.StripPrefix(c.path(""), http.FileServerFS(files)))

	handle("GET /approvals", c.pageHandler(c.approvals,
		page{file: "approvals", Tab: "approvals", Title: "Approvals", Live: true}))
	handle("POST /approvals/{id}/approve", c.actionHandler("approvals", c.approve))
	handle("POST /approvals/{id}/deny", c.actionHandler("approvals", c.deny))

	handle("GET /activity", c.pageHandler(c.activity,
		page{file: "activity", Tab: "activity", Title: "Activity"}))
	handle("GET /sessions", c.pageHandler(c.sessions,
		page{file: "sessions", Tab: "activity", Title: "Sessions"}))
	handle("GET /sessions/{id}", c.pageHandler(c.session,
		page{file: "session", Tab: "activity", Title: "Session"}))
	handle("GET /sessions/{id}/revoke", c.pageHandler(c.askToRevoke,
		page{file: "revoke", Tab: "activity", Title: "Revoke this session?"}))
	handle("POST /sessions/{id}/revoke", c.actionHandler("sessions/{id}", c.revoke))

	handle("GET /access", c.pageHandler(c.access,
		page{file: "access", Tab: "access", Title: "Access map"}))
	handle("GET /roots", c.pageHandler(c.roots,
		page{file: "roots", Tab: "roots", Title: "Roots", Live: true}))

	timed := http.TimeoutHandler(mux, callTimeout, "The CA did not answer in time. Reload to ask again.\n")
	return http.MaxBytesHandler(timed, maxRequest)
}
