package cli

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/rotation"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/server"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/show"
)

func (a *app) recoverCommand() *cobra.Command {
	var (
		path      string
		yes, anew bool

		replaceKeys bool
	)
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Make a restored database fit to serve from",
		Long: `A restored database has forgotten what was revoked and spent after its backup. With every
server stopped, recover ends all sessions, voids all tokens, has guards refuse every earlier
certificate, puts back the revoked agents and destinations, removes the guards and replaces the
roots that had been dropped, and lists what you must check.`,
		Args: arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			cfg.ReplaceUnsafeRoot = replaceKeys
			if !yes && (!a.interactive() || !strings.HasPrefix(strings.ToLower(a.ask("End every session? [y/N] ")), "y")) {
				return errors.New("nothing was changed: recovering ends every session; check `store`, stop every server, and add --yes")
			}
			r, err := server.Recover(cmd.Context(), cfg, anew)
			if err != nil {
				return withCause(err)
			}
			text, roots := recoveryText(r)
			return a.result(map[string]any{
				"records_before": r.RecordsWitnessed, "records_restored": r.RecordsStored, "sessions_ended": r.SessionsEnded, "guard_tokens_voided": r.GuardTokens, "blocks_restored": r.Blocks,
				"lost_policy_version": r.LostPolicy, "lost_policy_source": r.LostSource, "roots_replaced": r.Replaced, "guards": guardNames(r.Guards), "guards_removed": guardNames(r.GuardsRemoved), "roots": roots, "pins": r.Pins,
			}, text)
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	cmd.Flags().BoolVar(&anew, "new-ca", false, "if the database is empty, give the deployment up and make new roots")
	cmd.Flags().BoolVar(&replaceKeys, "replace-unsafe-root", false, replaceKeysUsage)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	return cmd
}

func guardNames(guards []*engine.Guard) (names []string) {
	for _, g := range guards {
		names = append(names, g.Name()+" of "+g.Destination)
	}
	return names
}

func recoveryText(r *engine.Recovery) (string, []map[string]any) {
	var b strings.Builder
	line := func(format string, args ...any) { b.WriteString(show.Lines(fmt.Sprintf(format, args...)) + "\n") }
	if r.RecordsWitnessed > r.RecordsStored {
		line("The records from %d on are lost. At %s there were %d.", r.RecordsStored+1, r.WitnessedAt.Format(time.RFC3339), r.RecordsWitnessed)
	}
	line("Ended %d session(s) with their tokens and approvals, and voided %d guard token(s).", r.SessionsEnded, r.GuardTokens)
	for _, target := range r.Blocks {
		line("Revoked again: %s.", target)
	}
	for _, name := range r.Replaced {
		line("Replaced the root of %s, which was no longer safe to trust. Give the new one to whatever has no guard.", name)
	}
	for _, name := range guardNames(r.GuardsRemoved) {
		line("Removed again: guard %s.", name)
	}
	line("Revoked every earlier certificate, also those that the backup does not know.")
	line("\nBefore agents come back:")
	if r.LostPolicy > 0 {
		line("- Apply the policy again, or no session starts. Version %d is lost; its file was %s.", r.LostPolicy, r.LostSource)
	}
	if r.WitnessLost {
		line("- Apply the policy again, or no session starts.")
	}
	if !r.WitnessLost {
		line("- Repeat any revocation or change of the last seconds before the loss, which left no mark.")
	} else {
		line("- Repeat every block, policy change and rotation since the backup: the mark beside the keys knows of none.")
	}
	line("- Expect webhooks that were verified since the backup to verify once more, and pods and CI runs to enrol once more.")
	line("- Where no guard enforces revocations, earlier credentials work for up to an hour. Only `mayfly rotate DESTINATION --compromised` stops them.")
	for _, name := range guardNames(r.Guards) {
		line("- Check that guard %s was not removed since.", name)
	}
	line("- Check these roots. Where a server trusts only a newer one, run `mayfly rotate DESTINATION --compromised`. The CA's pin is %s.\n", strings.Join(r.Pins, ","))
	rows, roots := [][]string{{"ROOT OF", "GENERATION", "STATE", "CREATED"}}, []map[string]any{}
	for _, a := range r.Authorities {
		for _, g := range a.Generations {
			if g.State != rotation.Retired {
				rows = append(rows, []string{a.String(), fmt.Sprint(g.Number), string(g.State), g.CreatedAt.Format(time.RFC3339)})
				roots = append(roots, map[string]any{"purpose": a.Purpose, "destination": a.Destination, "generation": g.Number, "state": g.State, "created_at": g.CreatedAt})
			}
		}
	}
	return b.String() + table(rows...), roots
}
