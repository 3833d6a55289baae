package cli

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	devSecretVariable = "ANTHROPIC_WEBHOOK_SIGNING_KEY" //nolint:gosec // A variable's name.
	watchEvery        = 200 * time.Millisecond
)

func (a *app) devCommand() *cobra.Command {
	var (
		dir, policyFile, store string
		useVault               bool
	)
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a CA on this machine, with nothing to set up",
		Long: `Dev makes a deployment in --dir unless there is one, and serves it on free
loopback ports, the same ones each time. It applies the policy file whenever that
changes, removals included, and prints what to try next.

DIR/operator is an operator's home. The environment "dev" takes its webhook
secret from $` + devSecretVariable + ` if that is set, else from DIR/webhook.secret.`,
		Example: "  mayfly dev\n  mayfly dev --policy policy.yaml --vault",
		Args:    arguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, stop := untilSignal(cmd.Context())
			defer stop()
			if policyFile != "" {
				if _, err := checkPolicy(policyFile, policyfile.Options{}); err != nil {
					return err
				}
			}
			cfg, err := devConfig(ctx, dir, store, useVault)
			if err != nil {
				return err
			}
			return a.dev(ctx, cfg, policyFile)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "mayfly-dev", "keep the deployment in `DIR`")
	cmd.Flags().StringVar(&policyFile, "policy", "", "the policy `FILE` (default the one from last time, at first the example DIR/policy.yaml)")
	cmd.Flags().StringVar(&store, "store", "", "keep the ledger in PostgreSQL at this `URL`, which has no password")
	cmd.Flags().BoolVar(&useVault, "vault", false, "keep root keys in a new mount of the Vault at $VAULT_ADDR, using $VAULT_TOKEN")
	return cmd
}

func devConfig(ctx context.Context, dir, store string, useVault bool) (*config.Config, error) {
	cfg, err := config.Load(filepath.Join(dir, deploy.ConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		cfg, err = devInit(ctx, dir, store, useVault)
	}
	if err != nil {
		return nil, err
	}
	if useVault && cfg.Vault == nil {
		return nil, fmt.Errorf("%s keeps its root keys in files, and they cannot move; give --vault another --dir", dir)
	}
	if store != "" && store != cfg.Store.Text {
		return nil, fmt.Errorf("%s has another store; give --store another --dir, or use `mayfly move`", dir)
	}
	if os.Getenv(devSecretVariable) != "" {
		env := cfg.Environments["dev"]
		env.Secrets = []environment.Source{{Source: secret.Source{Env: devSecretVariable}}}
		cfg.Environments["dev"] = env
	}
	return cfg, nil
}

func devInit(ctx context.Context, dir, store string, useVault bool) (_ *config.Config, err error) {
	opts := deploy.Options{TrustDomain: "mayfly.internal", Store: store, Dev: true}
	for _, address := range []*string{&opts.Listen, &opts.HTTPS} {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		*address = listener.Addr().String()
	}
	if useVault {
		if opts.Vault, err = devMount(ctx); err != nil {
			return nil, err
		}
	}
	return deploy.Init(dir, opts)
}

// devMount makes a Transit mount that no other deployment has.
func devMount(ctx context.Context) (*deploy.Vault, error) {
	v := deploy.Vault{
		Address: os.Getenv("VAULT_ADDR"), Namespace: os.Getenv("VAULT_NAMESPACE"), CACert: os.Getenv("VAULT_CACERT"),
		Mount: "mayfly-dev-" + strings.ToLower(rand.Text()[:8]), Auth: "token",
	}
	if v.Address == "" || os.Getenv("VAULT_TOKEN") == "" {
		return nil, errors.New("--vault needs VAULT_ADDR and VAULT_TOKEN; `vault server -dev` prints both")
	}
	c, err := vault.Connect(ctx, vault.Config{
		Address: v.Address, Namespace: v.Namespace, CACert: v.CACert, Mount: v.Mount,
		Auth: vault.Auth{Method: vault.Token, Secret: secret.Source{Env: "VAULT_TOKEN"}},
	})
	if err == nil {
		err = c.EnableMounts(ctx)
	}
	if err != nil {
		return nil, err
	}
	return withAbsoluteCert(v)
}

func (a *app) dev(ctx context.Context, cfg *config.Config, policyFile string) error {
	s, err := start(ctx, cfg, a.logger(slog.LevelError))
	if err != nil {
		return err
	}
	operator := filepath.Join(cfg.Dir, deploy.OperatorHome)
	c, err := client.Open(operator)
	if err != nil {
		return errors.Join(err, s.Close())
	}
	defer c.Close()

	policyFile, err = devPolicyFile(ctx, c, cfg, policyFile)
	p := &policy.Policy{}
	applied, _ := os.ReadFile(policyFile)
	if err == nil && policyFile != "" {
		p, err = a.devApply(ctx, c, cfg, policyFile)
	}
	if err == nil {
		err = a.result(map[string]string{"address": cfg.Address, "url": cfg.URL(), "operator_home": operator, "policy": policyFile}, devSteps(cfg, policyFile, p))
	}
	if err != nil {
		return errors.Join(err, s.Close())
	}
	go func() {
		// A file counts once it has stayed the same for a tick, so that one being saved does not.
		for seen := applied; ctx.Err() == nil; time.Sleep(watchEvery) {
			now, err := os.ReadFile(policyFile)
			if err == nil && bytes.Equal(now, seen) && !bytes.Equal(now, applied) {
				if _, err := a.devApply(ctx, c, cfg, policyFile); err != nil {
					a.printError(fmt.Errorf("the old policy stays:\n%w", err))
				}
				applied = now
			}
			seen = now
		}
	}()
	return s.Wait(ctx)
}

// devPolicyFile returns the file to follow: the one given, else the one from
// last time. The example counts only where no policy was ever applied, since
// applying it would remove every real destination.
func devPolicyFile(ctx context.Context, c *client.Client, cfg *config.Config, given string) (file string, err error) {
	memory := filepath.Join(cfg.Dir, "dev-policy-path")
	if given == "" {
		if last, err := os.ReadFile(memory); err == nil {
			return filepath.Join(cfg.Dir, string(last)), nil
		}
		if s, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{}); err != nil || s.GetPolicyVersion() > 0 {
			return "", err
		}
		given = filepath.Join(cfg.Dir, deploy.PolicyFile)
	}
	// Relative, so that the project's folder can move.
	if file, err = filepath.Abs(given); err == nil {
		file, err = filepath.Rel(cfg.Dir, file)
	}
	if err != nil {
		return "", err
	}
	return given, atomicfile.Write(memory, []byte(file), 0o600)
}

func (a *app) devApply(ctx context.Context, c *client.Client, cfg *config.Config, file string) (*policy.Policy, error) {
	p, err := checkPolicy(file, cfg.PolicyOptions())
	if err != nil {
		return nil, err
	}
	reply, err := applyPolicy(ctx, c, file, p, func([]*pb.PolicyChange, []string) error { return nil })
	if err == nil && reply.GetVersion() > 1 && len(reply.GetChanges()) > 0 {
		a.notef("%s", strings.TrimSpace(appliedText(reply)))
	}
	return p, err
}

// devSteps returns commands that work as they are pasted, with this policy.
func devSteps(cfg *config.Config, policyFile string, p *policy.Policy) string {
	in := func(name string) string { return show.Word(filepath.Join(cfg.Dir, name)) }
	steps := []string{"export MAYFLY_HOME=" + in(deploy.OperatorHome)}
	if len(p.Grants) > 0 {
		agent, destination, home := p.Grants[0].Who.Sorted()[0], p.Grants[0].What.Sorted()[0], " --home "+in("agent")
		steps = append(steps,
			"mayfly session start "+agent+" | mayfly enroll"+home,
			"mayfly destinations"+home,
			"mayfly issue "+destination+" --out "+in("certs")+home,
			"mayfly trust "+destination)
	}
	if os.Getenv(devSecretVariable) == "" && cfg.PolicyOptions().Environments["dev"] {
		steps = append(steps, "echo '{}' | mayfly webhook verify dev $(echo '{}' | mayfly webhook sign --secret-file "+in(deploy.WebhookFile)+")")
	}
	return fmt.Sprintf("Mayfly is serving on %s (gRPC) and %s, with the policy in %s. Ctrl-C stops it.\n\nIn another terminal, try:\n\n  %s\n  mayfly audit list\n\nTo see it all in a browser, run `mayfly console`.\n",
		cfg.Address, cfg.URL(), show.Plain(cmp.Or(policyFile, "its database")), strings.Join(steps, "\n  "))
}
