package engine

import (
	"sync"
	"time"
)

// A callerCache holds the enrolled keys that have called, and the series that their serials come from.
// It is handed from snapshot to snapshot until ResetVersion changes. The end of a session removes only that session.
type callerCache struct {
	mu       sync.RWMutex
	revision int64 // the RevocationVersion up to which changed sessions have been removed
	byKey    map[string]*enrolled
	keyOf    map[string]string // by session id

	series seriesPool
}

func (c *callerCache) get(key string) *enrolled {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.byKey[key]
}

// put caches an entry that was read from the store at the given revision or later, and returns the entry to use.
// If the cache has since moved to a later revision, it caches nothing, because the entry may have missed its removal.
func (c *callerCache) put(revision int64, key string, e *enrolled) *enrolled {
	c.mu.Lock()
	defer c.mu.Unlock()
	if revision != c.revision {
		return e
	}
	if first := c.byKey[key]; first != nil {
		return first
	}
	if c.byKey == nil {
		c.byKey = map[string]*enrolled{}
		c.keyOf = map[string]string{}
	}
	if e.session != nil {
		c.remove(e.session.ID)
		c.keyOf[e.session.ID] = key
	}
	c.byKey[key] = e
	return e
}

// advance removes the sessions that changed up to a revision.
func (c *callerCache) advance(revision int64, sessions []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range sessions {
		c.remove(id)
	}
	c.revision = revision
}

func (c *callerCache) deleteExpired(now time.Time) {
	var expired []string
	c.mu.RLock()
	for _, e := range c.byKey {
		if e.session != nil && e.session.checkActive(now) != nil {
			expired = append(expired, e.session.ID)
		}
	}
	c.mu.RUnlock()

	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range expired {
		c.remove(id)
	}
}

// remove needs mu to be held.
func (c *callerCache) remove(session string) {
	delete(c.byKey, c.keyOf[session])
	delete(c.keyOf, session)
}
