package cli

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/internal/keys/vault"
	"github.com/mayfly-ca/mayfly/internal/server/config"
	"github.com/mayfly-ca/mayfly/internal/server/deploy"
	"github.com/mayfly-ca/mayfly/internal/show"
)

var vaultAuths = []string{"approle", "kubernetes", "token", "token-file"}

func (a *app) initCommand() *cobra.Command {
	var (
		opts deploy.Options
		v    deploy.Vault
	)
	cmd := &cobra.Command{
		Use:   "init DIR",
		Short: "Write a new deployment's files",
		Long: `Init writes mayfly.yaml, an example policy, and the first operator's home. With --vault it also
writes the Vault policy that the CA needs. It contacts nothing: "mayfly serve" makes the roots.

Root keys are kept in Vault with --vault, and otherwise in DIR/keys. They cannot be moved later.`,
		Example: `  mayfly init /var/lib/mayfly --trust-domain acme.example
  mayfly init /var/lib/mayfly --trust-domain acme.example --listen :7443 --address ca.internal:7443 \
      --vault https://vault.internal:8200 --vault-auth approle`,
		Args: argumentsInUsage,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if !slices.Contains(vaultAuths, v.Auth) {
				return usagef("--vault-auth is one of %s", strings.Join(vaultAuths, ", "))
			}
			for _, flag := range []string{"vault-auth", "vault-mount", "vault-namespace", "vault-ca-cert"} {
				if cmd.Flags().Changed(flag) && v.Address == "" {
					return usagef("--%s needs --vault ADDRESS", flag)
				}
			}
			if cmd.Flags().Changed("vault") {
				if opts.Vault, err = withAbsoluteCert(v); err != nil {
					return err
				}
			}
			if host, port, err := net.SplitHostPort(opts.Listen); err == nil && opts.HTTPS == "" {
				n, _ := strconv.Atoi(port)
				opts.HTTPS = net.JoinHostPort(host, strconv.Itoa(n+1))
			}
			cfg, err := deploy.Init(args[0], opts)
			if err != nil {
				return err
			}
			return a.printInitSteps(args[0], cfg, opts)
		},
	}
	f := cmd.Flags()
	f.StringVar(&opts.TrustDomain, "trust-domain", "mayfly.internal", "the `NAME` in each certificate's SPIFFE id")
	f.StringVar(&opts.Listen, "listen", "127.0.0.1:7443", "the `HOST:PORT` to listen on")
	f.StringVar(&opts.HTTPS, "https", "",
		"the `HOST:PORT` of the HTTPS listener (default the port after that of --listen)")
	f.StringVar(&opts.Address, "address", "", "the `HOST:PORT` at which callers reach the CA, "+
		"or the addresses of its replicas separated by commas (default --listen)")
	f.StringVar(&opts.Store, "store", "",
		"keep the ledger in PostgreSQL at this `URL`, which must not contain a password (default SQLite, in DIR)")
	f.StringVar(&v.Address, "vault", "", "keep root keys in the Vault at this `URL`")
	f.StringVar(&v.Auth, "vault-auth", "approle", "log in to Vault by this `METHOD`: "+strings.Join(vaultAuths, ", "))
	f.StringVar(&v.Mount, "vault-mount", "mayfly", "the `PATH` of this deployment's own Transit mount")
	f.StringVar(&v.Namespace, "vault-namespace", os.Getenv("VAULT_NAMESPACE"),
		"the Vault `NAMESPACE` ($VAULT_NAMESPACE)")
	f.StringVar(&v.CACert, "vault-ca-cert", os.Getenv("VAULT_CACERT"),
		"the `FILE` of roots that verify Vault's certificate ($VAULT_CACERT)")
	completeWith(cmd, "vault-auth", vaultAuths...)
	return cmd
}

// printInitSteps says what `init` wrote to dir, and what the operator has to do next.
func (a *app) printInitSteps(dir string, cfg *config.Config, opts deploy.Options) error {
	in := func(name string) string { return filepath.Join(dir, name) }
	written := map[string]string{
		"config":        in(deploy.ConfigFile),
		"policy":        in(deploy.PolicyFile),
		"operator_home": in(deploy.OperatorHome),
	}
	text := fmt.Sprintf("Wrote %s.\n\n", show.Plain(written["config"]))
	if cfg.Vault != nil {
		written["vault_policy"] = in(deploy.VaultPolicyFile)
		text += "Have a Vault administrator run:\n\n" + vaultSteps(cfg.Vault, opts.Vault.Auth, in) + "\n"
	}
	if opts.Store != "" {
		text += "Make the database, and put its password in PGPASSWORD or in the URL's passfile, " +
			"as HOST:PORT:DATABASE:USER:PASSWORD.\n\n"
	}
	text += fmt.Sprintf("Start the CA:\n\n  mayfly serve --config %s\n\n", show.Word(written["config"]))
	text += fmt.Sprintf("Then edit the policy, and apply it:\n\n  export MAYFLY_HOME=%s\n  mayfly policy apply %s\n",
		show.Word(written["operator_home"]), show.Word(written["policy"]))
	return a.result(written, text)
}

// withAbsoluteCert makes the path of Vault's CA certificate absolute. The user gives it relative to the working
// directory, but the configuration file would read it as relative to the deployment.
func withAbsoluteCert(v deploy.Vault) (_ *deploy.Vault, err error) {
	if v.CACert != "" {
		v.CACert, err = filepath.Abs(v.CACert)
	}
	return &v, err
}

// vaultSteps returns the commands that prepare Vault. No command has a secret in its arguments.
// The function in returns the path of a file in the deployment.
func vaultSteps(cfg *vault.Config, auth string, in func(string) string) string {
	// Vault takes flags only between a command's name and its arguments.
	command := func(name string, args ...string) string {
		words := []string{"vault", name}
		if cfg.Namespace != "" {
			words = append(words, "-namespace="+cfg.Namespace)
		}
		return strings.Join(append(words, args...), " ")
	}
	unlessListed := func(kind, mount, step string) string {
		return command(kind+" list") + " | grep '^" + mount + "/' || " + step
	}
	toFile := func(step, file string) string { return step + " > " + show.Word(in(file)) }
	private := func(step string) string { return "(umask 077; " + step + ")" }

	name := deploy.VaultName(cfg.Mount)
	kv := config.DefaultKVMount
	method := cfg.Auth.Mount
	steps := []string{
		unlessListed("secrets", kv, command("secrets enable", "-path="+kv, "-version=2 kv")),
		command("secrets enable", "-path="+cfg.Mount, "transit"),
		command("secrets enable", "-path="+cfg.Mount+vault.StateSuffix, "kv"),
		command("policy write", name, show.Word(in(deploy.VaultPolicyFile))),
	}
	role := "auth/" + method + "/role/" + name
	tokens := "token_policies=" + name + " token_no_default_policy=true token_ttl=1h token_max_ttl=24h"
	token := command("token create", "-field=token -orphan -no-default-policy -period=24h -policy="+name)
	switch auth {
	case "approle":
		steps = append(steps,
			command("auth enable", "-path="+method, "approle"),
			// Vault counts failures per role, so a replica with a bad secret id would lock out the others.
			command("auth tune", "-user-lockout-disable=true", method),
			command("write", role, tokens),
			toFile(command("read", "-field=role_id", role+"/role-id"), "vault-role-id"),
			private(toFile(command("write", "-f -field=secret_id", role+"/secret-id"), "vault-secret-id")))
	case "kubernetes":
		configure := command("write", "auth/"+method+"/config", "kubernetes_host=https://kubernetes.default.svc")
		steps = append(steps,
			"# If Vault runs outside the cluster, change kubernetes_host and add kubernetes_ca_cert=@FILE.",
			unlessListed("auth", method, "("+command("auth enable", "kubernetes")+" && "+configure+")"),
			command("write", role,
				"bound_service_account_names=mayfly bound_service_account_namespaces=mayfly", tokens))
	case "token":
		steps = append(steps, "export VAULT_TOKEN=$("+token+")")
	default:
		steps = append(steps, private(toFile(token, "vault-token")))
	}
	return "  " + strings.Join(steps, "\n  ") + "\n"
}
