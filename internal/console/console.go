// Package console serves an approver's or an operator's pages on loopback.
//
// It is one more client of the CA, with the caller's own key, and keeps nothing
// but the result of its last action. Every page is whole as the server sends it. The one
// script keeps two of them current, and holds back a click on a button that has just moved.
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

// A Console is one caller's pages.
type Console struct {
	Caller string // as in "approver/finance"

	api      pb.MayflyServiceClient
	operator bool
	domain   string
	listener net.Listener
	secret   string
	pages    map[string]*template.Template
	notice   atomic.Pointer[notice]
}

// Open asks the CA who the caller is, and takes a port on loopback; 0 is any.
func Open(ctx context.Context, api pb.MayflyServiceClient, port uint16) (*Console, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	status, err := api.GetStatus(ctx, &pb.GetStatusRequest{})
	if err != nil {
		return nil, err
	}
	role := policy.Role(status.GetRole())
	if role != policy.RoleOperator && role != policy.RoleApprover {
		return nil, ca.Errorf(ca.Forbidden, "the console has no page for the role %s", role).WithHint("give the home of an approver or an operator, with --home")
	}
	c := &Console{Caller: string(role) + "/" + status.GetName(), api: api, operator: role == policy.RoleOperator, domain: status.GetTrustDomain(), secret: strings.ToLower(rand.Text())}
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
	server := &http.Server{Handler: c.gate(c.routes()), MaxHeaderBytes: 4 * maxRequest, ReadTimeout: 10 * time.Second, IdleTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	if err := server.Serve(c.listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// routes checks no rights. The CA does, at each call.
func (c *Console) routes() http.Handler {
	mux, first := http.NewServeMux(), "approvals"
	if c.operator {
		first = "activity"
	}
	handle := func(pattern string, h http.Handler) { mux.Handle(strings.Replace(pattern, "/", c.path(""), 1), h) }
	handle("GET /{$}", http.RedirectHandler(c.path(first), http.StatusSeeOther))
	handle("GET /static/{file}", http.StripPrefix(c.path(""), http.FileServerFS(files)))

	handle("GET /approvals", c.view(page{file: "approvals", Tab: "approvals", Title: "Approvals", Live: true}, c.approvals))
	handle("POST /approvals/{id}/approve", c.action("approvals", c.approve))
	handle("POST /approvals/{id}/deny", c.action("approvals", c.deny))

	handle("GET /activity", c.view(page{file: "activity", Tab: "activity", Title: "Activity"}, c.activity))
	handle("GET /sessions", c.view(page{file: "sessions", Tab: "activity", Title: "Sessions"}, c.sessions))
	handle("GET /sessions/{id}", c.view(page{file: "session", Tab: "activity", Title: "Session"}, c.session))
	handle("GET /sessions/{id}/revoke", c.view(page{file: "revoke", Tab: "activity", Title: "Revoke this session?"}, c.askToRevoke))
	handle("POST /sessions/{id}/revoke", c.action("sessions/{id}", c.revoke))

	handle("GET /access", c.view(page{file: "access", Tab: "access", Title: "Access map"}, c.access))
	handle("GET /roots", c.view(page{file: "roots", Tab: "roots", Title: "Roots", Live: true}, c.roots))
	return http.MaxBytesHandler(http.TimeoutHandler(mux, callTimeout, "The CA did not answer in time. Reload to ask again.\n"), maxRequest)
}
