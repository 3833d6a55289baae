package testbed

// SkipUnless skips the test if the machine lacks something that it needs. In CI that is a failure.
func SkipUnless(t TB, available bool, why string) {
	t.Helper()
	if !available {
		skip(t, why)
	}
}
