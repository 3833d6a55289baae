package proxy

import (
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A refusingSession refuses every exchange with the same error.
type refusingSession struct {
	Session

	err error
}

func (s refusingSession) Exchange(*http.Request, Request) (Exchange, error) { return nil, s.err }

func TestARefusalSaysHowToActOnItThroughTheProxy(t *testing.T) {
	for _, test := range []struct {
		reason     ca.Reason
		hint, want string
	}{
		{ca.WhyRequired, "say why", "say why; put the reason in the header Mayfly-Why: TEXT"},
		{ca.ParamRefused, "give n", "give n; parameters go in the header Mayfly-Params: NAME=VALUE&NAME=VALUE"},
		{ca.NotGranted, "", ListHint},
		{ca.Revoked, "the policy says: --why not", "the policy says: --why not"},
	} {
		refusal := ca.Errorf(test.reason, "no").WithHint("%s", test.hint)
		p := Proxy{Session: refusingSession{err: refusal}, Log: slog.New(slog.DiscardHandler)}
		w := httptest.NewRecorder()
		p.handle(t.Context(), w, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "http://api/", nil))

		var reply struct {
			Error ca.Error `json:"error"`
		}
		Check(t, json.Unmarshal(w.Body.Bytes(), &reply))
		Equal(t, "the status for "+string(test.reason), w.Code, http.StatusForbidden)
		Equal(t, "the hint for "+string(test.reason), reply.Error.Hint, test.want)
		Equal(t, "the hint of the shared error", refusal.Hint, test.hint)
	}
}

func FuzzTheBrokersHeaders(f *testing.F) {
	for _, seed := range []string{"a=1&b=%ff", "a=1&a=2", "a=%c3%a9", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		proposed, err := takeRequest(http.Header{ParamsHeader: {text}, WhyHeader: {text}})
		if err != nil {
			return
		}
		if !utf8.ValidString(proposed.Why) {
			t.Errorf("the API cannot carry the reason %q", proposed.Why)
		}
		for name, value := range proposed.Params {
			if !utf8.ValidString(name) || !utf8.ValidString(value) {
				t.Errorf("the API cannot carry the parameter %q=%q", name, value)
			}
		}
	})
}
