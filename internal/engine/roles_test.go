package engine_test

import (
	"reflect"
	"slices"
	"testing"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/engine"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// The methods are found by reflection, so a new one that forgets its check fails here.
func TestEachMethodChecksItsCallersRole(t *testing.T) {
	t.Parallel()
	forAgents := []string{"Issue", "Destinations", "Watch"}
	f := newFixture(t, basePolicy)
	bot := f.agent("bot", 0)
	var asAgent *engine.Caller
	Check(t, f.As(t.Context(), engine.Proof{Key: bot.key.Fingerprint()}, func(caller *engine.Caller) error {
		asAgent = caller
		return nil
	}))
	checked := 0
	for method, call := range reflect.ValueOf(f.CA).Methods() {
		signature := call.Type()
		if signature.NumIn() < 2 || signature.In(1) != reflect.TypeOf(asAgent) || method.Name == "Forbid" {
			continue
		}
		wrong := asAgent
		if slices.Contains(forAgents, method.Name) {
			wrong = f.admin()
		}
		args := []reflect.Value{reflect.ValueOf(t.Context()), reflect.ValueOf(wrong)}
		for i := 2; i < signature.NumIn(); i++ {
			args = append(args, reflect.Zero(signature.In(i)))
		}
		results := call.Call(args)
		err, _ := results[len(results)-1].Interface().(error)
		FailsWith(t, err, ca.Forbidden, "may not call "+method.Name)
		checked++
	}
	if checked < 30 {
		t.Errorf("only %d methods take a caller", checked)
	}
}
