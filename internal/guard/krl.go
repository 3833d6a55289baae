package guard

import (
	"context"
	"encoding/binary"
	"slices"
	"strconv"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// From OpenSSH's PROTOCOL.krl.
const (
	krlMagic        = 0x5353484b524c0a00
	krlCertificates = 1
	krlSerialList   = 0x20
)

// keepRevocations keeps sshd's revocation list. sshd reads it at each login,
// and refuses everyone if it is missing or cut short.
func (g *guard) keepRevocations(ctx context.Context) error {
	for {
		s, next := g.State(), ca.ReportEvery
		list, err := revocationList(s)
		if err == nil {
			_, err = update(g.Revoked, list, 0o644)
		}
		if err != nil {
			g.log.ErrorContext(ctx, "cannot write the revocation list", "cause", err)
			next = retryEvery
		} else {
			g.Report(func(r *pb.Report) { r.Revision = s.GetRevision() })
		}
		if !sleep(ctx, next, s.Replaced) {
			return nil
		}
	}
}

// revocationList returns a KRL, which with nothing revoked is its header.
func revocationList(s *client.State) ([]byte, error) {
	list := ssh.Marshal(struct {
		Magic                uint64
		Format               uint32
		Version, Date, Flags uint64
		Reserved, Comment    string
	}{Magic: krlMagic, Format: 1, Comment: "mayfly " + s.GetDestination().GetName()})

	numbers := make([]uint64, len(s.GetRevoked()))
	for i, serial := range s.GetRevoked() {
		var err error
		if numbers[i], err = strconv.ParseUint(serial, 10, 64); err != nil {
			return nil, err
		}
	}
	if len(numbers) == 0 {
		return list, nil
	}
	slices.Sort(numbers)
	var serials []byte
	for _, n := range numbers {
		serials = binary.BigEndian.AppendUint64(serials, n)
	}
	// One section for any root, so that it is right whichever file sshd reads
	// first. Another CA's certificate would have to match 64 random bits.
	section := ssh.Marshal(struct {
		AnyRoot, Reserved string
		Type              byte
		Serials           []byte
	}{Type: krlSerialList, Serials: serials})
	return append(list, ssh.Marshal(struct {
		Type byte
		Data []byte
	}{krlCertificates, section})...), nil
}
