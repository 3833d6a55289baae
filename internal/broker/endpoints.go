package broker

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/mayfly-ca/mayfly/ca"
)

// DirVariable names the folder of the endpoints in the agent's environment.
const DirVariable = "MAYFLY_BROKER"

// The names in the folder of the endpoints. A suffix follows a destination's name.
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

// Options say where the endpoints are, and who may use them.
type Options struct {
	Dir   string // "" for a new temporary folder
	Owner Owner
	// Listen is the proxy's address, open to all who reach it. With "" the proxy takes a free port and a password.
	Listen string
	// Tunnels gives destinations an address each, which is also open to all who reach it.
	Tunnels map[string]string
	// AllowRemote lets Listen and Tunnels have addresses other than loopback.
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

// Endpoints are where an agent's tools find a broker: some ports, and a folder of sockets and settings
// that follows the policy. The folder holds no credential.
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
	// relayPorts has the port of each SSH relay, by destination and then by host.
	// Like the folder, it has no lock, because only one goroutine at a time calls update.
	relayPorts map[string]map[string]int
}

// NewEndpoints reserves the folder and the ports. It needs no session yet.
func NewEndpoints(ctx context.Context, opts Options) (*Endpoints, error) {
	f, err := openFolder(opts.Dir, opts.Owner)
	if err != nil {
		return nil, err
	}
	e := &Endpoints{folder: f, tunnels: map[string]net.Listener{}, relayPorts: map[string]map[string]int{}}
	e.ctx, e.stop = context.WithCancel(ctx)
	if err := e.reserve(opts); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Endpoints) reserve(opts Options) (err error) {
	if opts.Listen == "" {
		opts.Listen = anyPort
		e.password = rand.Text()
	}
	if e.proxyPort, err = e.listenTCP(opts.Listen, opts.AllowRemote); err != nil {
		return err
	}
	e.Proxy = e.proxyPort.Addr().String()
	for name, address := range opts.Tunnels {
		if e.tunnels[name], err = e.listenTCP(address, opts.AllowRemote); err != nil {
			return err
		}
	}
	e.proxySocket, err = e.listenUnix(proxySocket)
	return err
}

// Serve returns once the endpoints answer for b. It writes [EnvFile] last, so that file shows that all is ready.
func (e *Endpoints) Serve(b *Broker) error {
	e.broker = b
	state := b.state.Load()
	for name, l := range e.tunnels {
		r := state.byName[name]
		if r == nil || (r.protocol != overPostgres && r.protocol != overTCP) {
			return ca.Errorf(ca.NotGranted, "--tunnel: this session has no tcp or postgres destination %.63q", name).
				WithHint("check the name, and its `protocol` in the policy; " +
					"an enrolment token is used up by now, so start with a new one")
		}
		go e.accept(l, name, e.tunnelHandler(r))
	}
	go b.serveProxy(e.proxyPort, e.password)
	go b.serveProxy(e.proxySocket, "")
	if err := e.serveSocket(agentSocket, "", e.sshAgentHandler("")); err != nil {
		return err
	}
	if err := e.writeSSHWrappers(); err != nil {
		return err
	}
	e.update(state)
	if err := e.writeEnvFile(); err != nil {
		return err
	}
	e.following.Go(func() { e.follow(state) })
	return nil
}

// follow calls update for each later state, until the endpoints are closed.
func (e *Endpoints) follow(state *sessionState) {
	for {
		select {
		case <-state.replaced:
			state = e.broker.state.Load()
			e.update(state)
		case <-e.ctx.Done():
			return
		}
	}
}

// Close stops listening, and removes the files.
func (e *Endpoints) Close() {
	e.stop()
	e.following.Wait()
	e.remove()
}

// Dir returns the path of the folder.
func (e *Endpoints) Dir() string { return e.root.Name() }

// update adds the sockets of new destinations, and rewrites the tools' settings. The sockets of a destination
// that has gone stay, so that a client is told why it is refused. One failure does not stop the other steps.
func (e *Endpoints) update(state *sessionState) {
	var failures []error
	for _, r := range state.routes {
		switch r.protocol {
		case overSSH:
			failures = append(failures, e.serveSocket(r.name+agentSuffix, r.name, e.sshAgentHandler(r.name)))
			failures = append(failures, e.serveRelays(r))
		case overPostgres:
			failures = append(failures, e.serveSocket(r.name+postgresSuffix+postgresSocket, r.name, e.tunnelHandler(r)))
		case overTCP:
			failures = append(failures, e.serveSocket(r.name+tunnelSuffix, r.name, e.tunnelHandler(r)))
		}
	}
	if state.ended == nil {
		failures = append(failures, e.writeToolConfig(state.routes))
	}
	if err := errors.Join(failures...); err != nil {
		e.broker.log.Warn("some destinations cannot be reached through this broker", "problem", err)
	}
}

func (e *Endpoints) sshAgentHandler(destination string) func(net.Conn) error {
	return func(conn net.Conn) error {
		e.broker.serveSSHAgent(conn, destination)
		return nil
	}
}

func (e *Endpoints) tunnelHandler(r *route) func(net.Conn) error {
	return func(conn net.Conn) error { return e.broker.serveTunnel(conn, r.name, r.protocol) }
}

// serveRelays gives each host of an SSH destination a port. A pattern gets none,
// because a connection to that port would not say which host it is for.
func (e *Endpoints) serveRelays(r *route) error {
	if e.relayPorts[r.name] == nil {
		e.relayPorts[r.name] = map[string]int{}
	}
	ports := e.relayPorts[r.name]
	for _, host := range r.hosts {
		if ports[host] != 0 || isPattern(host) {
			continue
		}
		l, err := e.listenTCP(anyPort, false)
		if err != nil {
			return err
		}
		ports[host] = l.Addr().(*net.TCPAddr).Port //nolint:forcetypeassert // The listener is TCP.
		go e.accept(l, r.name, func(conn net.Conn) error { return e.broker.relaySSH(conn, r.name, host) })
	}
	return nil
}
