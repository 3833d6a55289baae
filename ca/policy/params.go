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

// maxInt is the largest integer that every JSON reader represents exactly.
const maxInt = 1<<53 - 1

// A ParamType says how a parameter's text is read.
type ParamType string

// These are the types, by their names in CEL.
const (
	TypeString ParamType = "string"
	TypeInt    ParamType = "int"
	TypeDouble ParamType = "double"
	TypeBool   ParamType = "bool"
)

// A Param is a named value in a request, such as an amount, that a grant checks and can put in the credential.
type Param struct {
	// Name is the key under which the agent sends the value.
	Name string
	// Line is the parameter's line in the policy's source.
	Line int
	// Type says how the value's text is read.
	Type ParamType
	// Hint is added to a refusal, because the agent never sees the expressions.
	Hint string

	// Bind, unless nil, computes the value. Any value that the agent sends is then dropped.
	Bind Expression
	// Assert, unless nil, must return true for the value.
	Assert Expression
	// Pin means that the first value for which a credential is issued stays fixed for the rest of the session.
	Pin bool
}

// An Expression computes a value from the facts of a request. The policy's loader compiles each one from CEL, checks
// its type and bounds its cost.
type Expression func(*Facts) (any, error)

// Facts are what an expression may read.
type Facts struct {
	// Session is the session that asks.
	Session *Session
	// Destination is the name of the destination that the session asks for.
	Destination string
	// Params holds the earlier parameters for [Param.Bind], and all the parameters for [Param.Assert].
	Params Values
	// Value is the value that [Param.Assert] is to check.
	Value any
}

// A Session is what a policy may know of one run of an agent.
type Session struct {
	// ID identifies the session.
	ID string
	// Agent is the agent's name in the policy.
	Agent string
	// Anchors holds the facts that were set when the session started, which the agent cannot change.
	Anchors map[string]string
}

// A Value is a parameter's value after it has been parsed. Its JSON is a stored format.
type Value struct {
	// Name is the parameter's name.
	Name string `json:"name"`
	// Text is the canonical spelling of Typed.
	Text string `json:"text"`
	// Bound means that the policy computed the value, and the agent did not choose it.
	Bound bool `json:"bound,omitempty"`
	// Typed is a string, an int64, a float64 or a bool.
	Typed any `json:"-"`
}

// Values are the values of a grant's parameters, in the order of [Grant.Params].
type Values []Value

// Get returns the value of that name, or the zero Value.
func (list Values) Get(name string) Value {
	if i := slices.IndexFunc(list, func(v Value) bool { return v.Name == name }); i >= 0 {
		return list[i]
	}
	return Value{}
}

// parse reads the agent's text, or the result of an expression. Its error describes what a valid value is.
func (t ParamType) parse(given any) (typed any, text string, err error) {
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
		text = strings.ToLower(text)
		if text != "true" && text != "false" {
			return nil, "", errors.New("true or false")
		}
		return text == "true", text, nil
	default:
		if !isText || text == "" || len(text) > MaxValue || !printable(text) {
			return nil, "", fmt.Errorf("1 to %d bytes of printable text, on one line", MaxValue)
		}
		return given, text, nil
	}
}

// printable is false for text with an invisible character, which could make an approver mistake one value for another.
func printable(text string) bool {
	return utf8.ValidString(text) && !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) })
}

// resolveParams returns the values of the grant's parameters for a request. Every value is known before any
// assertion runs, so that an assertion can compare values.
func (g *Grant) resolveParams(in *Input) (Values, *Refusal) {
	if refusal := g.checkParamNames(in.Params); refusal != nil {
		return nil, refusal
	}
	if g.Params == nil {
		return nil, nil
	}
	facts := &Facts{Session: in.Session, Destination: in.Destination, Params: make(Values, 0, len(g.Params))}
	for _, p := range g.Params {
		value, refusal := p.resolve(in, facts)
		if refusal != nil {
			return nil, refusal
		}
		facts.Params = append(facts.Params, value)
	}
	for i, p := range g.Params {
		if p.Assert == nil {
			continue
		}
		value := facts.Params[i]
		facts.Value = value.Typed
		result, err := p.Assert(facts)
		if err != nil {
			return nil, p.expressionFailed(CheckAssertFailed, value.Text, err)
		}
		if result != true {
			return nil, p.refuse(CheckAssert, value.Text, "is outside what this session may ask for",
				"ask for another value, or tell whoever started the session")
		}
	}
	return facts.Params, nil
}

// checkParamNames refuses a request with a parameter that the grant does not have.
func (g *Grant) checkParamNames(proposed map[string]string) *Refusal {
	known := 0
	for _, p := range g.Params {
		if _, given := proposed[p.Name]; given {
			known++
		}
	}
	if known == len(proposed) {
		return nil
	}
	unknown := maps.Clone(proposed)
	var expected []string
	for _, p := range g.Params {
		delete(unknown, p.Name)
		if p.Bind == nil {
			expected = append(expected, p.Name)
		}
	}
	hint := "give none"
	if len(expected) > 0 {
		hint = "give these and no others: " + strings.Join(expected, ", ")
	}
	name := slices.Min(slices.Collect(maps.Keys(unknown)))
	return &Refusal{
		Check:        CheckUnknown,
		UnknownField: name,
		Value:        proposed[name],
		ToAgent:      ca.Errorf(ca.ParamRefused, "there is no parameter %.63q here", name).WithHint("%s", hint),
	}
}

// resolve computes the value of a bound parameter, or else parses the value that the agent sent.
func (p *Param) resolve(in *Input, facts *Facts) (Value, *Refusal) {
	proposed, given := in.Params[p.Name]
	if p.Bind != nil {
		result, err := p.Bind(facts)
		if err != nil {
			return Value{}, p.expressionFailed(CheckBindFailed, proposed, err)
		}
		typed, text, err := p.Type.parse(result)
		if err != nil {
			return Value{}, p.expressionFailed(CheckBindFailed, proposed, fmt.Errorf("what it gives is not %w", err))
		}
		return Value{Name: p.Name, Text: text, Bound: true, Typed: typed}, nil
	}
	if !given {
		return Value{}, p.refuse(CheckMissing, "", "is missing", "give it a value of type "+string(p.Type))
	}
	typed, text, err := p.Type.parse(proposed)
	if err != nil {
		return Value{}, p.refuse(CheckType, proposed, "is not a valid "+string(p.Type), "give "+err.Error())
	}
	return Value{Name: p.Name, Text: text, Typed: typed}, nil
}

// refuse returns a refusal whose message leaves the value out, because the value belongs in no log.
func (p *Param) refuse(check, value, problem, remedy string) *Refusal {
	if p.Hint != "" {
		remedy += "; the policy says: " + p.Hint
	}
	return &Refusal{
		Check:   check,
		line:    p.Line,
		Field:   p.Name,
		Value:   value,
		ToAgent: ca.Errorf(ca.ParamRefused, "the parameter %s %s", p.Name, problem).WithHint("%s", remedy),
	}
}

// expressionFailed returns the refusal for an expression that ended in an error. The error is kept from the agent and
// from the ledger, because it may quote the agent's value or what the policy compares that value with.
func (p *Param) expressionFailed(check, value string, err error) *Refusal {
	refusal := p.refuse(check, value, "cannot be checked in this session",
		"the session may lack an anchor that the rule needs; an operator sees why with `mayfly policy explain`")
	refusal.detail = err.Error()
	return refusal
}

// fillTemplates returns the grant's login and command for these values. No value can add a principal to the login,
// or a word or an option to the command.
func (g *Grant) fillTemplates(values Values) (login, command string, _ *Refusal) {
	refuse := func(name, check, problem, remedy string) *Refusal {
		p := g.Params[slices.IndexFunc(g.Params, func(p *Param) bool { return p.Name == name })]
		return p.refuse(check, values.Get(name).Text, problem, remedy)
	}
	login = g.Login.fill(func(name string) string { return values.Get(name).Text })
	if names := g.Login.Params(); len(names) > 0 && !protocol.ValidLogin(login) {
		// Blame the first value that is invalid by itself. If only their combination is, blame the first value.
		invalid := func(name string) bool { return !protocol.ValidLogin(values.Get(name).Text) }
		blamed := names[max(0, slices.IndexFunc(names, invalid))]
		return "", "", refuse(blamed, CheckLogin, "cannot be part of a login",
			"a login is up to 63 letters, digits, _ . @ and -, and does not start with -")
	}
	for _, name := range g.Command.Params() {
		if strings.HasPrefix(values.Get(name).Text, "-") {
			return "", "", refuse(name, CheckCommand, "cannot be part of a command",
				"give a value that does not start with -")
		}
	}
	return login, g.Command.fill(func(name string) string { return shellWord(values.Get(name).Text) }), nil
}
