package api

import (
	"bytes"
	"cmp"
	"context"

	"google.golang.org/grpc"

	"github.com/mayfly-ca/mayfly/internal/engine"
	"github.com/mayfly-ca/mayfly/internal/ledger"
	pb "github.com/mayfly-ca/mayfly/proto/mayfly/v1"
)

func (s *service) ListRecords(ctx context.Context, req *pb.ListRecordsRequest) (*pb.ListRecordsResponse, error) {
	p, err := pageOf(req)
	if err != nil {
		return nil, err
	}
	last, err := s.ca.LastSeq(ctx, callerOf(ctx))
	if err != nil {
		return nil, err
	}
	records, err := s.ca.Records(ctx, callerOf(ctx), ledger.RecordFilter{
		Agent:       req.GetAgent(),
		Session:     req.GetSession(),
		Destination: req.GetDestination(),
		Serial:      req.GetSerial(),
		Outcome:     ledger.Outcome(req.GetOutcome()),
		Since:       timeOf(req.GetSince()),
		Until:       timeOf(req.GetUntil()),
		Before:      cmp.Or(p.cursor, last+1),
		After:       req.GetAfter(),
		Limit:       p.size,
		MaxBytes:    engine.PageBytes,
	})
	if err != nil {
		return nil, err
	}
	reply := &pb.ListRecordsResponse{LastSeq: last}
	for i := range records {
		reply.Records = append(reply.Records, recordToProto(&records[i]))
		next := p.add(records[i].Size(), records[i].Seq)
		if req.GetAfter() <= 0 {
			reply.NextPageToken = next
		} else if next != "" {
			// The caller follows the ledger, and the page is full, so its next call continues from this record.
			reply.LastSeq = records[i].Seq
		}
	}
	return reply, nil
}

func (s *service) CountRecords(ctx context.Context, req *pb.CountRecordsRequest) (*pb.CountRecordsResponse, error) {
	filter := ledger.RecordFilter{
		Agent:       req.GetAgent(),
		Session:     req.GetSession(),
		Destination: req.GetDestination(),
		Since:       timeOf(req.GetSince()),
	}
	tallies, err := s.ca.Tallies(ctx, callerOf(ctx), filter, req.GetStep().AsDuration(), int(req.GetSpans()))
	if err != nil {
		return nil, err
	}
	reply := &pb.CountRecordsResponse{}
	keptFrom, err := s.ca.KeptFrom(ctx, callerOf(ctx))
	if !keptFrom.Before(filter.Since) {
		reply.KeptFrom = timestamp(keptFrom)
	}
	for _, t := range tallies {
		reply.Issued = append(reply.Issued, t.Issued)
		reply.Refused = append(reply.Refused, t.Refused)
	}
	return reply, err
}

func (s *service) GetCheckpoint(ctx context.Context, _ *pb.GetCheckpointRequest) (*pb.GetCheckpointResponse, error) {
	signed, err := s.ca.Checkpoint(ctx, callerOf(ctx))
	if err != nil {
		return nil, err
	}
	return &pb.GetCheckpointResponse{Checkpoint: signed.Note, Size: signed.Size, Key: s.ca.LedgerKey()}, nil
}

// An exportStream is an [io.Writer] that sends each write as one message.
type exportStream struct {
	grpc.ServerStreamingServer[pb.ExportLedgerResponse]
}

func (s exportStream) Write(data []byte) (int, error) {
	return len(data), s.Send(&pb.ExportLedgerResponse{Data: bytes.Clone(data)})
}

func (s *service) ExportLedger(
	req *pb.ExportLedgerRequest, stream grpc.ServerStreamingServer[pb.ExportLedgerResponse],
) error {
	ctx := stream.Context()
	return s.ca.Export(ctx, callerOf(ctx), exportStream{stream}, req.GetAfter(), req.GetKnownSize())
}

func (s *service) PruneLedger(ctx context.Context, req *pb.PruneLedgerRequest) (*pb.PruneLedgerResponse, error) {
	pruned, err := s.ca.Prune(ctx, callerOf(ctx), req.GetAfter(), req.GetCheckpoint(), timeOf(req.GetBefore()))
	return &pb.PruneLedgerResponse{Pruned: pruned}, err
}
