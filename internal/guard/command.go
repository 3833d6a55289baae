package guard

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A commandRequest asks the guard whether the command wrapper may run a command. If it may, the reply has status 200
// and a body that stays open for as long as the command may run, and then ends in a [ca.Error]. Otherwise the reply has
// status 403, and the error comes at once.
type commandRequest struct {
	Certificate []byte `json:"certificate"` // with which the client logged in
	Asked       []byte `json:"asked"`       // the command that the client asked for
}

// handleCommand answers a [commandRequest].
func (g *guard) handleCommand(w http.ResponseWriter, r *http.Request) {
	started, serial, err := g.startCommand(r)
	if err != nil {
		w.WriteHeader(http.StatusForbidden)
		_ = json.NewEncoder(w).Encode(ca.AsError(err)) //nolint:errchkjson // The status alone is a refusal.
		return
	}
	_ = http.NewResponseController(w).Flush()

	cause := g.awaitCommandEnd(r.Context(), serial, started.GetUntil().AsTime())
	_ = json.NewEncoder(w).Encode(ca.AsError(cause)) //nolint:errchkjson // The end of the body alone stops the command.
	_ = http.NewResponseController(w).Flush()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), callTimeout)
	defer cancel()
	// If this call is lost, the CA forgets the command when its session expires.
	_, _ = g.api.EndCommand(ctx, &pb.EndCommandRequest{Id: started.GetId(), Cut: string(ca.ReasonOf(cause))})
}

// awaitCommandEnd waits until a running command must be killed, and returns the reason.
// It returns [context.Canceled] if ctx ends first, as it does when the command exits by itself.
func (g *guard) awaitCommandEnd(ctx context.Context, serial string, sessionExpiry time.Time) error {
	for {
		s := g.State()
		if s.IsRevoked(serial) {
			return protocol.RevokedCertificate()
		}
		if time.Now().After(sessionExpiry) {
			return ca.Errorf(ca.SessionExpired, "the session has expired")
		}
		if !awaitNewState(ctx, s, min(time.Until(sessionExpiry), time.Minute)) {
			return context.Canceled
		}
	}
}

// startCommand checks that one of the destination's roots signed the certificate. It then asks the CA, which decides
// whether the certificate is still valid and records the command. It returns the CA's reply and the serial.
func (g *guard) startCommand(r *http.Request) (*pb.StartCommandResponse, string, error) {
	var req commandRequest
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &req) != nil {
		return nil, "", ca.Errorf(ca.BadRequest, "the command is too long").WithHint("send a script on stdin")
	}
	key, _ := ssh.ParsePublicKey(req.Certificate)
	cert, ok := key.(*ssh.Certificate)
	if !ok || !g.signedByRoot(cert) {
		return nil, "", ca.Errorf(ca.NotGranted, "this account takes only certificates for %s",
			g.State().GetDestination().GetName())
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	started, err := g.api.StartCommand(ctx, &pb.StartCommandRequest{
		Serial: cert.Serial,
		Asked:  req.Asked,
		Forced: []byte(cert.CriticalOptions[forceCommandOption]),
	})
	return started, strconv.FormatUint(cert.Serial, 10), err
}

// signedByRoot reports whether cert is a user certificate for one login, signed by one of the destination's roots.
func (g *guard) signedByRoot(cert *ssh.Certificate) bool {
	if cert.CertType != ssh.UserCert || len(cert.ValidPrincipals) != 1 {
		return false
	}
	// The CA checks the expiry, so the checker's clock stands at the start of the certificate's validity.
	validFrom := time.Unix(int64(cert.ValidAfter), 0) //nolint:gosec // CheckCert refuses an overflow.
	checker := ssh.CertChecker{
		SupportedCriticalOptions: []string{forceCommandOption, "source-address"},
		Clock:                    func() time.Time { return validFrom },
	}
	if checker.CheckCert(cert.ValidPrincipals[0], cert) != nil {
		return false
	}
	signer := string(bytes.TrimSpace(ssh.MarshalAuthorizedKey(cert.SignatureKey)))
	return slices.ContainsFunc(g.State().GetRoots(), func(root *pb.Root) bool {
		return strings.HasPrefix(root.GetText(), signer+" ")
	})
}
