package cli

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"

	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A refusingCA answers every request for a credential with the same error.
type refusingCA struct {
	pb.MayflyServiceClient

	refusal error
}

func (c refusingCA) Issue(context.Context, *pb.IssueRequest, ...grpc.CallOption) (*pb.IssueResponse, error) {
	return nil, c.refusal
}

func TestIssueNamesTheFlagThatARefusalIsAbout(t *testing.T) {
	for reason, want := range map[ca.Reason]string{
		ca.WhyRequired:  "the CA's hint; give the reason with --why TEXT",
		ca.ParamRefused: "the CA's hint; each parameter is given as --param NAME=VALUE",
		ca.NotGranted:   "the CA's hint",
	} {
		t.Run(string(reason), func(t *testing.T) {
			c := &client.Client{API: refusingCA{refusal: ca.Errorf(reason, "refused").WithHint("the CA's hint")}}
			run := &issueRun{app: new(app), out: t.TempDir()}
			_, err := run.issueOnce(t.Context(), c, "crm")
			testbed.FailsWith(t, err, reason)
			testbed.Equal(t, "the hint", ca.AsError(err).Hint, want)
		})
	}
}

const policyWithTerms = `destinations:
  crm: {kind: x509, hosts: [crm.test]}
agents:
  bot: {}
grants:
  - name: refunds
    who: [bot]
    what: [crm]
    why: required
    params:
      amount: {type: int, assert: "value <= 100"}
`

func TestExplainNamesTheFlagThatARefusalIsAbout(t *testing.T) {
	dir := t.TempDir()
	testbed.Write(t, dir, "policy.yaml", policyWithTerms)
	explain := func(flags ...string) (string, error) {
		var output bytes.Buffer
		root := (&app{stdout: &output, stderr: &output}).root()
		root.SetArgs(append([]string{"policy", "explain", "bot", "crm", "--policy", dir + "/policy.yaml"}, flags...))
		err := root.ExecuteContext(t.Context())
		return output.String(), err
	}
	for want, flags := range map[string][]string{
		"--why TEXT":         {"--param", "amount=5"},
		"--param NAME=VALUE": {"--why", "a refund"},
	} {
		output, err := explain(flags...)
		if !errors.Is(err, exitStatus(ca.ExitRefused)) {
			t.Fatalf("with %q the error is %v, want the exit status of a refusal", flags, err)
		}
		testbed.Contains(t, output, want)
	}

	output, err := explain("--why", "a refund", "--param", "amount=5")
	testbed.Check(t, err)
	if strings.Contains(output, "--") {
		t.Errorf("a granted request got advice about a flag:\n%s", output)
	}
}
