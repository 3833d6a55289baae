package policy

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/protocol"
)

// The bounds on what an agent proposes.
const (
	MaxParams = 32
	MaxValue  = 1024 // bytes of a parameter, or of a reason

	// maxInt is the largest that every reader of JSON gets right.
	maxInt = 1<<53 - 1
)

// A ParamType says how a parameter's text is read.
type ParamType string

// The types, by their names in CEL.
const (
	TypeString ParamType = "string"
	TypeInt    ParamType = "int"
	TypeDouble ParamType = "double"
	TypeBool   ParamType = "bool"
)

// A Param is a value that a grant lets into a credential.
type Param struct {
	Name string
	Line int
	Type ParamType
	Hint string // for the agent, which never sees the expressions

	Bind   Expression // unless nil it gives the value, and the agent's is dropped
	Assert Expression // unless nil it must give true
	Pin    bool       // the first value that is issued stays for the session
}

// An Expression was compiled and checked when the policy was loaded, and has a bounded cost.
type Expression func(*Facts) (any, error)

// Facts are what an expression may read.
type Facts struct {
	Session     *Session
	Destination string
	Params      Values
	Value       any // for an assertion
}

// Session is what a policy may know of a session.
type Session struct {
	ID, Agent string
	Anchors   map[string]string
}

// A Value is a parameter that has been read. Its JSON is the stored form.
type Value struct {
	Name  string `json:"name"`
	Text  string `json:"text"` // the one spelling of Typed
	Bound bool   `json:"bound,omitempty"`
	Typed any    `json:"-"`
}

// Values are a grant's parameters, in its order.
type Values []Value

// Get returns the value of that name, or the zero Value.
func (list Values) Get(name string) Value {
	if i := slices.IndexFunc(list, func(v Value) bool { return v.Name == name }); i >= 0 {
		return list[i]
	}
	return Value{}
}

// read takes an agent's text, or what an expression gave.
func (t ParamType) read(given any) (typed any, text string, err error) {
	text, isText := given.(string)
	if !isText {
		text = fmt.Sprint(given)
	}
	switch t {
	case TypeInt:
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n > maxInt || n < -maxInt {
			return nil, "", errors.New("a whole number in decimal digits, below 2^53")
		}
		return n, strconv.FormatInt(n, 10), nil
	case TypeDouble:
		f, err := strconv.ParseFloat(text, 64)
		if err != nil || strings.Trim(text, "0123456789+-.eE") != "" || math.Abs(f) > maxInt {
			return nil, "", errors.New("a decimal number such as 12.5, below 2^53")
		}
		return f, strconv.FormatFloat(f, 'f', -1, 64), nil
	case TypeBool:
		if text = strings.ToLower(text); text != "true" && text != "false" {
			return nil, "", errors.New("true or false")
		}
		return text == "true", text, nil
	default:
		// What cannot be seen could make an approver read one value for another.
		if !isText || text == "" || len(text) > MaxValue || !utf8.ValidString(text) || strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			return nil, "", fmt.Errorf("1 to %d bytes of printable text, on one line", MaxValue)
		}
		return given, text, nil
	}
}

// values turns what the agent proposed into what the grant allows. Every value
// is known before any is asserted, so that an assertion can compare them.
func (g *Grant) values(q *Input) (Values, *Refusal) {
	if o := g.checkNames(q.Params); o != nil || g.Params == nil {
		return nil, o
	}
	facts := &Facts{Session: q.Session, Destination: q.Destination, Params: make(Values, 0, len(g.Params))}
	for _, p := range g.Params {
		v, o := p.value(q, facts)
		if o != nil {
			return nil, o
		}
		facts.Params = append(facts.Params, v)
	}
	for i, p := range g.Params {
		if p.Assert == nil {
			continue
		}
		facts.Value = facts.Params[i].Typed
		switch holds, err := p.Assert(facts); {
		case err != nil:
			return nil, p.failed("assert", facts.Params[i].Text, err)
		case holds != true:
			return nil, p.refuse("assert", facts.Params[i].Text, "is outside what this session may ask for", "ask for another value, or tell whoever started the session")
		}
	}
	return facts.Params, nil
}

func (g *Grant) checkNames(proposed map[string]string) *Refusal {
	known := 0
	for _, p := range g.Params {
		if _, given := proposed[p.Name]; given {
			known++
		}
	}
	if known == len(proposed) {
		return nil
	}
	unknown, names := maps.Clone(proposed), []string{}
	for _, p := range g.Params {
		delete(unknown, p.Name)
		if p.Bind == nil {
			names = append(names, p.Name)
		}
	}
	name := slices.Min(slices.Collect(maps.Keys(unknown)))
	o := &Refusal{Check: "unknown", UnknownField: name, Value: proposed[name], ToAgent: ca.Errorf(ca.ParamRefused, "there is no parameter %.63q here", name).WithHint("give none")}
	if len(names) > 0 {
		o.ToAgent.Hint = "give these and no others: " + strings.Join(names, ", ")
	}
	return o
}

func (p *Param) value(q *Input, facts *Facts) (v Value, _ *Refusal) {
	var err error
	if v.Name, v.Bound = p.Name, p.Bind != nil; v.Bound {
		var bound any
		if bound, err = p.Bind(facts); err != nil {
			return v, p.failed("bind", q.Params[p.Name], err)
		}
		if v.Typed, v.Text, err = p.Type.read(bound); err != nil {
			return v, p.failed("bind", q.Params[p.Name], fmt.Errorf("what it gives is not %w", err))
		}
		return v, nil
	}
	text, given := q.Params[p.Name]
	if !given {
		return v, p.refuse("missing", "", "is missing", "give it a value of type "+string(p.Type))
	}
	if v.Typed, v.Text, err = p.Type.read(text); err != nil {
		return v, p.refuse("type", text, "is not a valid "+string(p.Type), "give "+err.Error())
	}
	return v, nil
}

// refuse words a refusal without the value, which belongs in no log.
func (p *Param) refuse(check, value, problem, remedy string) *Refusal {
	if p.Hint != "" {
		remedy += "; the policy says: " + p.Hint
	}
	return &Refusal{Check: check, line: p.Line, Field: p.Name, Value: value, ToAgent: ca.Errorf(ca.ParamRefused, "the parameter %s %s", p.Name, problem).WithHint("%s", remedy)}
}

// failed keeps the expression's own error from the agent and the ledger: it may quote either side.
func (p *Param) failed(check, value string, err error) *Refusal {
	o := p.refuse(check+"-failed", value, "cannot be checked in this session", "the session may lack an anchor that the rule needs; an operator sees why with `mayfly policy explain`")
	o.detail = err.Error()
	return o
}

// fill returns the grant's login and command for these values. No value can add
// a principal, a word or an option.
func (g *Grant) fill(values Values) (login, command string, _ *Refusal) {
	unfit := func(name, check, remedy string) *Refusal {
		p := g.Params[slices.IndexFunc(g.Params, func(p *Param) bool { return p.Name == name })]
		return p.refuse(check, values.Get(name).Text, "cannot be part of a "+check, remedy)
	}
	login = g.Login.fill(func(name string) string { return values.Get(name).Text })
	if names := g.Login.Params(); len(names) > 0 && !protocol.ValidLogin(login) {
		culprit := names[max(0, slices.IndexFunc(names, func(name string) bool { return !protocol.ValidLogin(values.Get(name).Text) }))]
		return "", "", unfit(culprit, "login", "a login is up to 63 letters, digits, _ . @ and -, and does not start with -")
	}
	for _, name := range g.Command.Params() {
		if strings.HasPrefix(values.Get(name).Text, "-") {
			return "", "", unfit(name, "command", "give a value that does not start with -")
		}
	}
	return login, g.Command.fill(func(name string) string { return shellWord(values.Get(name).Text) }), nil
}
