package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) auditCheckpointCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "checkpoint",
		Short: "Print a signed statement of the ledger so far",
		Long: `Keep a checkpoint where the CA cannot reach it. Given the checkpoint, "audit verify" finds any
later change to the records that it covers, even a change that the CA itself made.`,
		Example: "  mayfly audit checkpoint > january.checkpoint",
		Args:    argumentsInUsage,
		RunE: a.withClient(callTimeout, func(ctx context.Context, c *client.Client, _ []string) error {
			reply, err := c.API.GetCheckpoint(ctx, &pb.GetCheckpointRequest{})
			if err != nil {
				return err
			}
			return a.result(reply, reply.GetCheckpoint())
		}),
	}
}

func (a *app) auditExportCommand() *cobra.Command {
	var (
		req pb.ExportLedgerRequest
		out string
	)
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Write the ledger, with its proofs, as JSON Lines",
		Long: `Export writes every record that was not pruned, and verifies the records as it writes them. If the
ledger was tampered with, export still writes all that it can read, and then exits 1. While the CA
cannot use the ledger's key, as when Vault is sealed, the export ends at the last checkpoint.`,
		Example: "  mayfly audit export --out january.jsonl\n" +
			"  mayfly audit export --after 120000 | gzip > february.jsonl.gz",
		Args: argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			ctx, stop := untilSignal(ctx)
			defer stop()
			v := &ledger.Verifier{Progress: a.progress("Exported")}
			if out == "" {
				if err := readLive(ctx, c, &req, v, a.stdout); err != nil {
					return err
				}
				a.notef("%s", strings.TrimSpace(exportedText(v)))
				return nil
			}
			if err := exportToFile(ctx, c, &req, v, out); err != nil {
				return err
			}
			return a.result(verificationJSON(v), exportedText(v))
		}),
	}
	cmd.Flags().StringVar(&out, "out", "",
		"write to a new `FILE` instead of stdout; the file appears only when it is complete")
	cmd.Flags().Int64Var(&req.After, "after", 0,
		"only the records after this `SEQ`, such as the last record of the previous export")
	return cmd
}

// exportToFile writes the CA's export to a new file. It keeps the file even if the ledger does not verify, because the
// file is then evidence.
func exportToFile(
	ctx context.Context, c *client.Client, req *pb.ExportLedgerRequest, v *ledger.Verifier, path string,
) error {
	// No file is overwritten: once records have been pruned, an earlier export is their only copy.
	if _, err := os.Lstat(path); err == nil {
		return fmt.Errorf("%s exists already; name another file", path)
	}
	var damage error
	err := atomicfile.CreateFrom(path, 0o600, func(w io.Writer) error {
		err := readLive(ctx, c, req, v, w)
		if ca.ReasonOf(err) == ca.LedgerBroken {
			damage = err
			return nil
		}
		return err
	})
	if err != nil {
		return err
	}
	return damage
}

func exportedText(v *ledger.Verifier) string {
	return "Exported " + recordRange(v) + ".\n" + caveats(v)
}

// readLive streams the CA's export through the verifier, and copies all of it to w, even after a fault.
func readLive(
	ctx context.Context, c *client.Client, req *pb.ExportLedgerRequest, v *ledger.Verifier, w io.Writer,
) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := c.API.ExportLedger(ctx, req)
	if err != nil {
		return err
	}
	export := io.TeeReader(&streamReader{stream: stream}, w)
	if err = v.Read(export); err != nil && w != io.Discard {
		_, _ = io.Copy(io.Discard, export)
	}
	if fault, ok := errors.AsType[*ledger.Fault](err); ok {
		return ledgerBroken("the ledger", &ledger.Fault{Problem: fault.Problem})
	}
	return err
}

// A streamReader reads the pieces of an export as one stream of bytes.
type streamReader struct {
	stream grpc.ServerStreamingClient[pb.ExportLedgerResponse]
	unread []byte
	err    error
}

func (r *streamReader) Read(p []byte) (int, error) {
	for len(r.unread) == 0 && r.err == nil {
		var piece *pb.ExportLedgerResponse
		piece, r.err = r.stream.Recv()
		r.unread = piece.GetData()
	}
	n := copy(p, r.unread)
	r.unread = r.unread[n:]
	return n, r.err
}

// progress returns a callback that tells the user, at most once a second, how many records are done.
func (a *app) progress(verb string) func(done, total int64) {
	last := time.Now()
	return func(done, total int64) {
		if done%1024 == 0 && time.Since(last) >= time.Second {
			a.notef("%s %d of %d records.", verb, done, total)
			last = time.Now()
		}
	}
}

// recordRange names the records that the verifier has read.
func recordRange(v *ledger.Verifier) string {
	if v.After == v.Through {
		return fmt.Sprint("no records: the ledger ends at ", v.Through)
	}
	return fmt.Sprintf("the records %d to %d", v.After+1, v.Through)
}

// caveats returns a line for each thing that a reader must know of a ledger that verified.
func caveats(v *ledger.Verifier) string {
	var lines strings.Builder
	for _, change := range v.KeyChanges {
		fmt.Fprintf(&lines, "The ledger's %s.\n", show.Plain(change.String()))
	}
	if v.Omitted > 0 {
		fmt.Fprintf(&lines, "This ends at the last checkpoint. The CA could not use the ledger's key, "+
			"so no checkpoint covers %d newer record(s).\n", v.Omitted)
	}
	return lines.String()
}

// verificationJSON returns what `audit export` and `audit verify` print with --json.
func verificationJSON(v *ledger.Verifier) map[string]any {
	return map[string]any{
		"after":       v.After,
		"through":     v.Through,
		"key":         v.Key.String(),
		"checkpoint":  v.Checkpoint,
		"key_changes": append([]ledger.KeyChange{}, v.KeyChanges...),
		"omitted":     v.Omitted,
	}
}
