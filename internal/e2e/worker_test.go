package e2e

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestTheExampleWorker(t *testing.T) {
	t.Parallel()
	project, dir := Must(filepath.Abs(top+"/examples/worker"))(t), Dir(t)
	Must(Run(Command(Program(t, project+"/node_modules/.bin/tsc"), "--project", project, "--noEmit", "false", "--noCheck", "--outDir", dir)))(t)
	d := initTied(t, "")
	public := d.usePublicCertificate(t)
	d.serve(t)

	tokens := make(chan string, 10)
	crm := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		tokens <- strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}))
	defer crm.Close()
	address, _ := Address(t)
	Write(t, dir, "key.pem", Read(t, d.plane.identity()))
	Write(t, dir, "public.pem", Read(t, public.CertFile))
	// The binary itself, not npm's launcher, which would leave it running.
	binaries := Must(filepath.Glob(project + "/node_modules/@cloudflare/workerd-*/bin/workerd"))(t)
	cmd := Command(binaries[0], "serve", Write(t, dir, "config.capnp", fmt.Sprintf(`
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  sockets = [(name = "http", address = %q, http = (), service = "worker")],
  services = [
    (name = "internet", network = (allow = ["local"], tlsOptions = (trustedCertificates = [embed "public.pem"]))),
    (name = "worker", worker = (
      compatibilityDate = "2026-12-01",
      modules = [(name = "index.js", esModule = embed "index.js"), (name = "mayfly.js", esModule = embed "mayfly.js")],
      bindings = [
        (name = "MAYFLY_URL", text = %q), (name = "MAYFLY_KEY", text = embed "key.pem"),
        (name = "MAYFLY_ENVIRONMENT", text = "prod"), (name = "CRM_URL", text = %q),
      ],
    )),
  ],
);`, address, d.url, crm.URL)))
	Start(t, cmd).AwaitListener(t, address)
	worker, keys := web{"http://" + address, &http.Transport{DisableKeepAlives: true}}, d.web(t)
	keys.transport.TLSClientConfig.RootCAs = public.Roots

	d.platform.Put("sesn_1", "agent_1", EnvironmentID, "running")
	started := event(t, "session.status_run_started", "sesn_1")
	worker.post(t, "/", started).is(t, http.StatusNoContent)
	worker.post(t, "/", started).is(t, http.StatusNoContent)
	Equal(t, "calls to the CRM", len(tokens), 1)
	id := Must(keys.spiffeID(t, d.issuerOf(t, "crm"), <-tokens))(t)
	worker.post(t, "/", event(t, "session.status_run_started", "sesn_1")).is(t, http.StatusNoContent)
	Equal(t, "the next turn's session", Must(keys.spiffeID(t, d.issuerOf(t, "crm"), <-tokens))(t), id)

	worker.post(t, "/", deliver(t, secretB, "prod", "forged", time.Now(), string(started.GetBody()))).is(t, http.StatusUnauthorized)
	worker.post(t, "/", event(t, "session.status_terminated", "sesn_1")).is(t, http.StatusNoContent)
	worker.post(t, "/", event(t, "session.status_run_started", "sesn_1")).is(t, http.StatusNoContent)
	Equal(t, "calls to the CRM after the end", len(tokens), 0)
	d.server.Stop(syscall.SIGTERM)
	worker.post(t, "/", event(t, "session.status_idled", "sesn_1")).is(t, http.StatusServiceUnavailable)
}
