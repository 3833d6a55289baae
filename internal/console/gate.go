package console

import (
	"crypto/subtle"
	"net/http"
	"strings"
)

// Nothing runs or loads but the console's own two files, and no page can frame it.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

var headers = map[string]string{
	"Content-Security-Policy":      contentPolicy,
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin", // With no-referrer, a form's Origin would be "null".
	"X-Content-Type-Options":       "nosniff",
}

func (c *Console) origin() string { return "http://" + c.listener.Addr().String() }

// path puts the secret before rest. It is in the path and not in a cookie,
// which a browser would also send to every other port of 127.0.0.1.
func (c *Console) path(rest string) string { return "/" + c.secret + "/" + rest }

// gate lets through only the user's own requests, and those of the console's own pages.
// [http.CrossOriginProtection] would let another site's GET pass.
func (c *Console) gate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range headers {
			w.Header().Set(name, value)
		}
		secret, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		origin, site := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
		switch {
		case r.Host != c.listener.Addr().String(): // Or a name that was pointed at 127.0.0.1 would be an origin of its own here.
			http.Error(w, "The console answers only at "+c.origin()+". Open the address that `mayfly console` printed; over SSH, forward the same port.", http.StatusMisdirectedRequest)
		case origin != "" && origin != c.origin(), site != "" && site != "same-origin" && site != "none":
			http.Error(w, "Another site's page sent this request. Paste the console's address into the address bar.", http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(secret), []byte(c.secret)) != 1:
			http.Error(w, "This address lacks the console's secret, which is new at each start. Open the whole address that `mayfly console` printed.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}
