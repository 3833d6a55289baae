package testbed

import (
	"fmt"
	"os"
	"strings"
)

// A Web is a real nginx or HAProxy that answers "ok" over TLS.
type Web struct {
	*Process
	ServerCert

	Address string
}

// StartNginx starts nginx with each of servers inside a server block of its
// own, all on one port, and http inside the http block.
func StartNginx(t TB, http string, servers ...string) *Web {
	t.Helper()
	dir := Dir(t)
	w := &Web{ServerCert: NewServerCert(t, dir)}
	w.Address, _ = Address(t)
	var conf strings.Builder
	fmt.Fprintf(&conf, "error_log stderr info;\nevents {}\nhttp {\naccess_log off;\n%s\n", http)
	for _, temp := range []string{"client_body", "proxy", "fastcgi", "uwsgi", "scgi"} {
		fmt.Fprintf(&conf, "%s_temp_path %s/%s;\n", temp, dir, temp)
	}
	Write(t, dir, "index.html", "ok")
	for _, server := range servers {
		fmt.Fprintf(&conf, "server {\nlisten %s ssl;\nssl_protocols TLSv1.2 TLSv1.3;\nroot %s;\n", w.Address, dir)
		if !strings.Contains(server, "\nssl_certificate ") {
			fmt.Fprintf(&conf, "ssl_certificate %s;\nssl_certificate_key %s;\n", w.CertFile, w.KeyFile)
		}
		conf.WriteString(server + "\n}\n")
	}
	w.Process = RunNginx(t, dir, conf.String()+"}\n")
	w.AwaitListener(t, w.Address)
	return w
}

// RunNginx starts nginx in dir, with a whole configuration.
func RunNginx(t TB, dir, conf string) *Process {
	t.Helper()
	if os.Geteuid() == 0 {
		conf = "user root;\n" + conf // Otherwise the workers could not enter the test's folders.
	}
	return Start(t, Command(Program(t, "nginx"), "-e", "stderr", "-p", dir, "-c",
		Write(t, dir, "nginx.conf", "daemon off;\npid nginx.pid;\n"+conf)))
}

// StartHAProxy starts HAProxy in master-worker mode, with frontend as `mayfly
// trust --for haproxy` prints it for port 443.
func StartHAProxy(t TB, frontend string) *Web {
	t.Helper()
	program, dir := Program(t, "haproxy"), Dir(t)
	w := &Web{ServerCert: NewServerCert(t, dir)}
	w.Address, _ = Address(t)
	pair := Write(t, dir, "pair.pem", Read(t, w.CertFile)+Read(t, w.KeyFile))
	frontend = strings.ReplaceAll(frontend, "bind :443 ", "bind "+w.Address+" ")
	frontend = strings.ReplaceAll(frontend, "/etc/haproxy/server.pem", pair)
	if !strings.Contains(frontend, w.Address) {
		t.Fatalf("the frontend does not bind :443, so it cannot be moved to loopback:\n%s", frontend)
	}
	w.Process = Start(t, Command(program, "-W", "-db", "-f", Write(t, dir, "haproxy.cfg",
		"global\nmaxconn 256\nnbthread 1\ndefaults\nmode http\ntimeout client 1m\n"+
			"timeout server 1m\ntimeout connect 1s\nfrontend test\n"+
			frontend+"\nhttp-request return status 200 content-type text/plain string ok\n")))
	w.AwaitListener(t, w.Address)
	return w
}
