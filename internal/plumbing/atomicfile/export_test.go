package atomicfile

import "errors"

// ErrInjected is the failure of a step that a test chose.
var ErrInjected = errors.New("injected failure")

// WriteSetFailing is WriteSet with step n failing, after it has taken effect if applied is set.
// With n past the last step, the write succeeds.
func WriteSetFailing(dir, set string, n int, applied bool, files ...File) error {
	w, err := openSet(dir, set)
	if err != nil {
		return err
	}
	defer w.root.Close()
	steps := w.plan(files)
	if n < len(steps) {
		do := steps[n].do
		steps[n].do = func() error {
			if applied {
				return errors.Join(ErrInjected, do())
			}
			return ErrInjected
		}
	}
	return runSteps(steps)
}
