package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"

	"github.com/mayfly-ca/mayfly/ca"
)

// DirVariable names the site's folder in the agent's environment.
const DirVariable = "MAYFLY_BROKER"

// What a site's folder holds. A suffix follows a destination's name.
const (
	EnvFile        = "env"
	proxySocket    = "proxy.sock"
	agentSocket    = "agent.sock"
	sshConfigFile  = "ssh_config"
	knownHostsFile = "known_hosts"
	servicesFile   = "pg_service.conf"
	wrappersDir    = "bin"

	agentSuffix    = ".ssh"
	tunnelSuffix   = ".tcp"
	postgresSuffix = ".pg"
	postgresSocket = "/.s.PGSQL.5432"
)

// Options say where a site is, and for whom.
type Options struct {
	Dir   string // "" for a new one
	Owner Owner
	// Listen is the proxy's address, open to all who reach it. With "" it takes a free port and a password.
	Listen  string
	Tunnels map[string]string // destination → an address, likewise open
	// AllowRemote lets those be addresses other than loopback.
	AllowRemote bool
}

// Check fails on an address that is ill-formed, or not loopback when it must be.
func (o Options) Check() error {
	if _, err := checkAddress(cmp.Or(o.Listen, anyPort), o.AllowRemote); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	for name, address := range o.Tunnels {
		if _, err := checkAddress(address, o.AllowRemote); err != nil {
			return fmt.Errorf("--tunnel %.63q: %w", name, err)
		}
	}
	return nil
}

// A Endpoints is where an agent's tools find a broker: a folder of sockets and of
// settings, none of them a credential, which follows the policy.
type Endpoints struct {
	*folder

	// Proxy is the proxy's address.
	Proxy    string
	password string

	ctx                    context.Context //nolint:containedctx // It closes the listeners.
	stop                   func()
	proxyPort, proxySocket net.Listener
	tunnels                map[string]net.Listener

	broker    *Broker
	following sync.WaitGroup
	relays    map[[2]string]int // ports by destination and host; like folder, only for whoever calls update
}

// NewEndpoints takes the folder and the ports. It needs no session yet.
func NewEndpoints(ctx context.Context, opts Options) (*Endpoints, error) {
	f, err := openFolder(opts.Dir, opts.Owner)
	if err != nil {
		return nil, err
	}
	s := &Endpoints{folder: f, tunnels: map[string]net.Listener{}, relays: map[[2]string]int{}}
	s.ctx, s.stop = context.WithCancel(ctx)
	if err := s.reserve(opts); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Endpoints) reserve(opts Options) (err error) {
	if opts.Listen == "" {
		opts.Listen, s.password = anyPort, rand.Text()
	}
	if s.proxyPort, err = s.listenTCP(opts.Listen, opts.AllowRemote); err != nil {
		return err
	}
	s.Proxy = s.proxyPort.Addr().String()
	for name, address := range opts.Tunnels {
		if s.tunnels[name], err = s.listenTCP(address, opts.AllowRemote); err != nil {
			return err
		}
	}
	s.proxySocket, err = s.listenUnix(proxySocket)
	return err
}

// Serve returns once the site answers for b. The file of variables comes last, so it shows that all is ready.
func (s *Endpoints) Serve(b *Broker) error {
	first := b.standing.Load()
	s.broker = b
	for name, l := range s.tunnels {
		r := first.byName[name]
		if r == nil || r.protocol != overPostgres && r.protocol != overTCP {
			return ca.Errorf(ca.NotGranted, "--tunnel: this session has no tcp or postgres destination %.63q", name).WithHint("check the name, and its `protocol` in the policy; a token is spent by now, so start with a new one")
		}
		go s.accept(l, name, s.tunnelTo(r))
	}
	go proxy{b, s.password}.serve(s.proxyPort)
	go proxy{Broker: b}.serve(s.proxySocket)
	err := s.socket(agentSocket, "", s.agentOf(""))
	for _, program := range []string{"ssh", "scp", "sftp"} {
		err = errors.Join(err, s.write(wrappersDir+"/"+program, s.sshWrapper(program), 0o500))
	}
	s.update(first)
	if err := errors.Join(err, s.write(EnvFile, s.exports(), 0o400)); err != nil {
		return err
	}
	s.following.Go(func() {
		for seen := first; ; s.update(seen) {
			select {
			case <-seen.replaced:
				seen = b.standing.Load()
			case <-s.ctx.Done():
				return
			}
		}
	})
	return nil
}

// Close stops listening, and leaves no file.
func (s *Endpoints) Close() {
	s.stop()
	s.following.Wait()
	s.remove()
}

// Dir returns the site's folder.
func (s *Endpoints) Dir() string { return s.root.Name() }

// Environ returns the variables that point tools at the site, given those that are set now.
func (s *Endpoints) Environ(getenv func(string) string) []string {
	return s.variables(cmp.Or(getenv("no_proxy"), getenv("NO_PROXY")), getenv("PATH"))
}

func (s *Endpoints) variables(noProxy, path string) []string {
	proxy := "http://" + s.Proxy
	if s.password != "" {
		proxy = "http://" + proxyUser + ":" + s.password + "@" + s.Proxy
	}
	// The agent's own servers stay within its reach, and so does all that is https.
	direct := strings.TrimSuffix("localhost,127.0.0.1,::1,"+noProxy, ",")
	return []string{
		DirVariable + "=" + s.Dir(), "http_proxy=" + proxy, "HTTP_PROXY=" + proxy, "no_proxy=" + direct,
		"SSH_AUTH_SOCK=" + s.path(agentSocket), "PGSERVICEFILE=" + s.path(servicesFile), "PATH=" + s.Path(path),
	}
}

// Path returns a PATH on which ssh, scp and sftp have the site's configuration.
func (s *Endpoints) Path(rest string) string { return s.path(wrappersDir) + ":" + rest }

// update adds the sockets of new destinations. Those of one that has gone stay, to say why.
func (s *Endpoints) update(now *standing) {
	var (
		err     error
		ssh, pg []*route
	)
	for _, r := range now.routes {
		switch r.protocol {
		case overSSH:
			ssh, err = append(ssh, r), errors.Join(err, s.socket(r.name+agentSuffix, r.name, s.agentOf(r.name)), s.relay(r))
		case overPostgres:
			pg, err = append(pg, r), errors.Join(err, s.socket(r.name+postgresSuffix+postgresSocket, r.name, s.tunnelTo(r)))
		case overTCP:
			err = errors.Join(err, s.socket(r.name+tunnelSuffix, r.name, s.tunnelTo(r)))
		}
	}
	if now.over == nil {
		err = errors.Join(err, s.write(knownHostsFile, knownHosts(ssh), 0o400), s.write(sshConfigFile, s.sshConfig(ssh), 0o400), s.write(servicesFile, s.services(pg), 0o400))
	}
	if err != nil {
		s.broker.log.Warn("some destinations cannot be reached through this broker", "problem", err)
	}
}

func (s *Endpoints) agentOf(destination string) func(net.Conn) error {
	return func(conn net.Conn) error {
		s.broker.serveAgent(conn, destination)
		return nil
	}
}

func (s *Endpoints) tunnelTo(r *route) func(net.Conn) error {
	return func(conn net.Conn) error { return s.broker.tunnel(conn, r.name, r.protocol) }
}

// relay gives each of an ssh destination's hosts a port. A pattern has none, as nothing would say which host is meant.
func (s *Endpoints) relay(r *route) error {
	for _, host := range r.hosts {
		if key := [2]string{r.name, host}; s.relays[key] == 0 && !isPattern(host) {
			l, err := s.listenTCP(anyPort, false)
			if err != nil {
				return err
			}
			s.relays[key] = l.Addr().(*net.TCPAddr).Port //nolint:forcetypeassert // It is one.
			go s.accept(l, r.name, func(conn net.Conn) error { return s.broker.relay(conn, r.name, host) })
		}
	}
	return nil
}
