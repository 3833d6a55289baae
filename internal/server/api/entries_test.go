package api

import (
	"bytes"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func TestEveryKindOfEntryIsCounted(t *testing.T) {
	params := func(n int) proto.Message {
		request := &pb.IssueRequest{Params: map[string]string{}}
		for i := range n {
			request.Params[strconv.Itoa(i)] = "value"
		}
		return request
	}
	raw := func(parts ...[]byte) proto.Message {
		request := &pb.IssueRequest{}
		request.ProtoReflect().SetUnknown(bytes.Join(parts, nil))
		return request
	}
	const unknown, paramsField = 999, 6
	many := bytes.Repeat([]byte{1<<3 | byte(protowire.BytesType), 0}, 2*maxEntries) // Field 1, empty, again and again.
	for name, c := range map[string]struct {
		request proto.Message
		tooMany bool
	}{
		"a map at the limit":   {params(maxEntries), false},
		"a map past the limit": {params(maxEntries + 1), true},
		"a list":               {&pb.AddGuardRequest{Hosts: make([]string, maxEntries+1)}, true},
		"nested numbers":       {&pb.AcknowledgeRequest{Report: &pb.Report{Roots: make([]int32, maxEntries)}}, true},
		"one field repeated":   {raw(many), true},
		"inside a map entry": {
			raw(protowire.AppendTag(nil, paramsField, protowire.BytesType), protowire.AppendBytes(nil, many)), true,
		},
		"inside a group":               {raw(protowire.AppendTag(nil, unknown, protowire.StartGroupType), many), true},
		"bytes that look like entries": {&pb.ApplyPolicyRequest{Source: many}, false},
		"a field that is cut short":    {raw(many[:1]), false},
	} {
		count := countProtoEntries(Must(proto.Marshal(c.request))(t), c.request.ProtoReflect().Descriptor(), maxEntries)
		if tooMany := count > maxEntries; tooMany != c.tooMany {
			t.Errorf(
				"%s: counted %d entries against a limit of %d, want too many: %t",
				name,
				count,
				maxEntries,
				c.tooMany,
			)
		}
	}
}

func TestOnlyCommasOutsideJSONStringsAreEntries(t *testing.T) {
	commas := strings.Repeat("1,", maxEntries)
	for text, want := range map[string]bool{
		`{"roots": [` + commas + `1]}`:              true,
		`{"roots": [` + commas[2:] + `1]}`:          false,
		`{"why": "` + commas + `"}`:                 false,
		`{"why": "\"` + commas + `"}`:               false,
		`{"why": "\\", "roots": [` + commas + `1]}`: true,
	} {
		Equal(t, text[:24]+"... has too many", tooManyJSONEntries([]byte(text)), want)
	}
}
