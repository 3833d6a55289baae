package broker

import (
	"cmp"
	"errors"
	"strings"

	"github.com/mayfly-ca/mayfly/internal/broker/proxy"
	"github.com/mayfly-ca/mayfly/internal/broker/toolconfig"
)

// Environ returns the variables that point tools at the endpoints, given the variables that are set now.
func (e *Endpoints) Environ(getenv func(string) string) []string {
	return e.variables(cmp.Or(getenv("no_proxy"), getenv("NO_PROXY")), getenv("PATH"))
}

func (e *Endpoints) variables(noProxy, path string) []string {
	proxyURL := "http://" + e.Proxy
	if e.password != "" {
		proxyURL = "http://" + proxy.User + ":" + e.password + "@" + e.Proxy
	}
	// The agent still reaches its own local servers directly. So it does all of https, as https_proxy is not set.
	direct := strings.TrimSuffix("localhost,127.0.0.1,::1,"+noProxy, ",")
	return []string{
		DirVariable + "=" + e.Dir(),
		"http_proxy=" + proxyURL,
		"HTTP_PROXY=" + proxyURL,
		"no_proxy=" + direct,
		"SSH_AUTH_SOCK=" + e.path(agentSocket),
		"PGSERVICEFILE=" + e.path(servicesFile),
		"PATH=" + e.Path(path),
	}
}

// Path returns a PATH on which ssh, scp and sftp use the broker's configuration.
func (e *Endpoints) Path(rest string) string { return e.path(wrappersDir) + ":" + rest }

// writeEnvFile writes [Endpoints.Environ] for a shell to read.
func (e *Endpoints) writeEnvFile() error {
	return e.write(EnvFile, toolconfig.Exports(e.variables(toolconfig.ShellNoProxy, toolconfig.ShellPath)), 0o400)
}

func (e *Endpoints) writeSSHWrappers() error {
	for _, program := range []string{"ssh", "scp", "sftp"} {
		script := toolconfig.SSHWrapper(program, e.path(sshConfigFile), lockFile)
		if err := e.write(wrappersDir+"/"+program, script, 0o500); err != nil {
			return err
		}
	}
	return nil
}

// writeToolConfig writes the settings of ssh and of libpq. It tries every file, even if one fails.
func (e *Endpoints) writeToolConfig(routes []*route) error {
	var (
		sshDestinations []toolconfig.SSHDestination
		services        []toolconfig.PostgresService
	)
	for _, r := range routes {
		switch r.protocol {
		case overSSH:
			sshDestinations = append(sshDestinations, e.sshDestination(r))
		case overPostgres:
			dir := e.path(r.name + postgresSuffix)
			services = append(services, toolconfig.PostgresService{Name: r.name, SocketDir: dir, Login: r.GetLogin()})
		}
	}
	sshConfig := toolconfig.SSHConfig(sshDestinations, e.path(agentSocket), e.path(knownHostsFile))
	knownHostsErr := e.write(knownHostsFile, toolconfig.KnownHosts(sshDestinations), 0o400)
	sshConfigErr := e.write(sshConfigFile, sshConfig, 0o400)
	servicesErr := e.write(servicesFile, toolconfig.PostgresServices(services), 0o400)
	return errors.Join(knownHostsErr, sshConfigErr, servicesErr)
}

func (e *Endpoints) sshDestination(r *route) toolconfig.SSHDestination {
	defaultHost, _ := r.pickHost("") // It is "" if the destination has none.
	return toolconfig.SSHDestination{
		Name:            r.name,
		Port:            r.port,
		Login:           r.GetLogin(),
		Hosts:           r.hosts,
		DefaultHost:     defaultHost,
		RelayPorts:      e.relayPorts[r.name],
		AgentSocket:     e.path(r.name + agentSuffix),
		HostKeys:        r.trust().keys,
		HostAuthorities: r.trust().authorities,
	}
}
