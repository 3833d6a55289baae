package testbed

import "testing"

func TestACleanupThatFailsStopsNoOther(t *testing.T) {
	status, cleaned, done := 0, false, make(chan struct{})
	go func() {
		defer close(done)
		status = Main(func(t TB) int {
			t.Cleanup(func() { cleaned = true })
			t.Cleanup(func() { t.Fatalf("this cleanup fails on purpose") })
			return 0
		})
	}()
	<-done
	Equal(t, "the other cleanup ran", cleaned, true)
	Equal(t, "status", status, 1)
}
