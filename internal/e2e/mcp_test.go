package e2e

import (
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestTheSDKsClientDrivesEachTool(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"api": "x509", "crm": "jwt, audience: a", "host": "ssh", "fake": "ssh"}, `
agents: {bot: {}}
grants:
  - {name: a, who: bot, what: api}
  - {name: b, who: bot, what: crm, why: required, params: {amount: {type: int}}}
  - {name: c, who: bot, what: [host, fake], how: {login: `+Login(t)+`}}`)
	w.nginx(t, "api")
	w.handle(t, "crm", func(w http.ResponseWriter, r *http.Request) {
		for echo(w, r); r.URL.Path == "/endless" && r.Context().Err() == nil; {
			echo(w, r)
		}
	})
	w.locate(t, "fake", w.sshd(t, "fake").Address, hostKeys(w.sshd(t, "host").HostKey))
	session := Must(mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).
		Connect(t.Context(), &mcp.CommandTransport{Command: w.command(t, "mcp")}, nil))(t)
	defer session.Close()
	Equal(t, "tools", len(Must(session.ListTools(t.Context(), nil))(t).Tools), 3)
	type object = map[string]any
	call := func(tool string, arguments object, fails bool, phrases ...string) {
		t.Helper()
		result := Must(session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: arguments}))(t)
		text := result.Content[0].(*mcp.TextContent).Text
		Equal(t, "failed, with "+text[:min(len(text), 500)], result.IsError, fails)
		atMost(t, "bytes of output", len(text), 150<<10)
		Contains(t, text, phrases...)
	}

	call("list_destinations", nil, false, `"name":"crm"`, `"why_required":true`, `"name":"amount"`, "ssh_command")
	call("http_request", object{"destination": "api", "path": "/"}, false, `"status":200`, `"body":"ok"`)
	call("http_request", object{"destination": "crm", "path": "/"}, true, "WHY_REQUIRED", `"why"`)
	refund := object{
		"destination": "crm",
		"method":      "post",
		"path":        "/refund?x=1",
		"headers":     object{"X-A": "b"},
		"why":         "asked",
		"params":      object{"amount": 12000000},
	}
	call("http_request", refund, false, "POST", "/refund?x=1", "X-A:[b]", "Bearer eyJ", "."+strings.Repeat("x", 86))
	Equal(t, "the amount", w.records(t, "--outcome", "issued")[0].Details["param.amount"], "12000000")
	refund["path"] = "/endless"
	call("http_request", refund, false, `"truncated":true`)
	call("http_request", object{"destination": "api", "path": "@elsewhere/"}, true, "BAD_REQUEST")
	call("http_request", object{"destination": "api", "path": "/", "host": "localhost"}, true, "not a host of api")
	call("http_request", object{"destination": "api", "path": "/", "method": "TRACE"}, true, "FORBIDDEN")
	call("http_request", object{"destination": "other", "path": "/"}, true, "NOT_GRANTED", "list_destinations")

	call("ssh_command", object{"destination": "host", "command": "cat; echo oops >&2; exit 3", "stdin": "hello"}, false,
		`"exit_status":3`, `"stdout":"hello"`, `oops\n"`)
	call("ssh_command", object{"destination": "host", "command": "yes | head -c 1000000"}, false, `"truncated":true`)
	call("ssh_command", object{"destination": "host", "command": "echo begun; sleep 20", "timeout_seconds": 3}, false,
		`"timed_out":true`, "begun")
	call("ssh_command", object{"destination": "fake", "command": "true"}, true, "SERVER_UNTRUSTED")
	call("ssh_command", object{"destination": "api", "command": "true"}, true, "api speaks http")
}

func TestToolsTakeWhatModelsAndTheirClientsSend(t *testing.T) {
	t.Parallel()
	w := newWorld(t, map[string]string{"crm": "jwt, audience: a"}, `
agents: {bot: {}}
grants: [{name: b, who: bot, what: crm, params: {invoice: {type: string}}}]`)
	w.handle(t, "crm", func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		_, _ = w.Write(append([]byte(r.Header.Get("Content-Type")+" "), body...))
	})
	client := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil)
	session := Must(client.Connect(t.Context(), &mcp.CommandTransport{Command: w.command(t, "mcp")}, nil))(t)
	t.Cleanup(func() { _ = session.Close() })
	request := func(t *testing.T, invoice, more string) (failed bool, text string) {
		t.Helper()
		arguments := `{"destination": "crm", "method": "POST", "path": "/", ` +
			`"params": {"invoice": ` + invoice + "}" + more + "}"
		params := &mcp.CallToolParams{Name: "http_request", Arguments: json.RawMessage(arguments)}
		result := Must(session.CallTool(t.Context(), params))(t)
		return result.IsError, result.Content[0].(*mcp.TextContent).Text
	}

	// OpenAI's API rejects a whole request if one tool's schema has no properties, or an array with no items.
	for _, tool := range Must(session.ListTools(t.Context(), nil))(t).Tools {
		if _, ok := tool.InputSchema.(map[string]any)["properties"].(map[string]any); !ok {
			t.Errorf("the schema of %s has no properties: %v", tool.Name, tool.InputSchema)
		}
		schema := string(Must(json.Marshal(tool.InputSchema))(t))
		arrays, described := strings.Count(schema, `"type":"array"`), strings.Count(schema, `"items":{`)
		Equal(t, "arrays whose items have a schema in "+schema, described, arrays)
	}

	const patch = `, "headers": {"content-type": "application/merge-patch+json"}`
	for more, want := range map[string]string{
		`, "body": {"z":9007199254740993,"a":1.50}`: `application/json {"z":9007199254740993,"a":1.50}`,
		`, "body": [1,"é"]`:                         `application/json [1,"é"]`,
		`, "body": {}` + patch:                      `application/merge-patch+json {}`,
		`, "body": "{\"a\": 1}"`:                    ` {"a": 1}`,
		``:                                          ` `,
	} {
		if failed, text := request(t, "1", more); failed {
			t.Errorf("%s: %s", more, text)
		} else {
			Equal(t, "what the server got", decode[struct{ Body string }](t, text).Body, want)
		}
	}

	// A float64 would turn the first number into 9007199254740992.
	for sent, want := range map[string]string{"9007199254740993": "9007199254740993", "12.0": "12"} {
		request(t, sent, "")
		if got := w.records(t, "--outcome", "issued")[0].Details["param.invoice"]; got != want {
			t.Errorf("the parameter %s was issued as %s", sent, got)
		}
	}
	_, text := request(t, "1", `, "body": {"a": 1}, "headers": {"Content-Type": "application/x-www-form-urlencoded"}`)
	Contains(t, text, "BAD_REQUEST", "give the body as a string")
}
