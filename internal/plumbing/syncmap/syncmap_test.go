package syncmap_test

import (
	"fmt"
	"maps"
	"testing"

	"github.com/mayfly-ca/mayfly/internal/plumbing/syncmap"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

func TestMap(t *testing.T) {
	var m syncmap.Map[string, int]
	Equal(t, "Load from an empty map", fmt.Sprint(m.Load("a")), "0 false")
	m.Store("a", 1)
	Equal(t, "Load", fmt.Sprint(m.Load("a")), "1 true")
	Equal(t, "LoadOrStore of an old key", fmt.Sprint(m.LoadOrStore("a", 9)), "1 true")
	Equal(t, "LoadOrStore of a new key", fmt.Sprint(m.LoadOrStore("b", 2)), "2 false")
	Equal(t, "All", fmt.Sprint(maps.Collect(m.All)), "map[a:1 b:2]")
	Equal(t, "LoadAndDelete", fmt.Sprint(m.LoadAndDelete("a")), "1 true")
	Equal(t, "LoadAndDelete again", fmt.Sprint(m.LoadAndDelete("a")), "0 false")
	m.Delete("b")
	Equal(t, "All after deleting", fmt.Sprint(maps.Collect(m.All)), "map[]")
}

func TestANilInterfaceCanBeStored(t *testing.T) {
	var m syncmap.Map[string, error]
	m.Store("a", nil)
	Equal(t, "Load", fmt.Sprint(m.Load("a")), "<nil> true")
}
