package api

import (
	"context"
	"runtime"
	"sync"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/proto"
)

// codec is gRPC's protobuf codec, which also understands a [countedRequest] and a [trackedReply].
type codec struct{ encoding.CodecV2 }

// A countedRequest is decoded only if it has no more than maxEntries.
// The codec cannot return that refusal, as gRPC turns every error of a codec into Internal.
type countedRequest struct {
	message proto.Message
	tooMany bool
}

// receive reads a request with gRPC's function recv.
func receive(recv func(any) error, message any) error {
	request := &countedRequest{message: message.(proto.Message)} //nolint:forcetypeassert // Generated code passes it.
	if err := recv(request); err != nil {
		return err
	}
	if request.tooMany {
		return errTooManyEntries()
	}
	return nil
}

func (c codec) Unmarshal(data mem.BufferSlice, v any) error {
	request, ok := v.(*countedRequest)
	if !ok {
		return c.CodecV2.Unmarshal(data, v)
	}
	buffer := data.MaterializeToBuffer(mem.DefaultBufferPool())
	defer buffer.Free()
	encoded := buffer.ReadOnlyData()
	if countProtoEntries(encoded, request.message.ProtoReflect().Descriptor(), maxEntries) > maxEntries {
		request.tooMany = true
		return nil
	}
	return proto.Unmarshal(encoded, request.message)
}

// A trackedReply reports when it has left the server's memory. gRPC queues a reply for as long as the client does not
// read it, and the only sign that gRPC has finished with a reply is that it frees the reply's buffer.
type trackedReply struct {
	message proto.Message
	gone    func()
}

// track returns a reply to send in place of message. It calls gone once, when the reply has been sent or dropped.
func track(c *conn, message any, gone func()) trackedReply {
	gone = sync.OnceFunc(gone)
	stop := context.AfterFunc(c.ctx, gone)
	return trackedReply{
		message: message.(proto.Message), //nolint:forcetypeassert // Generated code returns it.
		gone: func() {
			stop()
			gone()
		},
	}
}

// minTrackedBuffer is above the size at which gRPC starts to give buffers back to their pool.
const minTrackedBuffer = 2 << 10

func (c codec) Marshal(v any) (mem.BufferSlice, error) {
	reply, ok := v.(trackedReply)
	if !ok {
		return c.CodecV2.Marshal(v)
	}
	storage := mem.DefaultBufferPool().Get(max(proto.Size(reply.message), minTrackedBuffer))
	encoded, err := proto.MarshalOptions{UseCachedSize: true}.MarshalAppend((*storage)[:0], reply.message)
	if err != nil {
		reply.gone()
		return nil, err
	}
	// gRPC drops a buffer without freeing it if the call is cancelled at the wrong moment.
	cleanup := runtime.AddCleanup(&encoded, func(gone func()) { gone() }, reply.gone)
	return mem.BufferSlice{mem.NewBuffer(&encoded, notifyingPool{mem.DefaultBufferPool(), reply.gone, cleanup})}, nil
}

// A notifyingPool takes back the buffer of one trackedReply.
type notifyingPool struct {
	mem.BufferPool

	gone    func()
	cleanup runtime.Cleanup
}

func (p notifyingPool) Put(buffer *[]byte) {
	p.cleanup.Stop()
	p.BufferPool.Put(buffer)
	p.gone()
}
