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
	"github.com/mayfly-ca/mayfly/internal/plumbing/sleep"
	"github.com/mayfly-ca/mayfly/internal/policyfile"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/server/environment"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const (
	devSecretVariable = "ANTHROPIC_WEBHOOK_SIGNING_KEY" //nolint:gosec // This is only a variable's name.
	policyPollEvery   = 200 * time.Millisecond
)

func (a *app) devCommand() *cobra.Command {
	var (
		dir, policyFile, store string
		useVault               bool
	)
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a CA on this machine, with nothing to set up",
		Long: `Dev creates a deployment in --dir, unless one is there already, and serves it on loopback. It
picks free ports the first time, and keeps them. It applies the policy file whenever the file
changes, even if that removes destinations, and it prints some commands to try next.

DIR/operator is an operator's home. The environment "dev" takes its webhook secret from
$` + devSecretVariable + ` if that is set, and otherwise from DIR/webhook.secret.`,
		Example: "  mayfly dev\n  mayfly dev --policy policy.yaml --vault",
		Args:    argumentsInUsage,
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
			return a.serveDev(ctx, cfg, policyFile)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "mayfly-dev", "keep the deployment in `DIR`")
	cmd.Flags().StringVar(&policyFile, "policy", "",
		"the policy `FILE` (default the file of the previous run, or the example DIR/policy.yaml on the first run)")
	cmd.Flags().StringVar(&store, "store", "",
		"keep the ledger in PostgreSQL at this `URL`, which must not contain a password")
	cmd.Flags().BoolVar(&useVault, "vault", false,
		"keep root keys in a new mount of the Vault at $VAULT_ADDR, using $VAULT_TOKEN")
	return cmd
}

// devConfig loads the configuration in dir, and first creates the deployment if there is none.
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

// devInit creates a deployment in dir, on two loopback ports that are free now.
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

// devMount enables a Transit mount with a random name, so that no other deployment shares it.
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
	if err != nil {
		return nil, err
	}
	if err := c.EnableMounts(ctx); err != nil {
		return nil, err
	}
	return withAbsoluteCert(v)
}

// serveDev runs the server until ctx ends, and keeps its policy in step with the policy file.
func (a *app) serveDev(ctx context.Context, cfg *config.Config, policyFile string) error {
	s, err := startServer(ctx, cfg, a.logger(slog.LevelError))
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
	if err != nil {
		return errors.Join(err, s.Close())
	}
	applied, _ := os.ReadFile(policyFile)
	p := &policy.Policy{}
	if policyFile != "" {
		if p, err = a.devApply(ctx, c, cfg, policyFile); err != nil {
			return errors.Join(err, s.Close())
		}
	}
	summary := map[string]string{
		"address":       cfg.Address,
		"url":           cfg.URL(),
		"operator_home": operator,
		"policy":        policyFile,
	}
	if err := a.result(summary, devSteps(cfg, policyFile, p)); err != nil {
		return errors.Join(err, s.Close())
	}
	go a.watchPolicyFile(ctx, c, cfg, policyFile, applied)
	return s.Wait(ctx)
}

// watchPolicyFile applies the file whenever its contents differ from those that were last applied. The contents must
// be the same in two successive reads, so that a half-saved file is not applied.
func (a *app) watchPolicyFile(ctx context.Context, c *client.Client, cfg *config.Config, file string, applied []byte) {
	previous := applied
	for sleep.For(ctx, policyPollEvery) {
		current, err := os.ReadFile(file)
		if err == nil && bytes.Equal(current, previous) && !bytes.Equal(current, applied) {
			if _, err := a.devApply(ctx, c, cfg, file); err != nil {
				a.printError(fmt.Errorf("the old policy stays:\n%w", err))
			}
			applied = current
		}
		previous = current
	}
}

// devPolicyFile returns the policy file to watch: the given file, or else that of the previous run. It falls back on
// the example only if no policy was ever applied, because applying the example would remove every real destination.
// It returns "" if there is no file to watch.
func devPolicyFile(ctx context.Context, c *client.Client, cfg *config.Config, given string) (string, error) {
	savedPath := filepath.Join(cfg.Dir, "dev-policy-path")
	if given == "" {
		if last, err := os.ReadFile(savedPath); err == nil {
			return filepath.Join(cfg.Dir, string(last)), nil
		}
		status, err := c.API.GetStatus(ctx, &pb.GetStatusRequest{})
		if err != nil {
			return "", err
		}
		if status.GetPolicyVersion() > 0 {
			return "", nil
		}
		given = filepath.Join(cfg.Dir, deploy.PolicyFile)
	}
	absolute, err := filepath.Abs(given)
	if err != nil {
		return "", err
	}
	// The saved path is relative, so that the project's folder can be moved.
	relative, err := filepath.Rel(cfg.Dir, absolute)
	if err != nil {
		return "", err
	}
	return given, atomicfile.Write(savedPath, []byte(relative), 0o600)
}

// devApply applies the policy file, and removes destinations without asking.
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

// devSteps returns the text that `dev` prints. Its commands use names from p, so that they work when pasted.
func devSteps(cfg *config.Config, policyFile string, p *policy.Policy) string {
	in := func(name string) string { return show.Word(filepath.Join(cfg.Dir, name)) }
	steps := []string{"export MAYFLY_HOME=" + in(deploy.OperatorHome)}
	if len(p.Grants) > 0 {
		agent := p.Grants[0].Who.Sorted()[0]
		destination := p.Grants[0].What.Sorted()[0]
		home := " --home " + in("agent")
		steps = append(steps,
			"mayfly session start "+agent+" | mayfly enroll"+home,
			"mayfly destinations"+home,
			"mayfly issue "+destination+" --out "+in("certs")+home,
			"mayfly trust "+destination)
	}
	if os.Getenv(devSecretVariable) == "" && cfg.PolicyOptions().Environments["dev"] {
		sign := "echo '{}' | mayfly webhook sign --secret-file " + in(deploy.WebhookFile)
		steps = append(steps, "echo '{}' | mayfly webhook verify dev $("+sign+")")
	}
	return fmt.Sprintf("Mayfly is serving on %s (gRPC) and %s, with the policy in %s. Ctrl-C stops it.\n\n"+
		"In another terminal, try:\n\n  %s\n  mayfly audit list\n\n"+
		"To see it all in a browser, run `mayfly console`.\n",
		cfg.Address, cfg.URL(), show.Plain(cmp.Or(policyFile, "its database")), strings.Join(steps, "\n  "))
}
