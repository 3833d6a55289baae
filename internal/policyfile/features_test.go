package policyfile

import (
	"slices"
	"strings"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/plumbing/yamlfile"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// A new key or word fails this test until it is in both Features and the example. Once the example has the key,
// the loader reads what is under it, so the keys there cannot be missed either.
func TestFeaturesListsAllThatTheLoaderAccepts(t *testing.T) {
	source := []byte(Read(t, "testdata/every-feature.yaml"))
	file, top, err := yamlfile.Parse("every-feature.yaml", source)
	Check(t, err)
	files := map[string]string{"ca.pem": Read(t, NewServerCert(t, Dir(t)).CertFile)}
	Must(newLoader(source, Options{ReadFile: Sent(files)}).load(file, top))(t)

	for _, feature := range file.AcceptedFeatures() {
		if !slices.Contains(Features(), feature) {
			t.Errorf("the loader accepts %s; add it to Features", feature)
		}
	}
	for _, feature := range Features() {
		if !slices.Contains(file.UsedFeatures(), feature) {
			t.Errorf("Features has %s; use it in testdata/every-feature.yaml", feature)
		}
	}
	Equal(t, "Features, which is sorted", strings.Join(Features(), " "), strings.Join(file.UsedFeatures(), " "))
}

func TestAPolicyHasOnlyTheFeaturesThatItUses(t *testing.T) {
	source := []byte(`
destinations: {crm: {kind: JWT, audience: a}}
agents: {bot: }
grants:
  - {name: a, who: bot, what: crm, when: {days: Mon}, params: {quota: {pin: true}}, how: &how {quota: 3}}
  - {name: b, who: [bot], what: [crm], how: *how}`)
	want := "agents destinations destinations.audience destinations.kind destinations.kind=jwt grants grants.how " +
		"grants.how.quota grants.name grants.params grants.params.pin grants.what grants.when grants.when.days " +
		"grants.when.days=mon grants.who"
	Equal(t, "when it is applied", strings.Join(Must(Parse("p.yaml", source, Options{}))(t).Features, " "), want)
	Equal(t, "when it is stored", strings.Join(Must(Stored(source, nil))(t).Features, " "), want)
}
