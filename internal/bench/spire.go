package main

import (
	"context"
	"fmt"
	"os"

	"go.step.sm/crypto/minica"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/mayfly-ca/mayfly/internal/keys/pemkey"
	. "github.com/mayfly-ca/mayfly/internal/testbed"
)

const spireConfig = `
server {
  bind_address = "127.0.0.1"
  bind_port = %d
  socket_path = "%s/api.sock"
  trust_domain = "bench.example"
  data_dir = "."
  default_x509_svid_ttl = "5m"
}
plugins {
  DataStore "sql" { plugin_data { database_type = "sqlite3" connection_string = "store.sqlite3" } }
  KeyManager "disk" { plugin_data { keys_path = "keys.json" } }
  UpstreamAuthority "disk" { plugin_data { cert_file_path = "root.crt" key_file_path = "root.key" } }
}`

// spireServer calls MintX509SVID on the admin socket, which has no TLS, authenticates no caller and records nothing.
// The request's CSR and the reply's SVID are each a field 1, so a BytesValue stands in for both messages.
func spireServer(t TB) *target {
	dir, pki := Dir(t), Must(minica.New())(t)
	_, port := Address(t)
	roots := Pool(t, Read(t, Write(t, dir, "root.crt", pemkey.Certificates(pki.Root.Raw))))
	Write(t, dir, "root.key", Must(pemkey.Encode(pki.RootSigner))(t))
	cmd := Command(Program(t, *spire), "run", "-config",
		Write(t, dir, "server.conf", fmt.Sprintf(spireConfig, port, dir)))
	cmd.Dir = dir
	server := Start(t, cmd)
	server.Await(t, func() error {
		_, err := os.Stat(dir + "/api.sock")
		return err
	})
	return &target{
		processes: []*Process{server},
		prepare:   func(s *subject) any { return wrapperspb.Bytes(s.csr) },
		connect: func() call {
			conn := dialGRPC(t, "unix://"+dir+"/api.sock", insecure.NewCredentials())
			return func(ctx context.Context, request any) (any, error) {
				reply := &wrapperspb.BytesValue{}
				return reply, conn.Invoke(ctx, "/spire.api.server.svid.v1.SVID/MintX509SVID", request, reply)
			}
		},
		verify: func(s *subject, reply any) error {
			var chain [][]byte // The chain is field 1 of the SVID, and comes first.
			rest := reply.(*wrapperspb.BytesValue).GetValue()
			for len(rest) > 0 && uint64(rest[0]) == protowire.EncodeTag(1, protowire.BytesType) {
				der, n := protowire.ConsumeBytes(rest[1:])
				Check(t, protowire.ParseError(n))
				chain, rest = append(chain, der), rest[1+n:]
			}
			return s.verifyX509(roots, chain)
		},
	}
}
