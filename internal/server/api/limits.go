package api

import (
	"context"
	"time"

	"google.golang.org/grpc/tap"
)

// These are the limits on each call. [Listener] limits connections and bytes, and [admission] each caller's share.
const (
	// maxMessage is above the largest policy or webhook body, so that an oversized one gets its own, clearer error.
	maxMessage       = 5 << 20
	maxStreams       = 256 // on one connection
	handshakeTimeout = 10 * time.Second
	// receiveTimeout, together with the listener's byte rate, bounds the memory that unfinished requests can take.
	receiveTimeout = 10 * time.Second
	idleTimeout    = 10 * time.Minute
)

type receivingKey struct{}

// startReceiveTimer cancels a call unless stopReceiveTimer is called within receiveTimeout.
func startReceiveTimer(ctx context.Context, _ *tap.Info) (context.Context, error) {
	ctx, cancel := context.WithCancel(ctx)
	timer := time.AfterFunc(receiveTimeout, cancel)
	// A call that is refused unread must not stay in memory until its timer fires.
	stopWatching := context.AfterFunc(ctx, func() { timer.Stop() })
	return context.WithValue(ctx, receivingKey{}, func() {
		timer.Stop()
		stopWatching()
	}), nil
}

func stopReceiveTimer(ctx context.Context) {
	if stop, ok := ctx.Value(receivingKey{}).(func()); ok {
		stop()
	}
}
