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

// unnamed stands in for a URL in which a password cannot be told from the rest.
const unnamed = "postgres://…"

// Name returns a store's location without any secret, for use in messages.
func Name(location string) string {
	if !IsPostgres(location) {
		return location
	}
	// An "@" after the host means that a password with a special character was parsed as a path or a query.
	if u, err := url.Parse(location); err == nil && !strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
		return "postgres://" + u.Host + u.Path
	}
	return unnamed
}

// CheckURL fails unless location is a PostgreSQL URL that is safe in a configuration file or on a command line.
func CheckURL(location string) error {
	u, err := url.Parse(location)
	if err != nil || !IsPostgres(location) {
		return errNotAURL
	}
	_, inUser := u.User.Password()
	inQuery := u.Query().Has("password") || u.Query().Has("sslpassword")
	if inUser || inQuery || isUnnamed(location) {
		return errors.New("the URL holds a password; leave that to PGPASSWORD or to ?passfile=PATH")
	}
	return nil
}

func isUnnamed(location string) bool { return strings.HasSuffix(Name(location), "…") }

// errNotAURL replaces the parsers' own errors, which may quote the password.
var errNotAURL = errors.New("this is not a valid URL for PostgreSQL; write postgres://USER@HOST/DATABASE, " +
	"and check the files and values in its query")

func parseURL(location string) (*pgxpool.Config, error) {
	cfg, err := pgxpool.ParseConfig(location)
	if err != nil || isUnnamed(location) {
		return nil, errNotAURL
	}
	// By default libpq checks no certificate and falls back to plain text, so a remote server gets verify-full instead.
	base, query, _ := strings.Cut(location, "?")
	modeGiven := strings.Contains("&"+query, "&sslmode=") || os.Getenv("PGSSLMODE") != ""
	if !modeGiven && !isLocal(cfg.ConnConfig) {
		return parseURL(base + "?" + strings.TrimPrefix(query+"&sslmode=verify-full", "&"))
	}
	c := cfg.ConnConfig
	c.ConnectTimeout = cmp.Or(c.ConnectTimeout, connectTimeout)
	dialer := &net.Dialer{
		Timeout:         c.ConnectTimeout,
		KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 3},
	}
	c.DialFunc = dialer.DialContext
	c.RuntimeParams["application_name"] = cmp.Or(c.RuntimeParams["application_name"], "mayfly")
	c.ValidateConnect = pgconn.ValidateConnectTargetSessionAttrsReadWrite // A standby may be behind.
	return cfg, nil
}

// isLocal reports whether every server in the configuration is on this machine.
func isLocal(c *pgx.ConnConfig) bool {
	for _, server := range append(c.Fallbacks, &pgconn.FallbackConfig{Host: c.Host}) {
		ip, _ := netip.ParseAddr(server.Host)
		local := ip.IsLoopback() || server.Host == "localhost" || strings.HasPrefix(server.Host, "/")
		if !local {
			return false
		}
	}
	return true
}

// IsPostgres reports whether a store's location is a PostgreSQL URL, and not the path of an SQLite file.
func IsPostgres(location string) bool {
	return strings.HasPrefix(location, "postgres://") || strings.HasPrefix(location, "postgresql://")
}
