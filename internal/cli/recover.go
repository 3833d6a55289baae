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
		path                    string
		yes, newCA, replaceKeys bool
	)
	cmd := &cobra.Command{
		Use:   "recover",
		Short: "Make a restored database safe to serve from",
		Long: `A restored database has forgotten what was revoked and used up after its backup was made. Stop
every server, and then run recover. It ends all sessions, voids all tokens, and has guards refuse
every earlier certificate. It blocks the revoked agents and destinations again, removes the guards
that had been removed, and replaces the roots that had been retired. It then lists what you must
check by hand.`,
		Args: argumentsInUsage,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cfg, err := config.Load(path)
			if err != nil {
				return err
			}
			cfg.ReplaceUnsafeRoot = replaceKeys
			if !yes && !a.confirmRecovery() {
				return errors.New("nothing was changed: recovering ends every session; " +
					"check `store`, stop every server, and add --yes")
			}
			r, err := server.Recover(cmd.Context(), cfg, newCA)
			if err != nil {
				return withCause(err)
			}
			return a.result(recoveryJSON(r), recoveryText(r))
		},
	}
	cmd.Flags().StringVar(&path, "config", deploy.ConfigFile, "the configuration `FILE`")
	cmd.Flags().BoolVar(&newCA, "new-ca", false,
		"if the database is empty, abandon the old deployment and make new roots")
	cmd.Flags().BoolVar(&replaceKeys, "replace-unsafe-root", false, replaceKeysUsage)
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	return cmd
}

// confirmRecovery asks the user whether to go on. Without a terminal the answer is no.
func (a *app) confirmRecovery() bool {
	return a.interactive() && strings.HasPrefix(strings.ToLower(a.ask("End every session? [y/N] ")), "y")
}

func guardNames(guards []*engine.Guard) (names []string) {
	for _, g := range guards {
		names = append(names, g.Name()+" of "+g.Destination)
	}
	return names
}

// A recoveredRoot is a root that is still trusted after a recovery.
type recoveredRoot struct {
	CreatedAt   time.Time        `json:"created_at"`
	Destination string           `json:"destination"`
	Generation  int              `json:"generation"`
	Purpose     rotation.Purpose `json:"purpose"`
	State       rotation.State   `json:"state"`

	title string
}

func recoveredRoots(r *engine.Recovery) []recoveredRoot {
	roots := []recoveredRoot{}
	for _, a := range r.Authorities {
		for _, g := range a.Generations {
			if g.State == rotation.Retired {
				continue
			}
			roots = append(roots, recoveredRoot{
				CreatedAt:   g.CreatedAt,
				Destination: a.Destination,
				Generation:  g.Number,
				Purpose:     a.Purpose,
				State:       g.State,
				title:       a.String(),
			})
		}
	}
	return roots
}

func recoveryJSON(r *engine.Recovery) map[string]any {
	return map[string]any{
		"records_before":      r.RecordsWitnessed,
		"records_restored":    r.RecordsStored,
		"sessions_ended":      r.SessionsEnded,
		"guard_tokens_voided": r.GuardTokens,
		"blocks_restored":     r.Blocks,
		"lost_policy_version": r.LostPolicy,
		"lost_policy_source":  r.LostSource,
		"roots_replaced":      r.Replaced,
		"guards":              guardNames(r.Guards),
		"guards_removed":      guardNames(r.GuardsRemoved),
		"roots":               recoveredRoots(r),
		"pins":                r.Pins,
	}
}

// recoveryText says what the recovery did, and what the operator must still do.
func recoveryText(r *engine.Recovery) string {
	var b strings.Builder
	line := func(format string, args ...any) { b.WriteString(show.Lines(fmt.Sprintf(format, args...)) + "\n") }
	if r.RecordsWitnessed > r.RecordsStored {
		line("The records from %d on are lost. At %s there were %d.",
			r.RecordsStored+1, r.WitnessedAt.Format(time.RFC3339), r.RecordsWitnessed)
	}
	line("Ended %d session(s) with their tokens and approvals, and voided %d guard token(s).",
		r.SessionsEnded, r.GuardTokens)
	for _, target := range r.Blocks {
		line("Revoked again: %s.", target)
	}
	for _, name := range r.Replaced {
		line("Replaced the root of %s, which was no longer safe to trust. "+
			"Give the new one to whatever has no guard.", name)
	}
	for _, name := range guardNames(r.GuardsRemoved) {
		line("Removed again: guard %s.", name)
	}
	line("Revoked every earlier certificate, also those that the backup does not know.")
	line("\nBefore agents come back:")
	if r.LostPolicy > 0 {
		line("- Apply the policy again, or no session starts. Version %d is lost; its file was %s.",
			r.LostPolicy, r.LostSource)
	}
	if r.WitnessLost {
		line("- Apply the policy again, or no session starts.")
		line("- Repeat every block, policy change and rotation since the backup: " +
			"the stored checkpoint has no record of them.")
	} else {
		line("- Repeat any revocation or change of the last seconds before the loss, " +
			"which the stored checkpoint may have missed.")
	}
	line("- Expect webhooks that were verified since the backup to verify once more, " +
		"and pods and CI runs to enrol once more.")
	line("- Where no guard enforces revocations, earlier credentials work for up to an hour. " +
		"Only `mayfly rotate DESTINATION --compromised` stops them.")
	for _, name := range guardNames(r.Guards) {
		line("- Check that guard %s was not removed since.", name)
	}
	line("- Check these roots. Where a server trusts only a newer one, "+
		"run `mayfly rotate DESTINATION --compromised`. The CA's pin is %s.\n", strings.Join(r.Pins, ","))
	rows := [][]string{{"ROOT OF", "GENERATION", "STATE", "CREATED"}}
	for _, root := range recoveredRoots(r) {
		created := root.CreatedAt.Format(time.RFC3339)
		rows = append(rows, []string{root.title, fmt.Sprint(root.Generation), string(root.State), created})
	}
	return b.String() + table(rows...)
}
