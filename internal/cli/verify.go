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
		Short: "Verify the live ledger, or verify exports without a CA",
		Long: `Verify hashes every record again, and checks each signed checkpoint. It names the first place at
which a record was changed, removed, moved or cut off. Give several exports in order, or - for stdin.

An export carries the key that signed it, so by itself it proves only that it is consistent. Give
--checkpoint or --key to prove that it came from your CA. If the ledger's key was replaced after the
checkpoint was made, exports verify only with --key and the new key.`,
		Example: "  mayfly audit verify --checkpoint january.checkpoint\n" +
			"  mayfly audit verify january.jsonl february.jsonl --checkpoint january.checkpoint",
		RunE: func(cmd *cobra.Command, files []string) error {
			v, savedSize, err := a.newVerifier(checkpointFile, key)
			if err != nil {
				return err
			}
			if len(files) == 0 {
				err = a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
					return verifyLive(ctx, c, v, savedSize)
				})(cmd, nil)
			} else {
				err = a.verifyFiles(v, files)
			}
			if err != nil {
				return err
			}
			if err := v.Finish(); err != nil {
				return ledgerBroken("the ledger", err)
			}
			text := "Verified " + recordRange(v) + ", signed by " + show.Plain(v.Key.String()) + ".\n" + caveats(v)
			if v.Saved != "" {
				text += fmt.Sprintf("They agree with the saved checkpoint of %d records.\n", savedSize)
			} else if key == "" && len(files) > 0 && !a.json {
				a.notef("To know that this key is your CA's, give --checkpoint or --key.")
			}
			return a.result(verificationJSON(v), text)
		},
	}
	cmd.Flags().StringVar(&checkpointFile, "checkpoint", "",
		"also check against the `FILE` that \"audit checkpoint\" wrote earlier")
	cmd.Flags().StringVar(&key, "key", "", "the ledger's `KEY`, as \"audit verify\" shows it")
	return cmd
}

// newVerifier returns a verifier for the flags, and the number of records that the saved checkpoint covers.
func (a *app) newVerifier(checkpointFile, key string) (v *ledger.Verifier, savedSize int64, err error) {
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
	if savedSize, err = ledger.SizeOf(v.Saved); err != nil {
		return nil, 0, fmt.Errorf("%s: %w", checkpointFile, err)
	}
	return v, savedSize, nil
}

// verifyLive verifies the CA's ledger, and checks that a pruning accounts for any records missing from its start.
func verifyLive(ctx context.Context, c *client.Client, v *ledger.Verifier, savedSize int64) error {
	v.Live = true
	if err := readLive(ctx, c, &pb.ExportLedgerRequest{KnownSize: savedSize}, v, io.Discard); err != nil {
		return err
	}
	if v.Pruned < v.After && v.Omitted > 0 {
		const gap = "the records %d to %d are gone, and no checkpoint covers a pruning of them yet"
		return ca.Errorf(ca.KeysUnavailable, gap, v.Pruned+1, v.After).
			WithHint("verify again once the CA can use the ledger's key")
	}
	if v.Pruned < v.After {
		return ledgerBroken("the ledger",
			fmt.Errorf("the records %d to %d are missing, and nobody pruned them", v.Pruned+1, v.After))
	}
	return nil
}

func (a *app) verifyFiles(v *ledger.Verifier, files []string) error {
	for _, name := range files {
		f := a.stdin
		var err error
		if name != "-" {
			if f, err = os.Open(name); err != nil {
				return err
			}
		}
		readErr := v.Read(f)
		err = errors.Join(readErr, f.Close())
		if fault, ok := errors.AsType[*ledger.Fault](err); ok {
			return ledgerBroken(name, fault)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func ledgerBroken(what string, err error) error {
	return ca.Errorf(ca.LedgerBroken, "%s does not verify: %v", what, err).WithCause(err)
}
