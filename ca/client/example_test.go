package client_test

import (
	"context"
	"fmt"
	"io"
	"net/http"

	"golang.org/x/crypto/ssh"

	"github.com/mayfly-ca/mayfly/ca"
	"github.com/mayfly-ca/mayfly/ca/client"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

// An agent calls an API that asks for a client certificate.
func ExampleClient_TLSConfig() {
	c, err := client.Enroll(context.Background(), newToken())
	if err != nil {
		panic(err)
	}
	defer c.Close()

	config := c.TLSConfig("billing-api")
	config.RootCAs = billing.roots // Only for a server with a private certificate.
	web := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}

	resp, err := web.Get(billing.url)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, _ := io.ReadAll(resp.Body)
	fmt.Println(string(body))
	// Output: hello, CN=invoice-bot,OU=billing-api
}

// An agent logs in over SSH.
func ExampleClient_SSHSigner() {
	c, err := client.Enroll(context.Background(), newToken())
	if err != nil {
		panic(err)
	}
	defer c.Close()

	signer, err := c.SSHSigner("build-host")
	if err != nil {
		panic(err)
	}
	conn, err := ssh.Dial("tcp", build.address, &ssh.ClientConfig{
		User:            "deploy",
		Auth:            []ssh.AuthMethod{signer.Auth()},
		HostKeyCallback: ssh.FixedHostKey(build.hostKey),
	})
	if err != nil {
		panic(err)
	}
	defer conn.Close()
	fmt.Println("logged in as", conn.User())
	// Output: logged in as deploy
}

// A control plane acts on a webhook only if it is genuine and new.
func Example_webhook() {
	c, err := client.Open(controlPlaneHome)
	if err != nil {
		panic(err)
	}
	defer c.Close()

	header, body := newDelivery()
	for range 2 {
		_, err := c.API.VerifyWebhook(context.Background(), &pb.VerifyWebhookRequest{
			Environment: "dev",
			Id:          header.Get("webhook-id"),
			Timestamp:   header.Get("webhook-timestamp"),
			Signature:   header.Get("webhook-signature"),
			Body:        body,
		})
		switch reason := ca.ReasonOf(err); {
		case err == nil:
			fmt.Println("act on it, and answer 204")
		case reason == ca.WebhookReplayed:
			fmt.Println("a repeat: answer 204")
		case reason == ca.WebhookForged, reason == ca.WebhookStale:
			fmt.Println("answer 401")
		case reason == ca.WebhookMalformed:
			fmt.Println("answer 400")
		default:
			fmt.Println("answer 503, so that it is sent again")
		}
	}
	// Output:
	// act on it, and answer 204
	// a repeat: answer 204
}
