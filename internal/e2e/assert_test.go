package e2e

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"testing"
)

// lacks ends the test if text has any of the phrases.
func lacks(t *testing.T, what, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(text, phrase) {
			t.Fatalf("%s must not have %q:\n%s", what, phrase, text)
		}
	}
}

// differs ends the test if got is the unwanted value.
func differs[T comparable](t *testing.T, what string, got, unwanted T) {
	t.Helper()
	if got == unwanted {
		t.Fatalf("%s: got %v, want anything else", what, got)
	}
}

func atLeast[T cmp.Ordered](t *testing.T, what string, got, least T) {
	t.Helper()
	if got < least {
		t.Fatalf("%s: got %v, want at least %v", what, got, least)
	}
}

func atMost[T cmp.Ordered](t *testing.T, what string, got, most T) {
	t.Helper()
	if got > most {
		t.Fatalf("%s: got %v, want at most %v", what, got, most)
	}
}

func equalSlices[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func equalMaps[M ~map[K]V, K, V comparable](t *testing.T, what string, got, want M) {
	t.Helper()
	if !maps.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// replaced returns text with every occurrence of before changed to after. It ends the test if there is none,
// because the test would otherwise go on with a configuration that it did not intend.
func replaced(t *testing.T, text, before, after string) string {
	t.Helper()
	if !strings.Contains(text, before) {
		t.Fatalf("there is no %q to replace in:\n%s", before, text)
	}
	return strings.ReplaceAll(text, before, after)
}
