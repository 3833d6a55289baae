package cli

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) auditPruneCommand() *cobra.Command {
	var (
		req   pb.PruneLedgerRequest
		force bool
	)
	cmd := &cobra.Command{
		Use:   "prune EXPORT",
		Short: "Remove from the CA the records that an export holds",
		Long: `Prune verifies the export and the live ledger, and then has the CA remove the records that the
export holds. From then on, the export is the only copy of those records. Limits, revocations and
proofs work as before.`,
		Example: "  mayfly audit export --out january.jsonl && mayfly audit prune january.jsonl --before 30d",
		Args:    argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			info, err := os.Stat(args[0])
			isStream := args[0] == "-" || (err == nil && !info.Mode().IsRegular())
			if isStream {
				return usagef("the export will be the only copy of its records, so it must be a file; " +
					"write one with `mayfly audit export --out FILE`")
			}
			v := &ledger.Verifier{Progress: a.progress("Verified")}
			if err := a.verifyFiles(v, args); err != nil {
				return err
			}
			if !force {
				err := verifyLive(ctx, c, &ledger.Verifier{Progress: a.progress("Verified")}, 0)
				if ca.ReasonOf(err) == ca.LedgerBroken {
					return ca.AsError(err).
						WithHint("pruning could hide that; keep a copy of the database, then add --force")
				}
				if err != nil {
					return err
				}
			}
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			req.After = v.After
			req.Checkpoint = v.Checkpoint
			reply, err := c.API.PruneLedger(ctx, &req)
			if err != nil {
				return err
			}
			return a.result(reply, fmt.Sprintf("The CA now keeps the records from %d on.\n", reply.GetPruned()+1))
		}),
	}
	cmd.Flags().BoolVar(&force, "force", false, "prune even if the live ledger does not verify")
	cmd.Flags().Var(timeFlag{&req.Before}, "before",
		"only records from before this `TIME`: 30d (ago), 2027-01-31 (UTC) or RFC 3339")
	return cmd
}
