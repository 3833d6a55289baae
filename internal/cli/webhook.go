package cli

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/webhook"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (a *app) webhookCommand() *cobra.Command {
	return commandGroup("webhook", "Verify an agent platform's webhooks",
		a.webhookVerifyCommand(), a.webhookSignCommand())
}

// readBody reads one byte past the limit, so that a body that is too long is refused instead of truncated.
func (a *app) readBody() ([]byte, error) {
	if a.interactive() {
		return nil, usagef("the body comes on stdin; add < FILE")
	}
	return io.ReadAll(io.LimitReader(a.stdin, webhook.MaxBody+1))
}

func (a *app) webhookVerifyCommand() *cobra.Command {
	var d engine.Delivery
	cmd := &cobra.Command{
		Use:   "verify ENVIRONMENT --id ID --timestamp T --signature S",
		Short: "Verify a delivery, whose body comes on stdin",
		Long: `Verify exits 0 if the delivery is authentic, recent and not a repeat, and otherwise 3. The error's
reason says which check failed. WEBHOOK_REPLAYED means an authentic delivery that was verified
before: acknowledge it, but do not act on it.`,
		Example: `  mayfly webhook verify prod --id "$ID" --timestamp "$TIMESTAMP" ` +
			`--signature "$SIGNATURE" < body.json`,
		Args: argumentsInUsage,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) (err error) {
			if d.Body, err = a.readBody(); err != nil {
				return err
			}
			// The delivery is checked here first, because gRPC cannot carry some malformed ones.
			if _, err := webhook.WellFormed(d); err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(ctx, callTimeout)
			defer cancel()
			reply, err := c.API.VerifyWebhook(ctx, &pb.VerifyWebhookRequest{
				Environment: args[0],
				Id:          d.ID,
				Timestamp:   d.Timestamp,
				Signature:   d.Signature,
				Body:        d.Body,
			})
			if err != nil {
				return err
			}
			text := "Verified " + reply.GetId() + "."
			if id := reply.GetEndedSession(); id != "" {
				text += " It ended session " + id + "."
			}
			return a.result(reply, show.Plain(text)+"\n")
		}),
	}
	cmd.Flags().StringVar(&d.ID, "id", "", "the webhook-id header")
	cmd.Flags().StringVar(&d.Timestamp, "timestamp", "", "the webhook-timestamp header")
	cmd.Flags().StringVar(&d.Signature, "signature", "", "the webhook-signature header")
	requireFlags(cmd, "id", "timestamp", "signature")
	return cmd
}

func (a *app) webhookSignCommand() *cobra.Command {
	var source secret.Source
	cmd := &cobra.Command{
		Use:   "sign --secret-file FILE",
		Short: "Sign a body as the platform would, for testing",
		Long:  `Sign reads a body on stdin and prints the flags that "webhook verify" takes. It contacts no CA.`,
		Example: "  mayfly webhook verify dev " +
			"$(mayfly webhook sign --secret-file mayfly-dev/webhook.secret < body.json) < body.json",
		Args: argumentsInUsage,
		RunE: func(*cobra.Command, []string) error {
			text, err := source.Read()
			if err != nil {
				return err
			}
			key, err := webhook.ParseSecret(text)
			if err != nil {
				return fmt.Errorf("%s: %w", source, err)
			}
			body, err := a.readBody()
			if err != nil {
				return err
			}
			d, err := key.Sign("whe_"+rand.Text(), time.Now(), body)
			if err != nil {
				return err
			}
			return a.result(map[string]string{"id": d.ID, "timestamp": d.Timestamp, "signature": d.Signature},
				fmt.Sprintf("--id %s --timestamp %s --signature %s\n", d.ID, d.Timestamp, d.Signature))
		},
	}
	cmd.Flags().StringVar(&source.File, "secret-file", "", "the `FILE` that holds the whsec_ secret")
	requireFlags(cmd, "secret-file")
	return cmd
}
