package cli

import (
	"errors"
	"net"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/mayfly-ca/mayfly/internal/plumbing/duration"
	"github.com/mayfly-ca/mayfly/internal/show"
)

// durationFlag is a positive length of time that may be given in days.
type durationFlag time.Duration

func (d *durationFlag) Type() string { return "duration" }

func (d *durationFlag) String() string {
	if *d == 0 {
		return ""
	}
	return duration.Format(time.Duration(*d))
}

func (d *durationFlag) Set(s string) error {
	parsed, err := duration.Parse(s)
	if err == nil && parsed <= 0 {
		err = errors.New("it must be more than zero")
	}
	*d = durationFlag(parsed)
	return err
}

// completeWith has the shell complete a flag's value from a fixed list of words.
func completeWith(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func requireFlags(cmd *cobra.Command, flags ...string) {
	for _, flag := range flags {
		_ = cmd.MarkFlagRequired(flag)
	}
}

// timeFlag is a time, given either as a date or as how long ago it was.
type timeFlag struct{ to **timestamppb.Timestamp }

func (f timeFlag) Type() string   { return "time" }
func (f timeFlag) String() string { return show.Time(*f.to) }

func (f timeFlag) Set(s string) error {
	t, err := duration.Moment(s, time.Now())
	*f.to = timestamppb.New(t)
	return err
}

// keyValues reads a flag that was given as KEY=VALUE, any number of times.
func keyValues(flag string, words []string) (map[string]string, error) {
	values := map[string]string{}
	for _, w := range words {
		key, value, ok := strings.Cut(w, "=")
		if !ok {
			return nil, usagef("--%s takes KEY=VALUE, and %q has no =", flag, w)
		}
		if _, twice := values[key]; twice {
			return nil, usagef("--%s %q is given twice; keep one", flag, key)
		}
		values[key] = value
	}
	return values, nil
}

var pinForm = regexp.MustCompile(`^sha256:[0-9a-f]{64}$`)

// serverFlags say where the CA is and how to recognise it.
type serverFlags struct {
	address string
	pins    []string
}

// add adds the flags to cmd, and sets its PreRunE to normalise and check them.
func (s *serverFlags) add(cmd *cobra.Command) {
	cmd.Flags().StringVar(&s.address, "address", "",
		"the CA's `HOST:PORT`, or the addresses of its replicas separated by commas")
	cmd.Flags().StringSliceVar(&s.pins, "pin", nil, "a fingerprint of the CA's root, `sha256:HEX`")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		s.address = strings.ReplaceAll(s.address, " ", "")
		for address := range strings.SplitSeq(s.address, ",") {
			if _, _, err := net.SplitHostPort(address); s.address != "" && err != nil {
				return usagef("--address must be HOST:PORT, or several with commas between")
			}
		}
		for i, pin := range s.pins {
			s.pins[i] = strings.ToLower(strings.TrimSpace(pin))
			if !pinForm.MatchString(s.pins[i]) {
				return usagef("--pin must be sha256: and 64 hex digits, as an operator's `mayfly status` shows it")
			}
		}
		return nil
	}
}

// checkToken refuses an OIDC token that comes without --address. Every JWT starts with "eyJ".
func (s *serverFlags) checkToken(token string) error {
	if s.address == "" && strings.HasPrefix(strings.TrimSpace(token), "eyJ") {
		return usagef("this is an OIDC token, which does not say where the CA is; add --address and --pin")
	}
	return nil
}
