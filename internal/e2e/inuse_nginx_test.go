package e2e

import (
	"fmt"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// awaitReport waits until the guard reports a problem that has the phrase or, for "", no problem.
func (g *guarded) awaitReport(t *testing.T, enforces bool, phrase string) {
	t.Helper()
	api := g.d.client(t).API
	Eventually(t, "the report of guard "+g.name, func() error {
		var report *pb.Report
		reply := Must(api.ListGuards(t.Context(), &pb.ListGuardsRequest{Destination: g.destination}))(t)
		for _, listed := range reply.GetGuards() {
			if listed.GetName() == g.name {
				report = listed.GetReport()
			}
		}
		problem := report.GetProblem()
		asExpected := strings.Contains(problem, phrase)
		if phrase == "" {
			asExpected = problem == "" && len(report.GetRoots()) > 0
		}
		if !asExpected || report.GetEnforces() != enforces {
			return fmt.Errorf("got {%v}, want enforces=%t and the problem %q", report, enforces, phrase)
		}
		return nil
	})
}

// busyNginx starts an nginx that has another site as its default server, and a guard beside it.
func busyNginx(t *testing.T, g *guarded, httpBlock, serverBlock string, flags ...string) *Web {
	t.Helper()
	const spare = "\nlocation @spare { try_files /index.html =404; }\n"
	w := StartNginx(t, httpBlock, "server_name other.test;"+spare, "server_name *.test;\n"+serverBlock+spare)
	g.flags = []string{"--server", w.Address, "--reload", "kill -HUP " + w.PID(), "--check"}
	g.start(t, "guarding", flags...)
	return w
}

func visitSite(t *testing.T, w *Web, site, certDir string) error {
	t.Helper()
	return newBrowser(t, w.Address, w.Roots, certDir, func(transport *http.Transport) {
		transport.TLSClientConfig.ServerName = site
	}).try(t)
}

func TestNginxInUseRefusesRevokedCertificates(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ http, server string }{
		"spare":     {http: "error_page 502 = @spare;"},
		"intercept": {http: "proxy_intercept_errors on; error_page 403 = @spare;"},
		"cache": {http: "proxy_cache_path cache keys_zone=all:1m; proxy_cache all; proxy_cache_valid any 10m;\n" +
			"proxy_ignore_headers Cache-Control;"},
		"satisfy": {http: "satisfy any; allow 127.0.0.0/8; deny all;"},
		"rewrite": {server: "rewrite ^ /index.html last;"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
			g, config := d.prepareGuard(t, "api", "api.test", "nginx", Dir(t))
			w := busyNginx(t, g, c.http, config+c.server)
			g.awaitReport(t, true, "")

			agent, session := d.agent(t, "bot")
			cert := agent.issue(t, "api")
			Check(t, visitSite(t, w, "api.test", cert))
			d.run(t, "revoke", "--session", session).ok(t)
			Eventually(t, "the revocation", func() error {
				if visitSite(t, w, "api.test", cert) == nil {
					return fmt.Errorf("a revoked certificate is admitted under %q", c)
				}
				return nil
			})
			Fails(t, visitSite(t, w, "api.test", cert), "403")

			g.Stop(syscall.SIGKILL)
			Fails(t, visitSite(t, w, "api.test", cert), "500")
			Check(t, visitSite(t, w, "other.test", cert))
		})
	}
}

func TestAGuardReportsAnNginxThatDoesNotEnforce(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	// These are the lines that the first release did not print.
	newLines := regexp.MustCompile(`(?m)^ *(satisfy|proxy_cache|proxy_intercept|error_page|.*X-Mayfly|.*break;).*\n`)
	for name, c := range map[string]struct {
		before, after, problem string
		without                *regexp.Regexp
	}{
		"absent":   {without: regexp.MustCompile(`(?m)^auth_request .*`), problem: "without asking the guard"},
		"off":      {after: "location / { auth_request off; }", problem: "without asking the guard"},
		"satisfy":  {after: "location / { satisfy any; allow all; }", problem: "without asking the guard"},
		"rewrite":  {before: "rewrite ^ /index.html last;\n", problem: "without asking the guard"},
		"path":     {after: "location /admin { auth_request off; }", problem: "/admin"},
		"ignored":  {after: "error_page 403 = @open; location @open { return 200 ok; }", problem: "the guard refused"},
		"released": {without: newLines, problem: "mayfly trust api --for nginx --guard"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, config := d.prepareGuard(t, "api", name+".test", "nginx", Dir(t))
			if c.without != nil {
				config = c.without.ReplaceAllString(config, "")
			}
			var flags []string
			if name == "path" {
				flags = []string{"--check-path", "/", "--check-path", "/admin"}
			}
			busyNginx(t, g, "", c.before+config+c.after, flags...)
			g.awaitReport(t, false, c.problem)
			d.run(t, "status").exits(t, 0, "guard "+name+".test of api reports")
		})
	}
}

func TestAGuardReadsNginxsConfigurationForWaysAroundIt(t *testing.T) {
	t.Parallel()
	d := initFiles(t).serve(t).apply(t, guardedPolicy(t, "5m"))
	const office = "satisfy any; allow 192.0.2.7; deny all;"
	included := Write(t, Dir(t), "office.conf", "# It's the office.\nlocation /a { location /a/b { satisfy 'any'; } }")
	for name, c := range map[string]struct{ http, server, problem string }{
		"probed":   {server: "location / { " + office + " }", problem: "`satisfy any`"},
		"included": {server: "include " + filepath.Dir(included) + "/*.conf;", problem: "office.conf line 2"},
		"off":      {server: "location /admin { auth_request off; }", problem: "`auth_request off`"},
		"harmless": {http: "satisfy any;", server: "# satisfy any;\nset $a \"}; satisfy any;\"; set $b ${uri}#b;"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g, config := d.prepareGuard(t, "api", name+".test", "nginx", Dir(t))
			w := StartNginx(t, c.http, "server_name other.test; location / { "+office+" }",
				"server_name *.test;\n"+config+c.server)
			g.start(t, "guarding", "--server", w.Address, "--reload", "kill -HUP "+w.PID(), "--check",
				"--nginx-config", filepath.Join(filepath.Dir(w.CertFile), "nginx.conf"))
			g.awaitReport(t, c.problem == "", c.problem)
		})
	}
}
