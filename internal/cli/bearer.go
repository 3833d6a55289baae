package cli

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
)

func (a *app) bearerCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "bearer",
		Short: "Print a token for one call over HTTPS",
		Long:  `Bearer signs a bearer token with the home's key. The token works for one call, within a minute.`,
		Example: `  curl --json '{}' -H @<(echo "Authorization: Bearer $(mayfly bearer)") ` +
			"https://ca.acme.example/v1/GetStatus",
		Args: argumentsInUsage,
		RunE: a.withClient(0, func(_ context.Context, c *client.Client, _ []string) error {
			token, err := c.Bearer()
			if err != nil {
				return err
			}
			return a.result(map[string]string{"token": token}, token+"\n")
		}),
	}
}
