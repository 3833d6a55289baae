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

// An issuing is one run of the command.
type issuing struct {
	*app

	out, csrFile, keyFile, why string
	params                     []string
	ttl                        durationFlag
	wait, watch                bool
	hook                       string // the shell command of --exec
}

func (a *app) issueCommand() *cobra.Command {
	i := &issuing{app: a}
	cmd := &cobra.Command{
		Use:   "issue DESTINATION --out DIR",
		Short: "Get a certificate or a JWT for one destination",
		Long: `Issue makes a new key and writes it with its certificate: key.pem and cert.pem
(the leaf, then its issuer) for x509, id and id-cert.pub for ssh. The two change
together, and a failed run changes neither. Where the CA knows how to check the
servers, it also writes server-ca.pem or known_hosts. A file keeps the owner,
group and mode that it was given after an earlier run.

With --csr or --public-key it writes only the certificate. Nothing of a CSR but
its key is used.

For a jwt destination it writes token.

If the request needs approval, issue prints its id and exits 4. Once it is approved,
the same command gets the credential.`,
		Example: `  mayfly issue billing-api --out certs && curl --cert certs/cert.pem --key certs/key.pem https://billing.internal/
  mayfly issue build-host --out ssh && ssh -i ssh/id deploy@build.internal
  mayfly issue billing-api --out certs --watch --exec 'nginx -s reload'`,
		Args:              arguments,
		ValidArgsFunction: a.completeDestination,
		RunE: a.withClient(0, func(ctx context.Context, c *client.Client, args []string) error {
			if info, err := os.Stat(i.out); err == nil && !info.IsDir() {
				return usagef("--out must be a folder, which is made if need be")
			}
			if i.watch {
				return i.keepFresh(ctx, c, args[0])
			}
			if i.hook != "" {
				return usagef("--exec goes with --watch; to run a command once, write `mayfly issue ... && COMMAND`")
			}
			_, err := i.once(ctx, c, args[0])
			return err
		}),
	}
	f := cmd.Flags()
	f.StringVar(&i.out, "out", "", "write the files to `DIR`")
	f.Var(&i.ttl, "ttl", "a shorter lifetime than the grant's, 10s at least")
	f.StringVar(&i.why, "why", "", "say in `TEXT` what the credential is for")
	f.StringArrayVar(&i.params, "param", nil, "propose a parameter, `KEY=VALUE`; repeat for more")
	f.BoolVar(&i.wait, "wait", false, "wait until an approver has decided")
	f.StringVar(&i.csrFile, "csr", "", "certify the key of the CSR in `FILE` (PEM or DER)")
	f.StringVar(&i.keyFile, "public-key", "", "certify the public key in `FILE` (PEM, DER, JWK or OpenSSH)")
	cmd.MarkFlagsMutuallyExclusive("csr", "public-key")
	f.BoolVar(&i.watch, "watch", false, "stay, and replace the files before each expires")
	f.StringVar(&i.hook, "exec", "", "with --watch, run `COMMAND` in a shell each time the files are written")
	required(cmd, "out")
	_ = cmd.MarkFlagDirname("out")
	return cmd
}

// once gets one credential, and writes it.
func (i *issuing) once(ctx context.Context, c *client.Client, destination string) (*pb.IssueResponse, error) {
	params, err := keyValues("param", i.params)
	if err != nil {
		return nil, err
	}
	key, err := keyToCertify(i.csrFile, i.keyFile)
	if err != nil {
		return nil, err
	}
	// Before asking: the credential may spend an approval.
	if err := i.checkOut(ctx, c, destination); err != nil {
		return nil, err
	}
	options := []client.Option{client.WithTTL(time.Duration(i.ttl)), client.WithWhy(i.why), client.WithParams(params)}
	attempt := rand.Text()
	options = append(options, func(r *pb.IssueRequest) { r.Attempt = attempt })
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	reply, err := c.Issue(call, destination, key.public, options...)
	// The request may have been approved already, and its reply lost.
	for i.wait && call.Err() == nil && ca.ReasonOf(err).Allows(ca.RetryAtOnce) {
		reply, err = c.Issue(call, destination, key.public, options...)
	}
	if ca.ReasonOf(err) == ca.ApprovalPending {
		id := ca.AsError(err).Approval
		if !i.wait {
			return nil, errors.Join(err, i.result(map[string]string{"approval": id}, show.Plain(id)+"\n"))
		}
		i.notef("Waiting for an approver to run `mayfly approve %s`.", id)
		reply, err = c.Await(ctx, id, destination, key.public, options...)
	}
	if err != nil {
		return nil, withFlagAdvice(err)
	}
	return reply, i.writeCredential(i.out, destination, reply, key)
}

// checkOut fails if the destination's files could not be written.
func (i *issuing) checkOut(ctx context.Context, c *client.Client, destination string) error {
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

// keyToCertify makes a key unless the user brings one. A user's file is read
// here and only its public key is sent, in case it holds the private one too.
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
