// Package syncmap is [sync.Map] with typed keys and values.
package syncmap

import "sync"

// A Map is a [sync.Map] from K to V. The zero Map is empty and ready for use.
type Map[K comparable, V any] struct{ untyped sync.Map }

// Load returns the key's value, and whether it has one.
func (m *Map[K, V]) Load(key K) (V, bool) { return typed[V](m.untyped.Load(key)) }

// Store sets the key's value.
func (m *Map[K, V]) Store(key K, value V) { m.untyped.Store(key, value) }

// LoadOrStore returns the key's value and true if it has one. Otherwise it stores and returns the given value.
func (m *Map[K, V]) LoadOrStore(key K, value V) (V, bool) {
	return typed[V](m.untyped.LoadOrStore(key, value))
}

// LoadAndDelete removes the key, and returns the value that it had.
func (m *Map[K, V]) LoadAndDelete(key K) (V, bool) { return typed[V](m.untyped.LoadAndDelete(key)) }

// Delete removes the key.
func (m *Map[K, V]) Delete(key K) { m.untyped.Delete(key) }

// All is an iterator over the entries, which may be changed meanwhile.
func (m *Map[K, V]) All(yield func(K, V) bool) {
	m.untyped.Range(func(key, value any) bool {
		k, _ := key.(K)
		v, _ := value.(V)
		return yield(k, v)
	})
}

func typed[V any](value any, found bool) (V, bool) {
	v, _ := value.(V)
	return v, found
}
