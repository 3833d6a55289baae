package engine

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca/policy"
	"github.com/mayfly-ca/mayfly/internal/ledger"
)

// addRedacted adds a hash and a mask of a value that the policy did not allow, since the value itself may be a secret.
// The hash shows an auditor that two values are equal. It is keyed, so that a reader of an export cannot guess values.
func (c *CA) addRedacted(r *ledger.Record, prefix, value string) {
	if value == "" {
		return
	}
	mac := hmac.New(sha256.New, c.checkpointKey.Secret)
	mac.Write([]byte(value))
	r.AddDetails(prefix+"hash", hex.EncodeToString(mac.Sum(nil)[:16]), prefix+"masked", mask(value))
}

// mask keeps a value's length. If the value is long enough, it also keeps a letter or digit at either end.
func mask(value string) string {
	n := utf8.RuneCountInString(value)
	end := func(i, least int) string {
		if n >= least && value[i] < utf8.RuneSelf && unicode.In(rune(value[i]), unicode.Letter, unicode.Digit) {
			return value[i : i+1]
		}
		return "*"
	}
	switch {
	case n < 2:
		return "*"
	case n > 32:
		return end(0, 4) + "***(" + strconv.Itoa(n) + ")***" + end(len(value)-1, 8)
	default:
		return end(0, 4) + strings.Repeat("*", n-2) + end(len(value)-1, 8)
	}
}

// addOverridden adds each value that the agent proposed for a parameter which the grant binds to another value.
func (c *CA) addOverridden(record *ledger.Record, r *policy.Evaluation) {
	if r.Grant == nil {
		return
	}
	for _, p := range r.Grant.Params {
		proposed := r.Params[p.Name]
		if p.Bind != nil && (r.Values == nil || proposed != r.Values.Get(p.Name).Text) {
			c.addRedacted(record, "dropped."+p.Name+".", proposed)
		}
	}
}

// addRefusal adds which rule refused and why. The agent's own reason is left out, since it may repeat the value.
func (c *CA) addRefusal(r *ledger.Record, o *policy.Refusal) {
	if o.Rule != nil {
		r.Rule = o.Rule.Name
	}
	r.AddDetails("check", o.Check, "field", o.Field)
	c.addRedacted(r, "field.", o.UnknownField)
	c.addRedacted(r, "value.", o.Value)
}

// addAllowed adds the reason and the parameters of a request that the policy allows.
func addAllowed(record *ledger.Record, r *policy.Evaluation) {
	record.AddDetails("why", r.Why)
	for _, v := range r.Values {
		record.AddDetails("param."+v.Name, v.Text)
	}
}
