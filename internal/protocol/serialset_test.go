package protocol_test

import (
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestASerialSetCoversSerialsPatternsAndBounds(t *testing.T) {
	var set protocol.SerialSet
	Equal(t, "an empty set has 1", set.Has("1"), false)
	for _, entry := range []string{"abc1", protocol.SerialPattern("12", 4), "7????", "<100", "<50"} {
		Equal(t, entry+" is new", set.Add(entry), true)
		Equal(t, entry+" is new the second time", set.Add(entry), false)
	}
	for serial, want := range map[string]bool{
		"abc1": true, "abc2": false,
		"1200": true, "12ff": true, "1300": false, "120": false, "12000": false,
		"70000": true, "7000": false,
		"9": true, "99": true, "100": false,
	} {
		Equal(t, "the set has "+serial, set.Has(serial), want)
	}
}

func TestParseSerial(t *testing.T) {
	for text, want := range map[string]string{
		"1234": "1234", "\t0x0AbC\n": "abc", "serial=00FF10": "ff10", "0a:1B:2c": "a1b2c",
	} {
		Equal(t, text, Must(protocol.ParseSerial(text))(t), want)
	}
	for _, text := range []string{"", "0", "12??", "<12", "-1", "1 2", "xyz"} {
		_, err := protocol.ParseSerial(text)
		FailsWith(t, err, ca.BadRequest, "is not a serial")
	}
}
