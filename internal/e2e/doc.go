// Package e2e tests the real command against real Vault, nginx, HAProxy,
// PostgreSQL and sshd. It has nothing but tests.
package e2e
