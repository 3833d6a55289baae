package e2e

import (
	"errors"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestTheExampleWorker(t *testing.T) {
	t.Parallel()
	project, dir := Must(filepath.Abs(top+"/examples/worker"))(t), Dir(t)
	Must(Run(Command(Program(t, project+"/node_modules/.bin/tsc"), "--project", project, "--noEmit", "false",
		"--noCheck", "--outDir", dir)))(t)
	d := initTied(t, "")
	public := d.usePublicCertificate(t)
	d.edit(t, "sweep_every: 1s", "sweep_every: 1h") // Only the Worker's calls may meet a rate limit.
	d.serve(t)

	tokens := make(chan string, 10)
	crm := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		tokens <- strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	}))
	defer crm.Close()
	address, _ := Address(t)
	Write(t, dir, "key.pem", Read(t, d.plane.identity()))
	Write(t, dir, "public.pem", Read(t, public.CertFile))
	Write(t, dir, "entry.js", workerEntry)
	var modules string
	for _, name := range []string{"entry.js", "index.js", "mayfly.js", "retry.js", "work.js"} {
		modules += fmt.Sprintf("(name = %[1]q, esModule = embed %[1]q), ", name)
	}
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
      modules = [%s],
      bindings = [
        (name = "MAYFLY_URL", text = %q), (name = "MAYFLY_KEY", text = embed "key.pem"),
        (name = "MAYFLY_ENVIRONMENT", text = "prod"), (name = "CRM_URL", text = %q),
        (name = "ANTHROPIC_URL", text = %q), (name = "ANTHROPIC_ENVIRONMENT_ID", text = %q),
        (name = "ANTHROPIC_ENVIRONMENT_KEY", text = %q),
      ],
    )),
  ],
);`, address, modules, d.url, crm.URL, d.platform.URL, EnvironmentID, EnvironmentKey)))
	Start(t, cmd).AwaitListener(t, address)
	worker, keys := web{"http://" + address, &http.Transport{DisableKeepAlives: true}}, d.web(t)
	keys.transport.TLSClientConfig.RootCAs = public.Roots

	wake := func(session string) {
		t.Helper()
		worker.post(t, "/", event(t, "session.status_run_started", session)).is(t, http.StatusNoContent)
	}
	runCron := func() {
		t.Helper()
		worker.post(t, "/cron", event(t, "unused", "")).is(t, http.StatusNoContent)
	}
	queue := func(session, agent string) string {
		d.platform.Put(session, agent, EnvironmentID, "running")
		return d.platform.QueueWork("session", session)
	}
	// finish waits until the Worker is done with the work item, and returns who called the CRM meanwhile.
	finish := func(work string) (callers []string) {
		t.Helper()
		Eventually(t, work+" to be stopped", func() error {
			if state := d.platform.WorkState(work); state != "stopped" {
				return errors.New("it is " + state)
			}
			return nil
		})
		for len(tokens) > 0 {
			callers = append(callers, fmt.Sprint(Must(keys.spiffeID(t, d.issuerOf(t, "crm"), <-tokens))(t)))
		}
		return callers
	}
	limitNextLookup := func(seconds string) {
		d.platform.NextLookup.Store(new(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", seconds)
			w.WriteHeader(http.StatusTooManyRequests)
		})))
	}

	// One webhook drains the queue, so sesn_2 starts with no webhook of its own.
	queue("sesn_1", "agent_1")
	d.platform.QueueWork("healthcheck", "check_1")
	unmapped := queue("sesn_other", "agent_unmapped")
	work, started := queue("sesn_2", "agent_1"), event(t, "session.status_run_started", "sesn_1")
	worker.post(t, "/", started).is(t, http.StatusNoContent)
	worker.post(t, "/", started).is(t, http.StatusNoContent)
	callers := finish(work)
	Equal(t, "calls to the CRM", len(callers), 2)
	differs(t, "the second call's session", callers[1], callers[0])
	Equal(t, "the work of an agent that Mayfly refuses", d.platform.WorkState(unmapped), "stopped")
	sessions := Must(d.client(t).API.ListSessions(t.Context(), &pb.ListSessionsRequest{}))(t).GetSessions()
	Equal(t, "days that a session lasts", math.Round(time.Until(sessions[0].GetExpiresAt().AsTime()).Hours()/24), 7)

	// The next turn's webhook is lost.
	work = queue("sesn_1", "agent_1")
	runCron()
	equalSlices(t, "the next turn's session", finish(work), callers[:1])

	// Three tries at the Worker's own pace would be over after 3 seconds.
	limitNextLookup("4")
	work = queue("sesn_3", "agent_1")
	wake("sesn_3")
	Equal(t, "calls to the CRM after a rate limit", len(finish(work)), 1)

	worker.post(t, "/", deliver(t, secretB, "prod", "forged", time.Now(), string(started.GetBody()))).
		is(t, http.StatusUnauthorized)
	worker.post(t, "/", event(t, "session.status_terminated", "sesn_1")).is(t, http.StatusNoContent)
	work = queue("sesn_1", "agent_1")
	wake("sesn_1")
	Equal(t, "calls to the CRM after the end", len(finish(work)), 0)

	// Work outlasts an outage of Mayfly.
	d.server.Stop(syscall.SIGTERM)
	worker.post(t, "/", event(t, "session.status_idled", "sesn_1")).is(t, http.StatusServiceUnavailable)
	work = queue("sesn_4", "agent_1")
	runCron()
	Equal(t, "the work during the outage", d.platform.WorkState(work), "queued")
	d.deployment.serve(t)
	d.platform.ReclaimWork()
	runCron()
	Equal(t, "calls to the CRM after the outage", len(finish(work)), 1)

	// A wait that is longer than a Worker may run is left to a later run.
	limitNextLookup("50")
	work = queue("sesn_5", "agent_1")
	runCron()
	Equal(t, "the work during a long rate limit", d.platform.WorkState(work), "queued")
}

// workerEntry lets the test fire the cron trigger, which workerd alone cannot.
const workerEntry = `
import worker from "./index.js";
export default {
  async fetch(request, env, ctx) {
    if (new URL(request.url).pathname !== "/cron") return worker.fetch(request, env, ctx);
    await worker.scheduled({}, env, ctx);
    return new Response(null, { status: 204 });
  },
};`
