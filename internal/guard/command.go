package guard

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// A commandRequest is what the wrapper asks. The reply is 200 with a body that
// stays open for as long as the command may run, and ends in a ca.Error; or 403
// with that at once.
type commandRequest struct {
	Certificate []byte `json:"certificate"`
	Asked       []byte `json:"asked"`
}

func (g *guard) command(w http.ResponseWriter, r *http.Request) {
	started, serial, err := g.startCommand(r)
	if err != nil {
		w.WriteHeader(http.StatusForbidden)
		_ = json.NewEncoder(w).Encode(ca.AsError(err)) //nolint:errchkjson // The wrapper refuses either way.
		return
	}
	_ = http.NewResponseController(w).Flush()

	var cut error
	for until := started.GetUntil().AsTime(); cut == nil; {
		switch s := g.State(); {
		case s.IsRevoked(serial):
			cut = protocol.RevokedCertificate()
		case time.Now().After(until):
			cut = ca.Errorf(ca.SessionExpired, "the session has expired")
		case !sleep(r.Context(), min(time.Until(until), time.Minute), s.Replaced):
			cut = context.Canceled // The command is over.
		}
	}
	_ = json.NewEncoder(w).Encode(ca.AsError(cut)) //nolint:errchkjson // The end of the body is what counts.
	_ = http.NewResponseController(w).Flush()

	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), callTimeout)
	defer cancel()
	// If this is lost, the CA forgets the command when its session expires.
	_, _ = g.api.EndCommand(ctx, &pb.EndCommandRequest{Id: started.GetId(), Cut: string(ca.ReasonOf(cut))})
}

// startCommand checks that one of the destination's roots signed the
// certificate. Whether it still counts is for the CA to say, and to record.
func (g *guard) startCommand(r *http.Request) (*pb.StartCommandResponse, string, error) {
	var req commandRequest
	body, err := io.ReadAll(r.Body)
	if err != nil || json.Unmarshal(body, &req) != nil {
		return nil, "", ca.Errorf(ca.BadRequest, "the command is too long").WithHint("send a script on stdin")
	}
	key, _ := ssh.ParsePublicKey(req.Certificate)
	cert, ok := key.(*ssh.Certificate)
	if !ok || !g.signedByRoot(cert) {
		return nil, "", ca.Errorf(ca.NotGranted, "this account takes only certificates for %s", g.State().GetDestination().GetName())
	}
	ctx, cancel := context.WithTimeout(r.Context(), callTimeout)
	defer cancel()
	started, err := g.api.StartCommand(ctx, &pb.StartCommandRequest{Serial: cert.Serial, Asked: req.Asked, Forced: []byte(cert.CriticalOptions[forceCommand])})
	return started, strconv.FormatUint(cert.Serial, 10), err
}

func (g *guard) signedByRoot(cert *ssh.Certificate) bool {
	signer := bytes.TrimSpace(ssh.MarshalAuthorizedKey(cert.SignatureKey))
	checker := ssh.CertChecker{
		SupportedCriticalOptions: []string{forceCommand, "source-address"},
		Clock:                    func() time.Time { return time.Unix(int64(cert.ValidAfter), 0) }, //nolint:gosec // CheckCert refuses an overflow.
	}
	return cert.CertType == ssh.UserCert && len(cert.ValidPrincipals) == 1 && checker.CheckCert(cert.ValidPrincipals[0], cert) == nil &&
		slices.ContainsFunc(g.State().GetRoots(), func(r *pb.Root) bool { return bytes.HasPrefix([]byte(r.GetText()), append(signer, ' ')) })
}
