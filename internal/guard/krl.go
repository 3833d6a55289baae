package guard

import (
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/protocol"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// These values are from OpenSSH's PROTOCOL.krl, which defines the key revocation list (KRL).
const (
	krlMagic        = 0x5353484b524c0a00
	krlCertificates = 1
	krlSerialList   = 0x20
	krlSerialRange  = 0x21
)

// revocationListLoop keeps sshd's revocation list current until ctx ends. sshd reads the list at each login,
// and refuses every key if the file is missing or truncated.
func (g *guard) revocationListLoop(ctx context.Context) {
	for {
		s := g.State()
		wait := protocol.ReportEvery
		list, err := revocationList(s.Feed)
		if err == nil {
			_, err = writeIfChanged(g.Revoked, list, 0o644)
		}
		if err != nil {
			g.log.ErrorContext(ctx, "cannot write the revocation list", "cause", err)
			problem := fmt.Sprintf("the guard cannot write %s, so revoked certificates may log in: %v", g.Revoked, err)
			g.Report(func(r *pb.Report) { r.RevocationProblem = strings.ToValidUTF8(problem, "?") })
			wait = retryEvery
		} else {
			g.Report(func(r *pb.Report) {
				r.Revision = s.GetRevision()
				r.RevocationProblem = ""
			})
		}
		if !awaitNewState(ctx, s, wait) {
			return
		}
	}
}

// revocationList returns the feed's revocations as a KRL. With nothing revoked, the KRL is only a header.
func revocationList(feed *pb.Feed) ([]byte, error) {
	list := ssh.Marshal(struct {
		Magic                uint64
		Format               uint32
		Version, Date, Flags uint64
		Reserved, Comment    string
	}{Magic: krlMagic, Format: 1, Comment: "mayfly " + feed.GetDestination().GetName()})

	var (
		single []uint64
		ranges []byte
		floor  uint64 // every serial below this one is revoked
	)
	for _, entry := range feed.GetRevoked() {
		digits, isFloor := strings.CutPrefix(entry, protocol.AllBelow)
		first, firstErr := strconv.ParseUint(strings.ReplaceAll(digits, protocol.AnyDigit, "0"), 10, 64)
		last, lastErr := strconv.ParseUint(strings.ReplaceAll(digits, protocol.AnyDigit, "9"), 10, 64)
		switch {
		case firstErr != nil || lastErr != nil || first == 0:
			// No SSH certificate has such a serial. The entry is from an earlier destination with the same name.
		case isFloor:
			floor = max(floor, first)
		case first == last:
			single = append(single, first)
		default:
			ranges = append(ranges, serialRange(first, last)...)
		}
	}
	// This section applies to certificates of any root, so it holds even while the roots file is newer or older than
	// the list. It would revoke a certificate of another CA only if 12 or more digits of the serial matched.
	if sections := slices.Concat(ranges, serialList(single)); len(sections) > 0 {
		list = append(list, certificatesOf(nil, sections)...)
	}
	if floor <= 1 {
		return list, nil
	}
	// A range of all low serials would also revoke certificates of another CA, so these sections name each root.
	for _, r := range feed.GetRoots() {
		root, _, _, _, err := ssh.ParseAuthorizedKey([]byte(r.GetText()))
		if err != nil {
			return nil, err
		}
		list = append(list, certificatesOf(root.Marshal(), serialRange(1, floor-1))...)
	}
	return list, nil
}

func krlSection(kind byte, data []byte) []byte {
	return ssh.Marshal(struct {
		Type byte
		Data []byte
	}{kind, data})
}

// certificatesOf returns a section that revokes certificates of one root.
// root is the root's key in wire format, or nil for any root.
func certificatesOf(root, sections []byte) []byte {
	return krlSection(krlCertificates, append(ssh.Marshal(struct{ Root, Reserved []byte }{Root: root}), sections...))
}

func serialRange(first, last uint64) []byte {
	return krlSection(krlSerialRange, ssh.Marshal(struct{ First, Last uint64 }{first, last}))
}

func serialList(serials []uint64) []byte {
	if len(serials) == 0 {
		return nil
	}
	slices.Sort(serials)
	var data []byte
	for _, serial := range serials {
		data = binary.BigEndian.AppendUint64(data, serial)
	}
	return krlSection(krlSerialList, data)
}
