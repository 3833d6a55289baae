package cli

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) auditCommand() *cobra.Command {
	return group("audit", "Read, export, verify and prune the ledger",
		a.auditListCommand(), a.auditCheckpointCommand(), a.auditExportCommand(), a.auditVerifyCommand(), a.auditPruneCommand())
}

func (a *app) auditListCommand() *cobra.Command {
	var (
		req    pb.ListRecordsRequest
		limit  int
		follow bool
	)
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List what was issued, refused, verified and changed, newest first",
		Long:    "List shows the records that match all the filters. Serials are hex for X.509 and decimal for\nSSH, as openssl and sshd print them. --json has every field.",
		Example: "  mayfly audit list --agent invoice-bot --outcome refused --since 1h",
		Args:    arguments,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			if follow {
				return a.follow(ctx, c, &req, limit)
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
	f.IntVar(&limit, "limit", 100, "show at most `N`; 0 for all")
	f.BoolVarP(&follow, "follow", "f", false, "show the last records oldest first, then each new one; with --json, one a line")
	cmd.MarkFlagsMutuallyExclusive("follow", "until")
	completeWith(cmd, "outcome", "issued", "refused", "verified", "changed")
	return cmd
}

// follow goes by seq, so it misses and repeats nothing when the CA is away for a while.
func (a *app) follow(ctx context.Context, c *client.Client, req *pb.ListRecordsRequest, limit int) error {
	ctx, stop := untilSignal(ctx)
	defer stop()
	oldest, err := startOfBacklog(ctx, c, req, limit)
	if err != nil {
		return err
	}
	for rows, away := [][]string{recordHeader}, false; ctx.Err() == nil; {
		call, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := c.API.ListRecords(call, req)
		cancel()
		switch reason := ca.ReasonOf(err); {
		case err == nil:
		case !reason.Allows(ca.RetryAtOnce):
			return err
		case !away && ctx.Err() == nil:
			a.notef("%v. Trying again.", err)
		}
		away = err != nil
		records := reply.GetRecords()
		if err := a.printRecords(rows, slices.Concat(oldest, records)); err != nil {
			return err
		}
		rows, oldest, req.After = nil, nil, max(req.GetAfter(), reply.GetLastSeq())
		if len(records) < pageSize {
			time.Sleep(pollEvery)
		}
	}
	return nil
}

// startOfBacklog pages back to the oldest of the last limit records, if there is one, and has req go on after it.
func startOfBacklog(ctx context.Context, c *client.Client, req *pb.ListRecordsRequest, limit int) (oldest []*pb.Record, _ error) {
	for left := cmp.Or(max(limit, 0), math.MaxInt); ; {
		req.PageSize = int32(min(left, pageSize)) //nolint:gosec // It is at most a page.
		call, cancel := context.WithTimeout(ctx, callTimeout)
		reply, err := c.API.ListRecords(call, req)
		cancel()
		if err != nil {
			return nil, err
		}
		if records := reply.GetRecords(); len(records) > 0 {
			oldest, left = records[len(records)-1:], left-len(records)
		}
		req.PageToken = reply.GetNextPageToken()
		if left == 0 || req.GetPageToken() == "" {
			req.After, req.PageToken, req.PageSize = reply.GetLastSeq(), "", pageSize
			if oldest != nil {
				req.After = oldest[0].GetSeq()
			}
			return oldest, nil
		}
	}
}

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
	return []string{show.Time(r.GetTime()), r.GetEvent(), r.GetOutcome(), r.GetCaller(), r.GetSession(), r.GetDestination(), show.Pairs(show.Details(r))}
}
