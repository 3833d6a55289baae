package api

import (
	"bytes"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/policy"
)

// maxEntries bounds the fields, list elements and map entries of a request, at all depths together.
// Decoding costs far more for each entry than for each byte, so entries are counted before decoding.
const maxEntries = 10_000

func errTooManyEntries() error {
	return ca.Errorf(ca.BadRequest, "the request has more than %d entries in its lists and maps", maxEntries).
		WithHint("send fewer; a credential takes at most %d parameters, and a session %d anchors",
			policy.MaxParams, policy.MaxAnchors)
}

// countProtoEntries counts the entries of an encoded message, and stops soon after limit.
// It also stops at a malformed field, which the decoder will report.
func countProtoEntries(data []byte, message protoreflect.MessageDescriptor, limit int) int {
	count := 0
	for len(data) > 0 && count <= limit {
		number, wireType, size := protowire.ConsumeTag(data)
		if size < 0 {
			break
		}
		data = data[size:]
		count++
		if wireType == protowire.StartGroupType || wireType == protowire.EndGroupType {
			continue // The fields of a group follow directly, and count like any others.
		}
		size = protowire.ConsumeFieldValue(number, wireType, data)
		if size < 0 {
			break
		}
		if field := message.Fields().ByNumber(number); field != nil && wireType == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(data)
			count += countNestedEntries(value, field, limit-count)
		}
		data = data[size:]
	}
	return count
}

// countNestedEntries counts what lies inside a length-delimited value.
func countNestedEntries(value []byte, field protoreflect.FieldDescriptor, limit int) int {
	switch {
	case field.IsMap():
		const keyAndValue = 2 // The entry that they make up has been counted.
		return max(0, countProtoEntries(value, field.Message(), limit+keyAndValue)-keyAndValue)
	case field.Message() != nil:
		return countProtoEntries(value, field.Message(), limit)
	case field.Kind() == protoreflect.StringKind, field.Kind() == protoreflect.BytesKind:
		return 0
	default:
		return len(value) // These are packed numbers, and each takes a byte or more.
	}
}

// tooManyJSONEntries counts the commas outside strings, because each such comma starts another entry.
func tooManyJSONEntries(text []byte) bool {
	if bytes.Count(text, []byte{','}) < maxEntries {
		return false
	}
	commas, inString := 0, false
	for i := 0; i < len(text) && commas < maxEntries; i++ {
		switch {
		case text[i] == '\\':
			i++
		case text[i] == '"':
			inString = !inString
		case text[i] == ',' && !inString:
			commas++
		}
	}
	return commas >= maxEntries
}
