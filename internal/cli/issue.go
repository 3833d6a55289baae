package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	"github.com/mayfly-ca/mayfly/ca/pki"
	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	"github.com/mayfly-ca/mayfly/internal/plumbing/atomicfile"
	"github.com/mayfly-ca/mayfly/internal/plumbing/textfile"
	"github.com/mayfly-ca/mayfly/internal/show"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// An issueRun is one run of `mayfly issue`.
type issueRun struct {
	*app

	out, csrFile, keyFile, why string
	params                     []string
	ttl                        durationFlag
	wait, watch                bool
	hook                       string // the shell command of --exec
}

func (a *app) issueCommand() *cobra.Command {
	i := &issueRun{app: a}
	cmd := &cobra.Command{
		Use:   "issue DESTINATION --out DIR",
		Short: "Get a certificate or a JWT for one destination",
		Long: `Issue makes a new key and writes it with its certificate. For an x509 destination the files are
key.pem and cert.pem, which holds the leaf and then its chain. For ssh they are id and
id-cert.pub. The two files are replaced together, and a failed run changes neither. If the CA knows
how to verify the destination's servers, issue also writes server-ca.pem or known_hosts. A file
keeps any owner, group and mode that you gave it after an earlier run.

With --csr or --public-key, issue writes only the certificate. It uses only the key of a CSR.

For a jwt destination, it writes the JWT to a file named token.

If the request needs approval, issue prints the request's id and exits 4. Once the request is
approved, the same command gets the credential.`,
		Example: `  mayfly issue billing-api --out certs
  curl --cert certs/cert.pem --key certs/key.pem https://billing.internal/
  mayfly issue build-host --out ssh && ssh -i ssh/id deploy@build.internal
  mayfly issue billing-api --out certs --watch --exec 'nginx -s reload'`,
		Args:              argumentsInUsage,
		ValidArgsFunction: a.completeDestination,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			if info, err := os.Stat(i.out); err == nil && !info.IsDir() {
				return usagef("--out must be a folder, which is made if need be")
			}
			if i.watch {
				return i.keepRenewing(ctx, c, args[0])
			}
			if i.hook != "" {
				return usagef("--exec goes with --watch; to run a command once, write `mayfly issue ... && COMMAND`")
			}
			_, err := i.issueOnce(ctx, c, args[0])
			return err
		}),
	}
	f := cmd.Flags()
	f.StringVar(&i.out, "out", "", "write the files to `DIR`")
	f.Var(&i.ttl, "ttl", "ask for a shorter lifetime than the grant's, of at least 10s")
	f.StringVar(&i.why, "why", "", "say in `TEXT` what the credential is for")
	f.StringArrayVar(&i.params, "param", nil, "propose a parameter, `KEY=VALUE`; repeat for more")
	f.BoolVar(&i.wait, "wait", false, "wait until an approver has decided")
	f.StringVar(&i.csrFile, "csr", "", "certify the key of the CSR in `FILE` (PEM or DER)")
	f.StringVar(&i.keyFile, "public-key", "", "certify the public key in `FILE` (PEM, DER, JWK or OpenSSH)")
	cmd.MarkFlagsMutuallyExclusive("csr", "public-key")
	f.BoolVar(&i.watch, "watch", false, "keep running, and replace the files before each credential expires")
	f.StringVar(&i.hook, "exec", "", "with --watch, run `COMMAND` in a shell each time the files are written")
	requireFlags(cmd, "out")
	_ = cmd.MarkFlagDirname("out")
	return cmd
}

// issueOnce gets one credential, and writes its files.
func (i *issueRun) issueOnce(ctx context.Context, c *client.Client, destination string) (*pb.IssueResponse, error) {
	params, err := keyValues("param", i.params)
	if err != nil {
		return nil, err
	}
	key, err := keyToCertify(i.csrFile, i.keyFile)
	if err != nil {
		return nil, err
	}
	// The folder is checked first, because a credential that cannot be written may still use up an approval.
	if err := i.checkOutDir(ctx, c, destination); err != nil {
		return nil, err
	}
	options := []client.Option{client.WithTTL(time.Duration(i.ttl)), client.WithWhy(i.why), client.WithParams(params)}
	attempt := rand.Text()
	options = append(options, func(r *pb.IssueRequest) { r.Attempt = attempt })
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.Issue(call, destination, key.public, options...)
	// The CA may have issued the credential and its reply been lost. Repeating the attempt gets that reply again.
	for i.wait && call.Err() == nil && ca.ReasonOf(err).Allows(ca.RetryAtOnce) {
		reply, err = c.Issue(call, destination, key.public, options...)
	}
	if ca.ReasonOf(err) == ca.ApprovalPending {
		id := ca.AsError(err).Approval
		if !i.wait {
			printErr := i.result(map[string]string{"approval": id}, show.Plain(id)+"\n")
			return nil, errors.Join(err, printErr)
		}
		i.notef("Waiting for an approver to run `mayfly approve %s`.", id)
		reply, err = c.Await(ctx, id, destination, key.public, options...)
	}
	if err != nil {
		return nil, withFlagAdvice(err)
	}
	return reply, i.writeCredential(i.out, destination, reply, key)
}

// checkOutDir returns an error if the destination's files could not be written to --out.
func (i *issueRun) checkOutDir(ctx context.Context, c *client.Client, destination string) error {
	if err := atomicfile.Writable(i.out); err != nil {
		return fmt.Errorf("cannot write to --out: %w", err)
	}
	for _, kind := range pki.Kinds() {
		problem := atomicfile.CanKeepAccess(i.out, string(kind))
		if problem == nil {
			continue
		}
		// The folder may also hold the files of another kind, which this run leaves alone.
		access, err := accessTo(ctx, c, destination)
		if err != nil {
			return err
		}
		if pki.Kind(access.GetDestination().GetKind()) == kind {
			return fmt.Errorf("cannot write to --out: %w", problem)
		}
	}
	return nil
}

// accessTo returns the session's terms for a destination, or nil if it has none.
func accessTo(ctx context.Context, c *client.Client, destination string) (*pb.Access, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	list, err := c.API.ListDestinations(ctx, &pb.ListDestinationsRequest{})
	for _, access := range list.GetDestinations() {
		if access.GetDestination().GetName() == destination {
			return access, nil
		}
	}
	return nil, err
}

// keyToCertify makes a key, unless the user gave one. The user's file is parsed here and only its public key is sent,
// in case the file holds the private key too.
func keyToCertify(csrFile, keyFile string) (keyPair, error) {
	path, parse := csrFile, pki.ParseCSR
	if keyFile != "" {
		path, parse = keyFile, pki.ParsePublicKey
	}
	if path == "" {
		key, err := pemkey.GenerateP256()
		if err != nil {
			return keyPair{}, err
		}
		return keyPair{public: key.Public(), private: key}, nil
	}
	data, err := textfile.ReadFile(path, pki.MaxKeySize)
	if err != nil {
		return keyPair{}, err
	}
	key, err := parse(data)
	if err != nil {
		return keyPair{}, fmt.Errorf("%s: %w", path, err)
	}
	return keyPair{public: key.Key()}, nil
}
