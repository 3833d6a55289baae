package testbed

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"

	"github.com/jackc/pgx/v5"
)

// A Postgres is a real PostgreSQL.
type Postgres struct {
	*Process
	ServerCert

	Dir     string // Dir is a folder that the server can read.
	Address string
	Port    int

	owner *syscall.Credential
}

// NewPostgres creates a database cluster without starting it, so that a test can first put files in Dir.
func NewPostgres(t TB) *Postgres {
	t.Helper()
	Program(t, "postgres")
	Program(t, "psql")
	p := &Postgres{Dir: Dir(t)}
	p.Address, p.Port = Address(t)
	p.ServerCert = NewServerCert(t, p.Dir)
	if os.Geteuid() == 0 { // PostgreSQL refuses to run as root.
		nobody := Must(user.Lookup("nobody"))(t)
		p.owner = &syscall.Credential{
			Uid: uint32(Must(strconv.ParseUint(nobody.Uid, 10, 32))(t)), //nolint:gosec // Parsed as 32 bits.
			Gid: uint32(Must(strconv.ParseUint(nobody.Gid, 10, 32))(t)), //nolint:gosec // Likewise.
		}
	}
	Must(Run(p.command(t, "initdb", "-D", "data", "-U", "postgres", "-A", "trust", "--no-sync", "--no-locale")))(t)
	return p
}

// command gives the server's folder to the server's user, and returns a command that runs as that user.
func (p *Postgres) command(t TB, name string, args ...string) *exec.Cmd {
	t.Helper()
	if p.owner != nil {
		Check(t, filepath.WalkDir(p.Dir, func(path string, _ fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			return os.Lchown(path, int(p.owner.Uid), int(p.owner.Gid)) //nolint:gosec // The test's own folder.
		}))
	}
	cmd := Command(Program(t, name), args...)
	cmd.Dir, cmd.SysProcAttr = p.Dir, &syscall.SysProcAttr{Credential: p.owner}
	return cmd
}

// Start starts the server with more configuration and these lines of
// pg_hba.conf, and creates a role.
func (p *Postgres) Start(t TB, conf, hba, role string) {
	t.Helper()
	data := filepath.Join(p.Dir, "data")
	Write(t, data, "postgresql.conf", fmt.Sprintf(
		"listen_addresses = '127.0.0.1'\nport = %d\nunix_socket_directories = '%s'\nfsync = off\n"+
			"ssl_cert_file = '%s'\nssl_key_file = '%s'\n%s",
		p.Port, p.Dir, p.CertFile, p.KeyFile, conf))
	Write(t, data, "pg_hba.conf", hba+"\nlocal all postgres trust\n")
	p.Resume(t)
	p.SQL(t, fmt.Sprintf("CREATE ROLE %q LOGIN", role))
}

// Resume starts a server that was stopped, and waits until it answers.
func (p *Postgres) Resume(t TB) {
	t.Helper()
	server := Start(t, p.command(t, "postgres", "-D", filepath.Join(p.Dir, "data")))
	t.Cleanup(func() { server.Stop(syscall.SIGINT) }) // SIGTERM would wait for clients.
	p.Process = server
	p.Await(t, func() error {
		conn, err := p.connect(t)
		if err == nil {
			err = conn.Close(t.Context())
		}
		return err
	})
}

func (p *Postgres) connect(t TB) (*pgx.Conn, error) {
	return pgx.Connect(t.Context(), fmt.Sprintf("host=%s port=%d user=postgres dbname=postgres", p.Dir, p.Port))
}

// SQL runs statements as the superuser.
func (p *Postgres) SQL(t TB, statements string) {
	t.Helper()
	conn := Must(p.connect(t))(t)
	defer conn.Close(t.Context())
	Must(conn.Exec(t.Context(), statements))(t)
}

// WhoAmI logs in with psql and the certificate that `mayfly issue` wrote to dir.
func (p *Postgres) WhoAmI(t TB, role, dir string) (string, error) {
	return Run(exec.CommandContext(t.Context(), "psql", "-XAt", "-c", "SELECT current_user", fmt.Sprintf(
		"host=127.0.0.1 port=%d dbname=postgres user=%s sslmode=verify-ca gssencmode=disable "+
			"sslrootcert=%s sslcert=%s/cert.pem sslkey=%[4]s/key.pem",
		p.Port, role, p.CertFile, dir)))
}
