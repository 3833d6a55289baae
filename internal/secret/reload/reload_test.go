package reload_test

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/internal/secret"
	"github.com/mayfly-ca/mayfly/internal/secret/reload"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// numberIn describes a secret that is a number in a file.
func numberIn(file string, overlap time.Duration) reload.Config[int] {
	return reload.Config[int]{
		Owner:   "the test",
		Source:  reload.Source{Local: secret.Source{File: file}},
		Overlap: overlap,
		Parse: func(text string) (int, error) {
			n, err := strconv.Atoi(text)
			if err != nil {
				return 0, errors.New("this is not a number")
			}
			return n, nil
		},
	}
}

func validValues(s *reload.Secret[int]) string {
	var values []int
	for _, v := range s.Versions() {
		if v.ValidAt(time.Now()) {
			values = append(values, v.Value)
		}
	}
	return fmt.Sprint(values)
}

func TestOpenNeedsAUsableSecret(t *testing.T) {
	file := Write(t, Dir(t), "secret", "words")
	_, err := reload.Open(t.Context(), numberIn(file, 0))
	Fails(t, err, "the test, the file "+file, "not a number")
	_, err = reload.Open(t.Context(), numberIn(file+".absent", 0))
	if !errors.Is(err, os.ErrNotExist) {
		t.Errorf("for a missing file, got %v", err)
	}
}

func TestRunFindsANewVersionAndKeepsTheOldOneForTheOverlap(t *testing.T) {
	dir := Dir(t)
	synctest.Test(t, func(t *testing.T) {
		s := Must(reload.Open(t.Context(), numberIn(Write(t, dir, "secret", "1"), time.Minute)))(t)
		go s.Run(t.Context())
		after := func(d time.Duration) string {
			time.Sleep(d)
			synctest.Wait()
			return validValues(s)
		}
		Equal(t, "after an unchanged read", after(reload.Interval), "[1]")
		Write(t, dir, "secret", "2")
		Equal(t, "after the change", after(reload.Interval), "[2 1]")
		Equal(t, "the end of the overlap", time.Until(s.Status()[1].Until), time.Minute)
		Equal(t, "just before that end", after(time.Minute-time.Second), "[2 1]")
		Equal(t, "at that end", after(time.Second), "[2]")
	})
}

func TestAnUnreadableSourceKeepsTheLastGoodValue(t *testing.T) {
	dir := Dir(t)
	s := Must(reload.Open(t.Context(), numberIn(Write(t, dir, "secret", "1"), 0)))(t)
	Write(t, dir, "secret", "")
	Fails(t, s.Refresh(t.Context()), "is empty")
	Equal(t, "the value", Must(s.Latest())(t), 1)
	FailsWith(t, s.Warning(), ca.SecretFailing, "the test", "is empty")

	Write(t, dir, "secret", "2")
	Check(t, s.Refresh(t.Context()))
	Equal(t, "the values once the file is fixed", validValues(s), "[2]")
	Check(t, s.Warning())
}

func TestAMalformedVersionStartsTheOverlapAndDeletionEndsIt(t *testing.T) {
	dir := Dir(t)
	file := Write(t, dir, "secret", "1")
	s := Must(reload.Open(t.Context(), numberIn(file, time.Hour)))(t)
	Write(t, dir, "secret", "words")
	Check(t, s.Refresh(t.Context()))
	Equal(t, "the values", validValues(s), "[1]")
	Fails(t, s.Status()[0].Problem, "not a number")
	Check(t, s.Status()[1].Problem)

	Check(t, os.Remove(file))
	Check(t, s.Refresh(t.Context()))
	Equal(t, "the values after deletion", validValues(s), "[]")
	_, err := s.Latest()
	Fails(t, err, file)
}
