package main

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"go.step.sm/crypto/minica"
	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

type object = map[string]any

// stepCA is step-ca as `step ca init` sets it up, with its database and its
// request log. Its one-time tokens are made before the clock starts.
func stepCA(forSSH bool) func(TB) *target {
	return func(t TB) *target {
		dir, pki := Dir(t), Must(minica.New())(t)
		address, _ := Address(t)
		keyFile := func(name string, key crypto.Signer) string {
			return Write(t, dir, name, Must(pemkey.Encode(key))(t))
		}
		sshKey := Must(pemkey.GenerateEd25519())(t)
		jwk := jose.JSONWebKey{
			Key: Must(pemkey.GenerateP256())(t), KeyID: "bench", Algorithm: string(jose.ES256), Use: "sig",
		}
		cmd := Command(Program(t, "step-ca"), Write(t, dir, "ca.json", Must(json.Marshal(object{
			"address": address, "dnsNames": []string{"127.0.0.1"},
			"root": Write(t, dir, "root.crt", pemkey.Certificates(pki.Root.Raw)),
			"crt":  Write(t, dir, "ca.crt", pemkey.Certificates(pki.Intermediate.Raw)),
			"key":  keyFile("ca.key", pki.Signer),
			"ssh": object{
				"userKey": keyFile("ssh.key", sshKey), "hostKey": keyFile("ssh.key", sshKey),
			},
			"db": object{"type": "badgerv2", "dataSource": dir + "/db"}, "logger": object{"format": "text"},
			"authority": object{"provisioners": []object{{
				"type": "JWK", "name": "bench", "key": jwk.Public(),
				"claims": object{
					"enableSSHCA": true, "defaultTLSCertDuration": "5m", "defaultUserSSHCertDuration": "5m",
				},
			}}},
		}))(t)))
		cmd.Env = []string{"HOME=" + dir}
		server := Start(t, cmd)
		server.AwaitListener(t, address)

		roots := x509.NewCertPool()
		tokens := Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: jwk}, nil))(t)
		roots.AddCert(pki.Root)
		url := "https://" + address + "/1.0/sign"
		if forSSH {
			url = "https://" + address + "/1.0/ssh/sign"
		}
		return &target{
			processes: []*Process{server},
			prepare: func(s *subject) any {
				now := time.Now().Unix()
				claims := object{
					"iss":  "bench",
					"sub":  subjectName,
					"aud":  url,
					"jti":  rand.Text(),
					"iat":  now,
					"nbf":  now,
					"exp":  now + 300,
					"sans": []string{subjectURI},
				}
				request := object{"csr": s.csrText()}
				if forSSH {
					delete(claims, "sans")
					claims["step"] = object{
						"ssh": object{"certType": "user", "keyID": subjectName, "principals": []string{subjectName}},
					}
					request = object{"publicKey": s.sshKey.Marshal()}
				}
				request["ott"] = Must(jwt.Signed(tokens).Claims(claims).Serialize())(t)
				return post{body: Must(json.Marshal(request))(t)}
			},
			connect: func() call { return poster(t, url, &tls.Config{RootCAs: roots}) },
			verify: func(s *subject, reply any) error {
				if forSSH {
					var r struct{ Crt []byte }
					Check(t, json.Unmarshal(reply.([]byte), &r))
					return s.verifySSH(Must(ssh.NewPublicKey(sshKey.Public()))(t), r.Crt)
				}
				var r struct{ CertChain []string }
				Check(t, json.Unmarshal(reply.([]byte), &r))
				return s.verifyX509(roots, blocksOf(r.CertChain...))
			},
		}
	}
}

func blocksOf(texts ...string) (chain [][]byte) {
	for _, text := range texts {
		if block, _ := pem.Decode([]byte(text)); block != nil {
			chain = append(chain, block.Bytes)
		}
	}
	return chain
}

type post struct {
	body   []byte
	bearer string
}

// poster posts JSON over one connection that is kept alive.
func poster(t TB, url string, config *tls.Config) call {
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	t.Cleanup(web.CloseIdleConnections)
	return func(ctx context.Context, body any) (any, error) {
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body.(post).body))
		if err != nil {
			return nil, err
		}
		req.Header.Set("Content-Type", "application/json")
		if bearer := body.(post).bearer; bearer != "" {
			req.Header.Set("Authorization", "Bearer "+bearer)
		}
		resp, err := web.Do(req)
		if err != nil {
			return nil, err
		}
		defer resp.Body.Close()
		reply, err := io.ReadAll(resp.Body)
		if resp.StatusCode >= http.StatusMultipleChoices {
			err = fmt.Errorf("%s: %s", resp.Status, reply)
		}
		return reply, err
	}
}
