package vault

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// A replyError is a failure that Vault itself reported.
type replyError struct {
	status int
	text   string          // Vault's errors and warnings, on one line
	data   json.RawMessage // any data that came with the failure, such as the metadata of a deleted version
}

func (e *replyError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("%d %.300s", e.status, e.text))
}

// A foreignReply is an HTTP reply that is not in Vault's format. It may come from a
// proxy or a load balancer, so its status says nothing about tokens, keys or secrets.
type foreignReply struct{ status int }

func (e foreignReply) Error() string {
	return fmt.Sprintf("a reply with status %d that is not in Vault's format", e.status)
}

var (
	errRedirect  = errors.New("the reply is a redirect")
	errPlainHTTP = errors.New("an HTTP request went to an HTTPS server")
)

// decodeReply decodes a successful answer into reply, unless reply is nil. It returns any other answer as an error.
func decodeReply(status int, body []byte, reply any) error {
	switch {
	case status/100 == 3:
		return errRedirect
	case status == http.StatusNoContent && reply == nil:
		return nil
	case status == http.StatusBadRequest && bytes.Contains(body, []byte("HTTP request to an HTTPS server")):
		return errPlainHTTP
	}
	// Each of Vault's replies has either a request id or a list of errors, which may be empty.
	var envelope struct {
		RequestID *string `json:"request_id"`
		Errors    []string
		Warnings  []string
		Data      json.RawMessage
	}
	if json.Unmarshal(body, &envelope) != nil {
		return foreignReply{status}
	}
	fromVault := envelope.RequestID != nil || (envelope.Errors != nil && status != http.StatusOK)
	switch {
	case !fromVault:
		return foreignReply{status}
	case status != http.StatusOK:
		words := strings.Fields(strings.Join(slices.Concat(envelope.Errors, envelope.Warnings), " "))
		return &replyError{status: status, text: strings.Join(words, " "), data: envelope.Data}
	case reply == nil:
		return nil
	default:
		return json.Unmarshal(body, reply)
	}
}

// statusOf returns the status of a failure that Vault reported, and 0 for any other error.
func statusOf(err error) int {
	if e, ok := errors.AsType[*replyError](err); ok {
		return e.status
	}
	return 0
}

// says reports whether err is a failure that Vault reported with this phrase.
func says(err error, phrase string) bool {
	e, ok := errors.AsType[*replyError](err)
	return ok && strings.Contains(e.text, phrase)
}

// absent reports whether the engine at a path answered that nothing is stored there.
// Vault's other replies with the status 404 all give a reason.
func absent(err error) bool {
	e, ok := errors.AsType[*replyError](err)
	return ok && e.status == http.StatusNotFound && e.text == ""
}

func noMount(err error) bool      { return says(err, "no handler for route") }
func invalidToken(err error) bool { return says(err, "invalid token") }

// wrongEngine reports whether a mount exists, but its engine has no such path.
func wrongEngine(err error) bool {
	return says(err, "unsupported path") || says(err, "Invalid path for a versioned K/V")
}
