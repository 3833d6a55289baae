package cli

import (
	"context"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) auditCommand() *cobra.Command {
	return commandGroup("audit", "Read, export, verify and prune the ledger",
		a.auditListCommand(),
		a.auditCheckpointCommand(),
		a.auditExportCommand(),
		a.auditVerifyCommand(),
		a.auditPruneCommand(),
	)
}

func (a *app) auditListCommand() *cobra.Command {
	var (
		req    pb.ListRecordsRequest
		limit  int
		follow bool
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List what was issued, refused, verified and changed, newest first",
		Long: `List shows the ledger's records that match all the filters. Serials are in hex for X.509 and in
decimal for SSH, as openssl and sshd print them. With --json, it prints every field of a record.`,
		Example: "  mayfly audit list --agent invoice-bot --outcome refused --since 1h",
		Args:    argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			if follow {
				return a.followRecords(ctx, c, &req, limit)
			}
			return listing[*pb.Record]{
				name:   "records",
				header: recordHeader,
				row:    recordRow,
				fetch: func(ctx context.Context, size int32, token string) ([]*pb.Record, string, error) {
					req.PageSize, req.PageToken = size, token
					reply, err := c.API.ListRecords(ctx, &req)
					return reply.GetRecords(), reply.GetNextPageToken(), err
				},
			}.print(ctx, a, limit)
		}),
	}
	f := cmd.Flags()
	f.StringVar(&req.Agent, "agent", "", "only the records of this `AGENT`")
	f.StringVar(&req.Session, "session", "", "only the records of the session with this `ID`")
	f.StringVar(&req.Destination, "destination", "", "only the records of this `DESTINATION`")
	f.StringVar(&req.Outcome, "outcome", "", "only this `OUTCOME`: issued, refused, verified or changed")
	f.StringVar(&req.Serial, "serial", "", "only the certificate with this `SERIAL`")
	f.Var(timeFlag{&req.Since}, "since", "only records from this `TIME` on: 2h (ago), 2027-01-31 (UTC) or RFC 3339")
	f.Var(timeFlag{&req.Until}, "until", "only records from before this `TIME`")
	f.IntVar(&limit, "limit", 100, "show at most `N` records; 0 shows all")
	f.BoolVarP(&follow, "follow", "f", false,
		"show the latest records, oldest first, and then each new record; with --json, print one record a line")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	completeWith(cmd, "outcome",
		string(ledger.Issued), string(ledger.Refused), string(ledger.Verified), string(ledger.Changed))
	return cmd
}

// followRecords prints the last limit records and then each new one, until a signal arrives. It asks for records by
// sequence number, so it misses and repeats none if the CA is unreachable for a while.
func (a *app) followRecords(ctx context.Context, c *client.Client, req *pb.ListRecordsRequest, limit int) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	oldest, err := startOfBacklog(ctx, c, req, limit)
	if err != nil {
		return err
	}
	header := [][]string{recordHeader}
	failing := false // An outage is reported only when it begins.
	for ctx.Err() == nil {
		reply, err := listRecords(ctx, c, req)
		if err != nil && !ca.ReasonOf(err).Allows(ca.RetryAtOnce) {
			return err
		}
		if err != nil && !failing && ctx.Err() == nil {
			a.notef("%v. Trying again.", err)
		}
		failing = err != nil
		records := reply.GetRecords()
		if err := a.printRecords(header, slices.Concat(oldest, records)); err != nil {
			return err
		}
		// The header and the oldest record are printed only once.
		header = nil
		oldest = nil
		req.After = max(req.GetAfter(), reply.GetLastSeq())
		if len(records) < pageSize {
			sleep.For(ctx, pollEvery)
		}
	}
	return nil
}

// startOfBacklog pages back to the oldest of the last limit records, and sets req to ask for the records after it.
// It returns that one record, or none if no record matches.
func startOfBacklog(
	ctx context.Context, c *client.Client, req *pb.ListRecordsRequest, limit int,
) ([]*pb.Record, error) {
	var oldest []*pb.Record
	remaining := limit
	if limit <= 0 {
		remaining = math.MaxInt
	}
	for {
		req.PageSize = int32(min(remaining, pageSize))
		reply, err := listRecords(ctx, c, req)
		if err != nil {
			return nil, err
		}
		if records := reply.GetRecords(); len(records) > 0 {
			oldest = records[len(records)-1:]
			remaining -= len(records)
		}
		req.PageToken = reply.GetNextPageToken()
		if remaining == 0 || req.GetPageToken() == "" {
			req.PageToken = ""
			req.PageSize = pageSize
			req.After = reply.GetLastSeq()
			if oldest != nil {
				req.After = oldest[0].GetSeq()
			}
			return oldest, nil
		}
	}
}

func listRecords(ctx context.Context, c *client.Client, req *pb.ListRecordsRequest) (*pb.ListRecordsResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return c.API.ListRecords(ctx, req)
}

// printRecords prints the records as a table that starts with rows or, with --json, as one record a line.
func (a *app) printRecords(rows [][]string, records []*pb.Record) error {
	for _, r := range records {
		if !a.json {
			rows = append(rows, recordRow(r))
		} else if err := a.result(r, ""); err != nil {
			return err
		}
	}
	if a.json {
		return nil
	}
	return a.result(nil, table(rows...))
}

var recordHeader = []string{"TIME", "EVENT", "OUTCOME", "CALLER", "SESSION", "DESTINATION", "DETAILS"}

func recordRow(r *pb.Record) []string {
	return []string{
		show.Time(r.GetTime()), r.GetEvent(), r.GetOutcome(), r.GetCaller(), r.GetSession(), r.GetDestination(),
		show.Pairs(show.Details(r)),
	}
}
