package testbed

// SkipUnless skips the test if the machine lacks something that the test needs. In CI the test fails instead.
func SkipUnless(t TB, available bool, why string) {
	t.Helper()
	if !available {
		skip(t, why)
	}
}
