package ca

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"strconv"
	"strings"
	"unicode/utf8"
)

// noteEvidence adds to r what an auditor may know of a value that was not let
// through. The hash shows two to be the same. It is keyed, or the reader of an
// export could try every amount and every address.
func (c *CA) noteEvidence(r *Record, prefix, value string) {
	if value == "" {
		return
	}
	mac := hmac.New(sha256.New, c.seal.Secret)
	mac.Write([]byte(value))
	r.note(prefix+"hash", hex.EncodeToString(mac.Sum(nil)[:16]), prefix+"masked", mask(value))
}

// mask keeps a value's length and, of one that is long enough, a letter or digit at either end.
func mask(value string) string {
	n := utf8.RuneCountInString(value)
	end := func(i, least int) string {
		if n >= least && strings.IndexByte(lower+upper+digits, value[i]) >= 0 {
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

// noteOverwritten keeps evidence of each value that the agent tried to put in a bound one's place.
func (c *CA) noteOverwritten(record *Record, r *ruling) {
	if r.grant == nil {
		return
	}
	for _, p := range r.grant.Params {
		if proposed := r.Params[p.Name]; p.Bind != nil && (r.values == nil || proposed != r.values.Get(p.Name).Text) {
			c.noteEvidence(record, "dropped."+p.Name+".", proposed)
		}
	}
}

// noteObjection adds which rule refused and why. The agent's reason stays out, as it may repeat the value.
func (c *CA) noteObjection(r *Record, o *objection) {
	if o.rule != nil {
		r.Rule = o.rule.Name
	}
	r.note("check", o.check, "field", o.field)
	c.noteEvidence(r, "field.", o.stray)
	c.noteEvidence(r, "value.", o.value)
}

// noteAllowed adds what the policy let through.
func noteAllowed(record *Record, r *ruling) {
	record.note("why", r.Why)
	for _, v := range r.values {
		record.note("param."+v.Name, v.Text)
	}
}
