package environment

import (
	"fmt"
	"slices"
	"time"

	"github.com/mayfly-ca/mayfly/internal/secret/reload"
)

// A Status describes one version of one of the environment's secrets.
type Status struct {
	reload.Status

	Use string // "secret N" or "key"
	// LastUsed is when the secret last verified a delivery, or when the platform last accepted the key.
	// It is zero for a replaced version.
	LastUsed time.Time
}

// Status returns an entry for the current version of each secret, and for each replaced version that is still valid.
func (e *Environment) Status() []Status {
	var list []Status
	add := func(use string, versions []reload.Status, lastUsed *time.Time) {
		for i, version := range versions {
			status := Status{Status: version, Use: use}
			if i == 0 && lastUsed != nil {
				status.LastUsed = *lastUsed
			}
			list = append(list, status)
		}
	}
	for i, s := range e.secrets {
		add(fmt.Sprint("secret ", i+1), s.Status(), s.lastUsed.Load())
	}
	if e.key != nil {
		add("key", e.key.statusWithProbe(), e.key.lastUsed.Load())
	}
	return list
}

// statusWithProbe reports a failed probe as the key's problem, unless reading the key has failed too.
func (k *environmentKey) statusWithProbe() []reload.Status {
	versions := k.Status()
	if probeErr := k.probeErr.Load(); probeErr != nil && versions[0].Problem == nil {
		versions[0].Problem = *probeErr
	}
	return versions
}

// Warnings returns the problems that [Environment.Status] shows, each with a remedy.
func (e *Environment) Warnings() []error {
	var list []error
	for _, s := range e.secrets {
		list = append(list, s.Warning())
	}
	if e.key != nil {
		list = append(list, e.key.WarningFor(e.key.statusWithProbe()[0].Problem))
	}
	return slices.DeleteFunc(list, func(err error) bool { return err == nil })
}
