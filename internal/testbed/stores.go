package testbed

import (
	"crypto/rand"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// Stores is a PostgreSQL that holds deployments, each in a schema of its own.
type Stores struct {
	*Postgres

	passFile string
}

// StartStores starts PostgreSQL with more configuration. It admits an unprivileged user by password. When the test
// ends, its tables are scanned for secrets.
func StartStores(t TB, conf string) *Stores {
	t.Helper()
	p := NewPostgres(t)
	// This runs once the server has stopped, and so has written its tables. The system's own tables have shorter file
	// names.
	t.Cleanup(func() {
		for _, file := range Must(filepath.Glob(p.Dir + "/data/base/5/[1-9][0-9][0-9][0-9][0-9]"))(t) {
			if _, err := os.Stat(file + "_init"); err == nil {
				continue // Only the disk reserve is unlogged. It is large, and holds no data.
			}
			NoSecrets(t, file, Read(t, file))
		}
	})
	return startStores(t, p, conf)
}

func startStores(t TB, p *Postgres, conf string) *Stores {
	t.Helper()
	s, password := &Stores{Postgres: p}, Secret(rand.Text())
	s.Start(t, "max_connections = 300\n"+conf, "host all mayfly 127.0.0.1/32 scram-sha-256", "mayfly")
	s.SQL(t, "ALTER ROLE mayfly PASSWORD '"+password+"'")
	s.passFile = Write(t, Dir(t), "pgpass", "*:*:*:mayfly:"+password+"\n")
	return s
}

// URL returns the URL of a new, empty store.
func (s *Stores) URL(t TB) string {
	t.Helper()
	schema := "s" + strings.ToLower(rand.Text())
	s.SQL(t, "CREATE SCHEMA "+schema+" AUTHORIZATION mayfly")
	return fmt.Sprintf("postgres://mayfly@%s/postgres?passfile=%s&search_path=%s", s.Address, s.passFile, schema)
}

var stores *Stores // stores is set during the second run of OnBothStores.

// OnBothStores runs a package's tests with [NewStore] returning SQLite stores, and again with PostgreSQL stores.
func OnBothStores(m interface{ Run() int }) int {
	status := m.Run()
	onlyFuzzingOrListing := flag.Lookup("test.fuzz").Value.String()+flag.Lookup("test.list").Value.String() != ""
	if status != 0 || onlyFuzzingOrListing {
		return status
	}
	if _, err := exec.LookPath("postgres"); err != nil && os.Getenv("CI") == "" {
		log.Print("SKIPPED: the run on PostgreSQL, which is not on PATH; scripts/test installs it")
		return status
	}
	log.Print("Again, on PostgreSQL.")
	return Main(func(t TB) int {
		stores = startStores(t, NewPostgres(t), "")
		return m.Run()
	})
}

// NewStore returns the location of an empty store.
func NewStore(t TB) string {
	t.Helper()
	if stores != nil {
		return stores.URL(t)
	}
	return filepath.Join(Dir(t), "db")
}
