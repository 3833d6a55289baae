package main

import (
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca/client"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

const revocations = 200

// wrapperLines matches the command wrapper's lines in sshd's configuration. They are removed, so that only the
// revocation list refuses a login.
var wrapperLines = regexp.MustCompile(`(?m)^ +(ExposeAuthInfo|ForceCommand) .*\n`)

// measureRevocation times how soon real nginx, on a connection that is open, and real
// sshd refuse a session that is revoked. Since Revoke waits for the guards, it
// gives the time from the call as well as from its return.
func measureRevocation(t TB) {
	d := deploy(t, setup{}, strings.Replace(benchPolicy, "login: bot", "login: "+Login(t), 1))
	dir := Dir(t)
	configure := func(destination, file, server string) string {
		return mayfly(t, d.home, "trust", destination, "--for", server, "--guard", "--roots-file",
			Write(t, dir, file, mayfly(t, d.home, "trust", destination)))
	}
	nginx := StartNginx(t, "", configure("x509", "x509.pem", "nginx"))
	config := wrapperLines.ReplaceAllString(configure("ssh", "ssh.pub", "sshd"), "")
	sshd := StartSSHD(t, NewHostKey(t, dir), config)
	for destination, flags := range map[string][]string{
		"x509": {"--check", "--server", nginx.Address, "--reload", "kill -HUP " + nginx.PID()},
		"ssh":  {"--sshd-config", sshd.Config},
	} {
		home := filepath.Join(dir, destination)
		Must(client.EnrollHome(t.Context(), home,
			mayfly(t, d.home, "guard", "add", destination, "--host", "server")))(t)
		Start(t, Command("mayfly", append([]string{"guard", "--home", home, "--dir", dir}, flags...)...))
	}
	Eventually(t, "the guards", func() error {
		if list := mayfly(t, d.home, "guard", "list"); strings.Contains(list, "not enforced") {
			return fmt.Errorf("%s", list)
		}
		return nil
	})

	names := []string{"nginx", "sshd"}
	fromCall, fromReturn := map[string][]time.Duration{}, map[string][]time.Duration{}
	for range revocations {
		agent := d.agent(t)
		admits := map[string]func() bool{
			"nginx": webLogin(t, agent.TLSConfig("x509"), nginx),
			"sshd":  sshLogin(t, Must(agent.SSHSigner("ssh"))(t), sshd),
		}
		for _, name := range names {
			Equal(t, name+" admits the session at first", admits[name](), true)
		}
		session := Must(agent.API.GetStatus(t.Context(), &pb.GetStatusRequest{}))(t).GetSession().GetId()
		called := time.Now()
		Must(d.operator.API.Revoke(t.Context(), &pb.RevokeRequest{
			Target: &pb.RevokeRequest_Session{Session: session},
		}))(t)
		returned := time.Now()
		for _, name := range names {
			for admits[name]() {
				Equal(t, name+" refuses it in the end", time.Since(called) < Patience, true)
			}
			fromCall[name] = append(fromCall[name], time.Since(called))
			fromReturn[name] = append(fromReturn[name], time.Since(returned))
		}
	}

	fmt.Println(
		"\n| Refused by | From the return: p50 ms | p99 ms | From the call: p50 ms | p99 ms |\n|---|--:|--:|--:|--:|")
	for _, name := range names {
		p50, p99 := percentiles(fromReturn[name])
		c50, c99 := percentiles(fromCall[name])
		fmt.Printf("| %s | %.1f | %.1f | %.1f | %.1f |\n", name, p50, p99, c50, c99)
		atMost("From a revocation's return to "+name+" refusing, p99", p99, 1000, " ms")
	}
}

func webLogin(t TB, config *tls.Config, w *Web) func() bool {
	config.RootCAs = w.Roots
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	t.Cleanup(web.CloseIdleConnections)
	return func() bool {
		resp, err := web.Do(Must(http.NewRequestWithContext(t.Context(), http.MethodGet, "https://"+w.Address, nil))(t))
		Check(t, err)
		defer resp.Body.Close()
		Must(io.Copy(io.Discard, resp.Body))(t)
		return resp.StatusCode != http.StatusForbidden
	}
}

func sshLogin(t TB, signer ssh.Signer, s *SSHD) func() bool {
	return func() bool {
		conn, err := ssh.Dial("tcp", s.Address, &ssh.ClientConfig{
			User:            Login(t),
			Auth:            []ssh.AuthMethod{ssh.PublicKeys(signer)},
			HostKeyCallback: ssh.FixedHostKey(s.HostKey),
		})
		if err != nil {
			Fails(t, err, "unable to authenticate")
			return false
		}
		return conn.Close() == nil
	}
}
