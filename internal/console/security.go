package console

import (
	"crypto/subtle"
	"net/http"
	"strings"
)

// contentPolicy lets a page load and run only the console's own files, and lets no other page frame the console.
const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

var securityHeaders = map[string]string{
	"Content-Security-Policy":      contentPolicy,
	"Cache-Control":                "no-store",
	"Cross-Origin-Opener-Policy":   "same-origin",
	"Cross-Origin-Resource-Policy": "same-origin",
	"Referrer-Policy":              "same-origin", // With no-referrer, a form's Origin would be "null".
	"X-Content-Type-Options":       "nosniff",
}

func (c *Console) origin() string { return "http://" + c.listener.Addr().String() }

// path puts the secret before rest. The secret is in the path and not in a cookie,
// because a browser would also send a cookie to every other port of 127.0.0.1.
func (c *Console) path(rest string) string { return "/" + c.secret + "/" + rest }

// protect lets through only the user's own requests, and those of the console's own pages.
// [http.CrossOriginProtection] is not enough, because it would let another site's GET pass.
func (c *Console) protect(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for name, value := range securityHeaders {
			w.Header().Set(name, value)
		}
		secret, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/"), "/")
		switch {
		case r.Host != c.listener.Addr().String():
			// This stops DNS rebinding, in which another site points its own name at 127.0.0.1.
			http.Error(w, "The console answers only at "+c.origin()+". "+
				"Open the address that `mayfly console` printed; over SSH, forward the same port.",
				http.StatusMisdirectedRequest)
		case c.isCrossOrigin(r):
			http.Error(w, "Another site's page sent this request. Paste the console's address into the address bar.",
				http.StatusForbidden)
		case subtle.ConstantTimeCompare([]byte(secret), []byte(c.secret)) != 1:
			http.Error(w, "This address lacks the console's secret, which is new at each start. "+
				"Open the whole address that `mayfly console` printed.", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isCrossOrigin reports whether the browser says that a page of another origin made the request.
func (c *Console) isCrossOrigin(r *http.Request) bool {
	if origin := r.Header.Get("Origin"); origin != "" && origin != c.origin() {
		return true
	}
	site := r.Header.Get("Sec-Fetch-Site")
	return site != "" && site != "same-origin" && site != "none" // "none" means that the user opened the address.
}
