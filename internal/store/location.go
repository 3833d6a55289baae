package store

import (
	"cmp"
	"errors"
	"net"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Name returns a store's location with no secret in it.
func Name(location string) string {
	if !IsPostgres(location) {
		return location
	}
	if u, err := url.Parse(location); err == nil && !strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return "postgres://" + u.Host + u.Path
	}
	return "postgres://…"
}

// CheckURL fails on a URL that may not stand in a file of settings or a command line.
func CheckURL(location string) error {
	u, err := url.Parse(location)
	if err != nil || !IsPostgres(location) {
		return errNotAURL
	}
	if _, has := u.User.Password(); has || u.Query().Has("password") || u.Query().Has("sslpassword") || strings.HasSuffix(Name(location), "…") {
		return errors.New("the URL holds a password; leave that to PGPASSWORD or to ?passfile=PATH")
	}
	return nil
}

// The parsers' own errors may quote the password.
var errNotAURL = errors.New("this is not a valid URL of PostgreSQL's; write postgres://USER@HOST/DATABASE, and check the files and values in its query")

func parseURL(location string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(location)
	if err != nil || strings.HasSuffix(Name(location), "…") {
		return nil, errNotAURL
	}
	// libpq's default checks no certificate, and falls back on no TLS at all.
	if base, query, _ := strings.Cut(location, "?"); !strings.Contains("&"+query, "&sslmode=") && os.Getenv("PGSSLMODE") == "" && !isLocal(cfg.ConnConfig) {
		return parseURL(base + "?" + strings.TrimPrefix(query+"&sslmode=verify-full", "&"))
	}
	c := cfg.ConnConfig
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeout)
	c.DialFunc = (&net.Dialer{Timeout: c.ConnectTimeout, KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 3}}).DialContext
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "mayfly")
	c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // A standby may be behind.
	return cfg, nil
}

func isLocal(c *pgx.ConnConfig) bool {
	for _, server := range append(c.Fallbacks, &pgconn.FallbackConfig{Host: c.Host}) {
		if ip, _ := netip.ParseAddr(server.Host); !ip.IsLoopback() && server.Host != "localhost" && !strings.HasPrefix(server.Host, "/") {
			return false
		}
	}
	return true
}

// IsPostgres reports whether a store's location is a URL of PostgreSQL's, and not the path of an SQLite file.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}
