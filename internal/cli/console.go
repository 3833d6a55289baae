package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/console"
)

func (a *app) consoleCommand() *cobra.Command {
	var port uint16
	cmd := &cobra.Command{
		Use:   "console",
		Short: "Decide approvals and watch the CA in a browser",
		Long: `Console serves a few web pages on 127.0.0.1 until it gets SIGINT or SIGTERM, and prints their
address. It calls the CA with this home, which must be an approver's or an operator's.
The address contains a secret: anyone who has it and can reach the port acts as you.`,
		Example: "  mayfly console --home finance\n" +
			"  ssh -t -L 7450:127.0.0.1:7450 admin.internal mayfly console --port 7450",
		Args: argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, _ []string) error {
			ctx, stop := untilSignal(ctx, hangUpSignal()...)
			defer stop()
			pages, err := console.Open(ctx, c.API, port)
			if err != nil {
				return err
			}
			if !a.json {
				a.notef("Open this address in a browser. Whoever has it acts as %s until Ctrl-C stops the console.",
					pages.Caller)
			}
			if err := a.result(map[string]string{"url": pages.URL()}, pages.URL()+"\n"); err != nil {
				return err
			}
			return pages.Serve(ctx)
		}),
	}
	cmd.Flags().Uint16Var(&port, "port", 0, "listen on this `PORT`, to forward it over SSH (default a free one)")
	return cmd
}
