package guard

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// Options say how to reach and reload the server.
type Options struct {
	Dir          string        // the folder of the guard's files
	Server       string        // the host:port at which the guard observes the server
	Reload       string        // a shell command that reloads the server
	KeepHostCert bool          // get a host certificate for the server, and renew it
	KeyGroup     string        // for X.509: the group that may read the server's key
	HostKey      string        // for SSH: the public key file to certify
	SSHDConfig   string        // for SSH: sshd's main configuration file
	AnswerChecks bool          // for X.509: answer nginx's check of each request
	CheckPaths   []string      // the URL paths at which to test that nginx asks the guard
	NginxConfig  string        // nginx's main file; by default DefaultNginxConfig, if the guarded server is in it
	MaxStale     time.Duration // how long the guard goes on admitting clients without hearing from the CA
}

// check fails if the options contradict each other or do not suit the destination.
func (o Options) check(d *pb.Destination) error {
	for _, path := range o.CheckPaths {
		if _, err := url.ParseRequestURI(path); err != nil || !strings.HasPrefix(path, "/") {
			return fmt.Errorf("%.200q cannot be a --check-path; give the path of a URL, such as /api/", path)
		}
	}
	isSSH := servedBySSHD(d)
	switch {
	case o.KeyGroup != "" && (isSSH || !o.KeepHostCert):
		return errors.New("--host-cert-group is for the key that --host-cert makes for an x509 destination; " +
			"leave it out")
	case o.AnswerChecks && len(o.CheckPaths) == 0:
		return errors.New("the guard needs a path at which to test nginx; give --check-path")
	case o.NginxConfig != "" && !o.AnswerChecks:
		return errors.New("--nginx-config goes with --check; add that, or leave it out")
	case isSSH && o.AnswerChecks:
		return fmt.Errorf("--check is for x509 destinations, and %s is of kind ssh; leave it out", d.GetName())
	case o.Server == "" && !isSSH:
		return errors.New("the guard connects to the server to confirm which roots it trusts; give --server HOST:PORT")
	case o.Reload == "" && isSSH && o.KeepHostCert:
		return errors.New("sshd reads a host certificate only when it is told to, so --host-cert needs --reload, " +
			"such as --reload 'systemctl reload ssh'")
	case o.Reload == "" && !isSSH:
		return errors.New("the server reads the guard's files only when it is told to; give --reload, " +
			"such as --reload 'nginx -s reload'")
	default:
		return nil
	}
}
