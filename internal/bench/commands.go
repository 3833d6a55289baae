package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const smallPolicy = `destinations: {d0: {kind: x509}, d1: {kind: x509}}
agents: {bot: {}, a1: {}}
grants: [{name: g, who: [bot, a1], what: [d0, d1]}]
`

// commands are the command lines to time. All but the agent's commands run as the operator. A word in capitals stands
// for a value.
var commands = []struct {
	line string
	runs int
}{
	{"status", 3}, {"session start bot", 5}, {"session list", 5}, {"enroll", 5}, {"destinations", 5},
	{"issue d0 --out DIR", 5}, {"trust d0", 5},
	{"policy check FILE", 3}, {"policy explain bot d0", 5}, {"policy apply FILE", 3}, {"approvals", 5},
	{"guard list", 5}, {"audit checkpoint", 5},
	{"audit list", 5}, {"audit list --agent AGENT", 5}, {"audit list --session SESSION", 5},
	{"audit list --serial SERIAL", 5},
	{"audit list --destination d1 --outcome refused", 5}, {"audit list --agent AGENT --destination d0", 5},
	{"revoke --serial SERIAL", 3}, {"session end SESSION", 1}, {"revoke --agent AGENT", 1}, {"rotate --all stage", 1},
	{"audit verify", 1},
}

// timeCommands times whole commands against a new deployment and a large one. sample is an old record of the large
// deployment.
func timeCommands(t TB, large *deployment, sample ledger.Record) {
	small := deploy(t, setup{}, smallPolicy)
	agent := Must(client.Enroll(t.Context(),
		Must(small.operator.API.StartSession(t.Context(), &pb.StartSessionRequest{Agent: "a1"}))(t).GetToken()))(t)
	defer agent.Close()
	own := ledger.Record{
		Agent:   "a1",
		Serial:  firstCertificate(t, agent),
		Session: Must(agent.API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t).GetSession().GetId(),
	}

	timeConsole(t, [2]*deployment{small, large}, [2]ledger.Record{own, sample})
	fmt.Printf("\n| Command | Small, ms | Large, ms |\n|---|--:|--:|\n"+
		"| From Go: connect, enrol, first certificate | %.0f | %.0f |\n", coldStart(t, small), coldStart(t, large))
	timers := []func(string) float64{small.timer(t, smallPolicy, own), large.timer(t, largePolicy(), sample)}
	for _, c := range commands {
		var times [2][]float64
		for range c.runs {
			for i, run := range timers {
				times[i] = append(times[i], run(c.line))
			}
		}
		fmt.Printf("| `%s` | %.0f | %.0f |\n", c.line, median(times[0]), median(times[1]))
		if isSearch(c.line) {
			atMost("At scale, `"+c.line+"`", median(times[1]), 50, " ms")
		}
	}
}

// isSearch reports whether a command lists records by one filter.
func isSearch(line string) bool {
	return strings.HasPrefix(line, "audit list") && strings.Count(line, "--") == 1
}

func (d *deployment) timer(t TB, policy string, sample ledger.Record) func(line string) float64 {
	dir := Dir(t)
	return func(line string) float64 {
		// The policy is new each time.
		file := Write(t, dir, "policy.yaml", fmt.Sprintln(policy+"#", time.Now()))
		args := strings.Fields(strings.NewReplacer("DIR", dir, "FILE", file, "AGENT", sample.Agent, "SESSION",
			sample.Session, "SERIAL", sample.Serial).Replace(line))
		cmd := Command("mayfly", append(args, "--home", d.home)...)
		if args[0] == "enroll" || args[0] == "destinations" || args[0] == "issue" {
			cmd.Args[len(cmd.Args)-1], cmd.Stdin = filepath.Join(dir, "agent"), strings.NewReader(d.token(t))
		}
		began := time.Now()
		out, took := Must(Run(cmd))(t), time.Since(began)
		if isSearch(line) && !strings.Contains(out, sample.Agent) {
			t.Fatalf("`%s` found nothing of %s: %s", line, sample.Agent, out)
		}
		return took.Seconds() * 1e3
	}
}

func firstCertificate(t TB, c *client.Client) string {
	return Must(c.Issue(t.Context(), "d0", Must(pemkey.GenerateP256())(t).Public()))(t).GetSerial()
}

func coldStart(t TB, d *deployment) float64 {
	var times []float64
	for range 20 {
		token, began := d.token(t), time.Now()
		c := Must(client.Enroll(t.Context(), token))(t)
		firstCertificate(t, c)
		times = append(times, time.Since(began).Seconds()*1e3)
		Check(t, c.Close())
	}
	return median(times)
}
