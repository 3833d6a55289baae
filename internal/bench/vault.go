package main

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"time"

	"go.step.sm/crypto/minica"
	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

// vaultEngine is Vault on one raft node, called with a token that lacks the default policy, which Vault would
// parse for each request. The PKI engine stores each certificate and has a file audit device. The SSH engine cannot
// store certificates, and runs with no audit device.
func vaultEngine(forSSH bool) func(TB) *target {
	return func(t TB) *target {
		v, pki, path, sshRoot := StartRaftVault(t), Must(minica.New())(t), "pki/sign/bench", ""
		if forSSH {
			v.Write(t, "sys/mounts/ssh", object{"type": "ssh"})
			root := v.Write(t, "ssh/config/ca", object{"generate_signing_key": true, "key_type": "ed25519"})
			path = "ssh/sign/bench"
			sshRoot = root.Data["public_key"].(string)
			v.Write(t, "ssh/roles/bench", object{
				"key_type": "ca", "ttl": "5m", "allow_user_certificates": true, "allowed_users": "*",
			})
		} else {
			v.Write(t, "sys/audit/file", object{"type": "file", "options": object{"file_path": Dir(t) + "/audit.log"}})
			time.Sleep(2 * time.Second) // Vault backdates a certificate, but not to before its CA's start.
			v.Write(t, "sys/mounts/pki", object{"type": "pki"})
			v.Write(t, "pki/config/ca", object{
				"pem_bundle": string(Must(pemkey.Encode(pki.Signer))(t)) +
					string(pemkey.Certificates(pki.Intermediate.Raw)),
			})
			v.Write(t, "pki/roles/bench", object{
				"key_type":            "ec",
				"key_bits":            256,
				"ttl":                 "5m",
				"allow_any_name":      true,
				"allowed_uri_sans":    "spiffe://*",
				"server_flag":         false,
				"not_before_duration": "1s",
			})
		}
		Check(t, v.Root.Sys().PutPolicy("bench", fmt.Sprintf(`path %q { capabilities = ["update"] }`, path)))
		token, roots := v.Token(t, "bench", nil), Pool(t, string(pemkey.Certificates(pki.Root.Raw)))
		return &target{
			processes: []*Process{v.Process},
			prepare: func(s *subject) any {
				request := object{"csr": s.csrText(), "exclude_cn_from_sans": true}
				if forSSH {
					request = object{
						"public_key": string(ssh.MarshalAuthorizedKey(s.sshKey)), "valid_principals": subjectName,
					}
				}
				return post{Must(json.Marshal(request))(t), token}
			},
			connect: func() call {
				return poster(t, v.Address+"/v1/"+path, &tls.Config{RootCAs: Pool(t, Read(t, v.CACert))})
			},
			verify: func(s *subject, reply any) error {
				var r struct{ Data object }
				Check(t, json.Unmarshal(reply.([]byte), &r))
				if forSSH {
					return s.verifySSH(authorizedKey(t, sshRoot),
						authorizedKey(t, r.Data["signed_key"].(string)).Marshal())
				}
				return s.verifyX509(roots, blocksOf(r.Data["certificate"].(string), r.Data["issuing_ca"].(string)))
			},
		}
	}
}
