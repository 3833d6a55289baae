package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const maxCheckpoint = 64 << 10

func (a *app) auditVerifyCommand() *cobra.Command {
	var checkpointFile, key string
	cmd := &cobra.Command{
		Use:   "verify [EXPORT...]",
		Short: "Check the live ledger, or exports with no CA",
		Long: `Verify hashes every record again, and checks each signed checkpoint. It names the first
place at which a record was changed, removed, moved or cut off. Give several exports in
order, or - for stdin.

An export says whose it is, so by itself it proves only that it is whole. --checkpoint or
--key ties it to your CA. If the ledger's key was replaced since the checkpoint, exports
verify only with --key and the new key.`,
		Example: "  mayfly audit verify --checkpoint january.checkpoint\n  mayfly audit verify january.jsonl february.jsonl --checkpoint january.checkpoint",
		RunE: func(cmd *cobra.Command, files []string) error {
			v, known, err := a.verifier(checkpointFile, key)
			if err == nil && len(files) == 0 {
				err = a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error { return verifyLive(ctx, c, v, known) })(cmd, nil)
			} else if err == nil {
				err = a.verifyFiles(v, files)
			}
			if err != nil {
				return err
			}
			if err := v.Finish(); err != nil {
				return broken("the ledger", err)
			}
			text := "Verified " + covered(v) + ", signed by " + show.Plain(v.Key.String()) + ".\n" + caveats(v)
			if v.Saved != "" {
				text += fmt.Sprintf("They agree with the saved checkpoint of %d records.\n", known)
			} else if key == "" && len(files) > 0 && !a.json {
				a.notef("To know that this key is your CA's, give --checkpoint or --key.")
			}
			return a.result(report(v), text)
		},
	}
	cmd.Flags().StringVar(&checkpointFile, "checkpoint", "", "also check against the `FILE` that \"audit checkpoint\" wrote earlier")
	cmd.Flags().StringVar(&key, "key", "", "the ledger's `KEY`, as \"audit verify\" shows it")
	return cmd
}

// verifier also returns the size of the saved checkpoint.
func (a *app) verifier(checkpointFile, key string) (v *ledger.Verifier, known int64, err error) {
	v = &ledger.Verifier{Progress: a.progress("Verified")}
	if key != "" {
		if v.Trusted, err = ledger.ParseKey(strings.TrimSpace(key)); err != nil {
			return nil, 0, usagef("--key: %v", err)
		}
	}
	if checkpointFile == "" {
		return v, 0, nil
	}
	text, err := textfile.ReadFile(checkpointFile, maxCheckpoint)
	if err != nil {
		return nil, 0, err
	}
	v.Saved = string(text)
	if known, err = ledger.SizeOf(v.Saved); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", checkpointFile, err)
	}
	return v, known, nil
}

func verifyLive(ctx context.Context, c *client.Client, v *ledger.Verifier, known int64) error {
	v.Live = true
	if err := readLive(ctx, c, &pb.ExportLedgerRequest{KnownSize: known}, v, io.Discard); err != nil {
		return err
	}
	if v.Pruned < v.After && v.Omitted > 0 {
		const gap = "the records %d to %d are gone, and no checkpoint covers a pruning of them yet"
		return ca.Errorf(ca.KeysUnavailable, gap, v.Pruned+1, v.After).
			WithHint("verify again once the CA can use the ledger's key")
	}
	if v.Pruned < v.After {
		return broken("the ledger", fmt.Errorf("the records %d to %d are missing, and nobody pruned them", v.Pruned+1, v.After))
	}
	return nil
}

func (a *app) verifyFiles(v *ledger.Verifier, files []string) error {
	for _, name := range files {
		f, err := a.stdin, error(nil)
		if name != "-" {
			if f, err = os.Open(name); err != nil {
				return err
			}
		}
		err = errors.Join(v.Read(f), f.Close())
		if fault, ok := errors.AsType[*ledger.Fault](err); ok {
			return broken(name, fault)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func broken(what string, err error) error {
	return ca.Errorf(ca.LedgerBroken, "%s does not verify: %v", what, err).WithCause(err)
}
